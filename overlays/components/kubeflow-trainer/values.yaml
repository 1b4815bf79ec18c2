jobset:
  install: true
# The chart's runtimes request no EFA device, so their jobs would run over TCP.
runtimes:
  defaultEnabled: false

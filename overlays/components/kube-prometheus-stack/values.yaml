prometheus:
  prometheusSpec:
    # Pick up monitors from other releases, such as the DCGM exporter's.
    serviceMonitorSelectorNilUsesHelmValues: false
    podMonitorSelectorNilUsesHelmValues: false

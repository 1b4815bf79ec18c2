prometheus:
  prometheusSpec:
    # Pick up monitors and rules from other releases, such as the DCGM exporter's.
    serviceMonitorSelectorNilUsesHelmValues: false
    podMonitorSelectorNilUsesHelmValues: false
    ruleSelectorNilUsesHelmValues: false

nfd:
  enabled: true
  # The chart's rule also matches Azure's Ethernet adapters. Ours matches InfiniBand alone.
  deployNodeFeatureRules: false

"""What the gate stores in the cluster's ConfigMaps."""

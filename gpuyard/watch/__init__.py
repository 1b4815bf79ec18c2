"""Keep watch over pools, from a terminal or from a pod in the cluster, and tell people what happens."""

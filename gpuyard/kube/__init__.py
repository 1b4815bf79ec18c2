"""The Kubernetes client, watches and kubeconfigs."""

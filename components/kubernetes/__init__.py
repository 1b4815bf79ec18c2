"""Components that work on any Kubernetes cluster."""

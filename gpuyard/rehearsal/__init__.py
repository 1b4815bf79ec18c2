"""Run the unchanged program on the real Pulumi engine and Kubernetes control plane, with a simulated cloud."""

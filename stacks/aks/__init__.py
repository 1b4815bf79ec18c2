"""AKS: gpuyard attaches to a cluster there, and creates none."""

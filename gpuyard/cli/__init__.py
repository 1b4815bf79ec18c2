"""The gpuyard command."""

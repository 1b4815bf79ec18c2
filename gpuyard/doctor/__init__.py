"""The part of `gpuyard doctor` that is the same on every cloud."""

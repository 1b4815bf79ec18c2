"""Which clouds gpuyard knows, and how a cloud describes itself and its hardware."""

"""From a verdict that names a bad node to a pool that passes, on any cloud."""

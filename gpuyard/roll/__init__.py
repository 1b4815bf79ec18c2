"""Move a busy pool to new settings, each node as it falls idle."""

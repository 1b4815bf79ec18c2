"""The gate: measure a GPU pool through the Kubernetes API, and judge what was measured."""

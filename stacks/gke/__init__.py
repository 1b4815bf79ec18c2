"""The GKE cloud."""

"""The settings that only EKS has."""

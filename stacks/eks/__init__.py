"""EKS: what its config means, what the account says, and the components that follow."""

"""What a team may do in the cluster, as plain Kubernetes objects."""

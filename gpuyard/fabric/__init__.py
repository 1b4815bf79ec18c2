"""How a pod takes a whole GPU node and reaches the network between nodes."""

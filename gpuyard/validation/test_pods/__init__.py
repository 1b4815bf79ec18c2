"""Start the gate's test pods, read their output, and delete them."""

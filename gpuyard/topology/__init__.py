"""Where nodes sit in the network, and what schedulers need to know of it."""

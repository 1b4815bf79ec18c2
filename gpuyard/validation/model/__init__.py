"""The gate's data: what it is asked, what it finds, its reason codes and its verdict."""

"""Short-lived stacks for CI, and the sweep that finds what they leave behind."""

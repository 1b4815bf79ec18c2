"""A user's Pulumi project: its files, and the state of its stacks."""

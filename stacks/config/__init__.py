"""The stack file's settings: their model, and how a stack is loaded and checked against it."""

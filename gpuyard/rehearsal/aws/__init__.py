"""A simulated AWS account. It never reads the program's own tables for the right answer."""

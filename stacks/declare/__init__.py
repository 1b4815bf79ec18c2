"""The steps of the program that are the same on every cloud."""

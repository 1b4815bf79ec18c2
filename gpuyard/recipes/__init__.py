"""Recipes: overlays in NVIDIA AICR's format, resolved to charts, values and an order."""

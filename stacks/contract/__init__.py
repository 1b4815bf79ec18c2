"""What a cloud implements. docs/adding-a-cloud.md is the guide."""

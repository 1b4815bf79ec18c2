"""Components for Google Cloud."""

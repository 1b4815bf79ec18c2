"""GPU clusters on Pulumi that come up only when their fabric measures healthy."""

__version__ = "0.1.0"

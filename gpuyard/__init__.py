"""GPU clusters on Pulumi that come up only when their fabric measures healthy."""

import lazy_loader

__version__ = "0.3.0"

# __init__.pyi lists the public names. Each is imported on first use, so that `gpuyard recipe` never loads Pulumi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Narrow, conformally calibrated prediction bands for OpenTURNS metamodels."""

import lazy_loader

__version__ = "0.1.0"

# Names load on first use, so that asking the command for help costs nothing. They are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

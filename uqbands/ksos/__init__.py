"""Kernel sum-of-squares bands. The names that __init__.pyi lists load on first use: the default needs no solver."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

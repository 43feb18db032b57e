"""The `uqbands` command. The modules that __init__.pyi lists load on first use, so that help is quick."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

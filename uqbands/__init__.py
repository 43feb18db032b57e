"""Narrow, conformally calibrated prediction bands for OpenTURNS metamodels."""

import lazy_loader

__version__ = "0.4.0"

# Names load on first use, so that asking the command for help costs nothing. They are listed in __init__.pyi, and the
# methods in the band format's schema.
_listed_attribute, _, _listed = lazy_loader.attach_stub(__name__, __file__)


def __dir__() -> list[str]:
    from .storage.schema import methods

    return sorted({*_listed, *methods()})


def __getattr__(name: str) -> object:
    if name == "__all__":
        return __dir__()
    if name in _listed or name.startswith("_") or name.islower():  # a module's name, as Python asks before importing
        return _listed_attribute(name)
    from .storage.schema import methods

    return methods()[name].loaded_class() if name in methods() else _listed_attribute(name)

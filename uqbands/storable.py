"""The classes that a band file may hold. A tag and its class's fields are part of the file format."""

from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)

CLASSES: dict[str, type] = {}


def storable(tag: str) -> Callable[[Class], Class]:
    """Register a dataclass made of arrays, numbers, text, None, tuples, dicts and other storable classes."""

    def register(cls: Class) -> Class:
        CLASSES[tag] = cls
        return cls

    return register

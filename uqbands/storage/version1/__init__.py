"""Format version 1, read into version 2's records. Every constant here is that version's, and never changes."""

from math import prod
from typing import Any

import numpy as np

from uqbands.storage.records import Record

from . import band, models

_MIGRATIONS = band.MIGRATIONS | models.MIGRATIONS
_ARRAY_TYPES = ("<f8", "<i8", "|b1")


def migrated(content: Any, array_bytes: bytes) -> Record:
    """Rewrite the tree from its leaves up. A record with no migration has kept its kind and its fields."""

    def decoded(node: Any) -> Any:
        match node:
            case list():
                return [decoded(item) for item in node]
            case {"float": text}:
                return float(text)
            case {"tuple": items}:
                return tuple(decoded(items))
            case {"dict": items}:
                return {key: decoded(item) for key, item in items.items()}
            case {"class": kind, "fields": fields} | {"external": kind, "evidence": {"dict": fields}}:
                old = Record(kind, decoded({"dict": fields}))
                return _MIGRATIONS[kind](old) if kind in _MIGRATIONS else old
            case {"array": dtype, "shape": shape, "order": order, "start": start} if dtype in _ARRAY_TYPES:
                return np.frombuffer(array_bytes, dtype, prod(shape), start).reshape(shape, order=order).copy(order)
            case dict():
                raise KeyError(next(iter(node), "an empty entry"))
        return node

    return Record("file", dict(zip(("band", "promise"), decoded(content), strict=True)))

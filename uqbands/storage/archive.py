"""The band file: a zip of one JSON tree and one run of array bytes. Reading it builds `storable` classes only."""

import json
import zipfile
from collections.abc import Callable
from dataclasses import fields
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from uqbands.storable import CLASSES, External

from .atomic import PathLike, replacing

FORMAT = "uqbands"
VERSION = 1
LARGEST_BYTES = 2**33
_TREE, _BYTES = "band.json", "arrays.bin"
_TYPES = {"f": "<f8", "i": "<i8", "u": "<i8", "b": "|b1"}

Supplier = Callable[[str, dict[str, Any], dict[str, Any]], Any]  # from a role, its evidence and the header to an object


class _Writer:
    def __init__(self) -> None:
        self.tags = {cls: tag for tag, cls in CLASSES.items()}
        self.arrays: list[np.ndarray] = []
        self.size = 0

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not np.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": [self.encode(item) for item in value]}
        if isinstance(value, dict):
            return {"dict": {key: self.encode(item) for key, item in value.items()}}
        if isinstance(value, External):
            return {"external": value.role, "evidence": self.encode(value.evidence())}
        if type(value) in self.tags:
            content = {field.name: self.encode(getattr(value, field.name)) for field in fields(value)}
            return {"class": self.tags[type(value)], "fields": content}
        array = np.asarray(value)
        if array.dtype.kind not in _TYPES:
            raise ValueError(f"a band file cannot hold a {type(value).__name__}")
        # The order in memory changes the rounding of matrix products, so it is kept.
        order = "F" if array.flags.f_contiguous and array.ndim > 1 else "C"
        flat = (array.T if order == "F" else array).astype(_TYPES[array.dtype.kind], copy=False).ravel()
        start, self.size = self.size, self.size + flat.nbytes
        self.arrays.append(flat)
        return {"array": flat.dtype.str, "shape": list(array.shape), "order": order, "start": start}


def _decode(node: Any, content: bytes, supply: Callable[[str, dict[str, Any]], Any]) -> Any:
    def decode(child: Any) -> Any:
        return _decode(child, content, supply)

    match node:
        case list():
            return [decode(item) for item in node]
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(map(decode, items))
        case {"dict": items}:
            return {key: decode(item) for key, item in items.items()}
        case {"external": role, "evidence": evidence}:
            return supply(role, decode(evidence))
        case {"class": tag, "fields": items}:
            return CLASSES[tag](**{name: decode(item) for name, item in items.items()})
        case {"array": kind, "shape": shape, "order": order, "start": start} if kind in _TYPES.values():
            return np.frombuffer(content, kind, prod(shape), start).reshape(shape, order=order).copy(order)
        case dict():
            raise KeyError(next(iter(node), "an empty entry"))
    return node


def write(path: PathLike, header: dict[str, Any], values: tuple[Any, ...]) -> None:
    writer = _Writer()
    tree = {"format": FORMAT, "version": VERSION, "header": writer.encode(header), "content": writer.encode(values)}
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_TREE), json.dumps(tree, allow_nan=False), zipfile.ZIP_DEFLATED)
        with archive.open(zipfile.ZipInfo(_BYTES), "w", force_zip64=True) as member:
            for array in writer.arrays:
                member.write(array.tobytes())


class CannotOpen(ValueError):
    """The file is sound, but needs something that this call lacks."""


def read(path: PathLike, supply: Supplier, kinds: tuple[type, ...]) -> tuple[Any, ...]:
    with Path(path).open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                if sum(member.file_size for member in archive.infolist()) > LARGEST_BYTES:
                    raise CannotOpen(f"{path} holds more than {LARGEST_BYTES >> 30} GB, the limit of a band file")
                tree = json.loads(archive.read(_TREE))
                if tree["format"] != FORMAT:
                    raise KeyError("format")
                if tree["version"] > VERSION:
                    raise CannotOpen(
                        f"{path} has format version {tree['version']}, newer than this release reads ({VERSION}): "
                        "upgrade uqbands"
                    )
                content = archive.read(_BYTES)
            header = _decode(tree["header"], content, lambda *_: None)
            values = _decode(tree["content"], content, lambda role, evidence: supply(role, evidence, header))
            if tuple(map(type, values)) != kinds:
                raise KeyError("content")
            return values
        except CannotOpen:
            raise
        except Exception as error:  # damage can surface as almost any kind
            raise ValueError(f"{path} is not a band file, or is truncated or damaged") from error

"""The band file: a zip of one JSON tree of records, and of their larger arrays as .npy files."""

import hashlib
import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import isfinite
from typing import IO, Any

import numpy as np

from uqbands import __version__

from . import version1, version2, version3, version4, version5, version6, version8, version9
from .records import Mismatch, Record, built, checked, recorded

FORMAT = "uqbands"
VERSION = 10
LARGEST_BYTES = 8 * 2**30
LARGEST_TREE = 2**30  # parsed, it takes several times as much memory
_ROOTS = {
    "waves": "matching-file",
    "schedule": "enrichment-file",
    "campaign": "study-file",
    "band": "file",
}  # by the field that tells them apart
_MIGRATIONS = {
    2: version2.migrated,
    3: version3.migrated,
    4: version4.migrated,
    5: version5.migrated,
    6: version6.migrated,
    7: lambda root: root,  # version 8 only added a kind of study
    8: version8.migrated,
    9: version9.migrated,
}  # each to the next version
_TREE = "band.json"
_INLINE = 64  # a shorter vector goes in the tree: a member's headers take about 250 bytes
_DEFLATED = 2**20  # bytes: a larger array is the runs' own, which take long to compress and gain little


class CannotOpen(ValueError):
    """The file is whole, but needs something that this call lacks."""


def _encoded(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, Record):
        return {"@record": value.kind} | _encoded(value.fields, arrays)
    if isinstance(value, dict):
        return {name: _encoded(item, arrays) for name, item in value.items()}
    if isinstance(value, np.ndarray) and (value.ndim > 1 or value.size > _INLINE or not np.isfinite(value).all()):
        # Equal arrays share a name. The order in memory changes the rounding of matrix products, so it is kept.
        digest = hashlib.blake2b(f"{value.dtype}{value.shape}{value.flags.fnc}".encode(), digest_size=12)
        digest.update(value.tobytes("A"))
        arrays[name := f"{digest.hexdigest()}.npy"] = value
        return {"@array": name}
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_encoded(item, arrays) for item in value]
    return {"@float": str(value)} if isinstance(value, float) and not isfinite(value) else value


def _check_sizes(tree: int, whole: int, name: str) -> None:
    if tree > LARGEST_TREE or whole > LARGEST_BYTES:
        sizes = f"{LARGEST_BYTES >> 30} GB, of which {LARGEST_TREE >> 30} GB of JSON"
        raise CannotOpen(f"{name} is past the limit of a band file: {sizes}")


def write(stream: IO[bytes], content: dict[str, Any], stand_in: Callable[[Any], Record]) -> None:
    """Write the fields of the root record. The same band always gives the same bytes."""
    arrays: dict[str, np.ndarray] = {}
    try:
        kind = next(kind for field, kind in _ROOTS.items() if field in content)
        root = checked(Record(kind, {name: recorded(value, stand_in) for name, value in content.items()}), kind)
    except Mismatch as error:
        raise ValueError(f"a band file cannot hold this band: {error}") from error
    head = {"format": FORMAT, "version": VERSION, "written by": f"uqbands {__version__}"}
    tree = json.dumps(head | {"content": _encoded(root, arrays)}, allow_nan=False, separators=(",", ":"))
    _check_sizes(len(tree), len(tree) + sum(array.nbytes for array in arrays.values()), "this band")
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_TREE), tree, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            header = zipfile.ZipInfo(name)
            header.compress_type = zipfile.ZIP_DEFLATED if array.nbytes < _DEFLATED else zipfile.ZIP_STORED
            with archive.open(header, "w", force_zip64=array.nbytes > 2**30) as member:
                np.save(member, array, allow_pickle=False)


def _root(archive: zipfile.ZipFile, name: str) -> Record:
    _check_sizes(archive.getinfo(_TREE).file_size, sum(member.file_size for member in archive.infolist()), name)
    tree, arrays = json.loads(archive.read(_TREE)), dict[str, np.ndarray]()
    if tree["format"] != FORMAT:
        raise KeyError("format")
    if tree["version"] > VERSION:
        raise CannotOpen(
            f"{name} has format version {tree['version']}, newer than this release reads ({VERSION}): upgrade uqbands"
        )
    if tree["version"] == 1:
        return _upgraded(version1.migrated(tree["content"], archive.read("arrays.bin")), 2)

    def decoded(node: Any) -> Any:
        match node:
            case list():
                return [item if type(item) is float else decoded(item) for item in node]
            case {"@float": text}:
                return float(text)
            case {"@array": member}:
                if member not in arrays:
                    with archive.open(member) as stream:
                        arrays[member] = np.lib.format.read_array(stream, allow_pickle=False)
                        stream.read()  # the checksum is verified at the end
                return arrays[member]
            case {"@record": kind, **fields}:
                return Record(kind, decoded(fields))
            case dict():
                return {key: decoded(item) for key, item in node.items()}
        return node

    return _upgraded(decoded(tree["content"]), tree["version"])


def _upgraded(root: Record, version: int) -> Record:
    for older in range(version, VERSION):
        root = _MIGRATIONS[older](root)
    return root


@contextmanager
def _undamaged(name: str) -> Iterator[None]:
    try:
        yield
    except CannotOpen, ImportError:
        raise
    except Mismatch as error:
        raise ValueError(f"{name} is not a band file that this release reads, or is damaged ({error})") from error
    except Exception as error:  # damage can surface as almost any kind
        raise ValueError(f"{name} is not a band file, or is truncated or damaged") from error


def is_archive(head: bytes) -> bool:
    """Tell from its first bytes whether a file is one of these, be it cut short."""
    return head.startswith(b"PK") and _TREE.encode() in head[:64]


def read_root(stream: IO[bytes], name: str) -> Record:
    with _undamaged(name), zipfile.ZipFile(stream) as archive:
        return checked(_root(archive, name), " | ".join(reversed(_ROOTS.values())))


def read(stream: IO[bytes], name: str, supply: Callable[[Record, Record], Any]) -> dict[str, Any]:
    """Return the fields of the root record. `supply` gets a stand-in and the root, and may raise `CannotOpen`."""
    root = read_root(stream, name)
    with _undamaged(name):
        return {field: built(value, lambda record: supply(record, root)) for field, value in root.fields.items()}

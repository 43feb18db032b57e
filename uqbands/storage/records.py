"""Between objects and the schema's records, which are checked both ways."""

import re
from collections import ChainMap
from collections.abc import Callable, Collection
from dataclasses import dataclass, is_dataclass
from functools import cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from .schema import kinds

_TYPE = re.compile(r"(?P<base>[\w-]+)(?:\[(?P<shape>.*?)\])?(?: of (?P<item>.+)| < (?P<below>.+))?")
_ARRAYS = {"float": (np.float64, "fiu"), "int": (np.intp, "iu"), "bool": (np.bool_, "b")}
_SCALARS: dict[str, tuple[Any, Any]] = {
    "float": (Real, float),
    "int": (Integral, int),
    "bool": (bool | np.bool_, bool),
    "text": (str, str),
}

Sizes = ChainMap[str, list[int]]  # a record's sizes, then those shared with it: each empty until a field sets it


@dataclass(frozen=True, eq=False)
class Record:
    """Its fields hold numbers, text, None, arrays, tuples, facts and other records."""

    kind: str
    fields: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def changed(self, kind: str | None = None, /, without: Collection[str] = (), **fields: Any) -> Record:
        kept = {name: value for name, value in self.fields.items() if name not in without}
        return Record(kind or self.kind, kept | fields)


class Mismatch(ValueError):
    """A value is not what the schema says."""


class _Type(NamedTuple):
    base: str
    shape: tuple[str, ...] | None
    item: str | None
    below: str | None


@cache
def _alternatives(text: str) -> list[_Type]:
    found = []
    for part in text.split(" | "):
        match = _TYPE.fullmatch(part)
        assert match is not None, f"the schema has the unreadable type {part!r}"
        shape = None if match["shape"] is None else tuple(match["shape"].split(", "))
        found.append(_Type(match["base"], shape, match["item"], match["below"]))
    return found


def checked(value: Any, type_: str, sizes: Sizes | None = None) -> Any:
    """Return `value` in the one form that a field of this type takes, or raise `Mismatch`."""
    *others, last = alternatives = _alternatives(type_)
    if value is None and last.base == "none":
        return None
    sizes, errors = ChainMap() if sizes is None else sizes, []
    for expected in others if last.base == "none" else alternatives:
        try:
            return _checked_as(value, expected, sizes)
        except Mismatch as error:
            errors.append(error)
    raise errors[0]


def _checked_as(value: Any, expected: _Type, sizes: Sizes) -> Any:
    if expected.item is not None and isinstance(value, list | tuple):
        _check_shape((len(value),), expected, sizes)
        return tuple(checked(item, expected.item, sizes) for item in value)
    if expected.shape is not None:
        return _checked_array(value, expected, sizes)
    if expected.base in _SCALARS and isinstance(value, _SCALARS[expected.base][0]):
        return _check_range(_SCALARS[expected.base][1](value), expected, sizes)
    if expected.base == "option":
        return _plain(value, tuple)
    if expected.base == "facts" and isinstance(value, dict):
        return {str(label): _plain(fact, list) for label, fact in value.items()}
    if isinstance(value, Record):
        return _checked_record(value, expected.base, sizes)
    raise Mismatch(f"expected {expected.base}, not {value!r:.40}")


def _plain(value: Any, sequence: type) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, dict) or not hasattr(value, "__len__"):
        raise Mismatch(f"expected numbers or text, not {value!r:.40}")
    return sequence(_plain(item, sequence) for item in value)


def _check_shape(shape: tuple[int, ...], expected: _Type, sizes: Sizes) -> None:
    names = expected.shape or ("*",)
    if len(shape) != len(names):
        raise Mismatch(f"expected the shape [{', '.join(names)}], not {shape}")
    for name, size in zip(names, shape, strict=True):
        if name.isidentifier() and not sizes.setdefault(name, []):
            sizes[name].append(size)
        if name != "*" and size != _size(name, sizes):
            raise Mismatch(f"its size {name!r} is {size}, but {_size(name, sizes)} elsewhere")


def _size(formula: str, sizes: Sizes) -> int:
    return sum(int(term) if term.isdigit() else sizes[term][0] for term in formula.split(" + "))


def _check_range(value: Any, expected: _Type, sizes: Sizes) -> Any:
    if expected.below is not None and not np.all((value >= 0) & (value < _size(expected.below, sizes))):
        raise Mismatch(f"it points outside the {expected.below}")
    return value


def _checked_array(value: Any, expected: _Type, sizes: Sizes) -> np.ndarray:
    array = np.asarray(value)
    if expected.base not in _ARRAYS or not (array.dtype.kind in _ARRAYS[expected.base][1] or array.shape == (0,)):
        raise Mismatch(f"expected {expected.base}[…], not {value!r:.40}")
    _check_shape(array.shape, expected, sizes)
    return _check_range(array.astype(_ARRAYS[expected.base][0], copy=False), expected, sizes)


def _checked_record(record: Record, wanted: str, sizes: Sizes) -> Record:
    if (kind := kinds().get(record.kind)) is None:
        raise Mismatch(f"this release knows no record {record.kind!r}")
    if wanted not in (record.kind, kind.role):
        raise Mismatch(f"expected {wanted}, not {record.kind}")
    if odd := record.fields.keys() ^ kind.fields.keys():
        raise Mismatch(f"{record.kind} lacks, or should not have: {', '.join(sorted(odd))}")
    sizes, fields = ChainMap({}, {name: [] for name in kind.shares}, *sizes.maps[1:]), {}
    for name, field in kind.fields.items():
        try:
            fields[name] = checked(record[name], field.type, sizes)
        except Mismatch as error:
            raise Mismatch(f"{name}: {error}") from None
    return Record(record.kind, fields)


@cache
def _kind_of(cls: type) -> str | None:
    """Only the classes of that name are imported: each method's libraries load on first use."""
    named = (name for name, kind in kinds().items() if str(kind.class_name).endswith(f":{cls.__qualname__}"))
    return next((name for name in named if kinds()[name].loaded_class() is cls), None)


def recorded(value: Any, stand_in: Callable[[Any], Record]) -> Any:
    """Turn objects into records. `stand_in` makes those of the objects that the schema gives no class."""
    if (kind := _kind_of(type(value))) is not None:  # type: ignore[arg-type]
        fields = kinds()[kind].fields.items()
        return Record(kind, {name: recorded(getattr(value, field.attribute), stand_in) for name, field in fields})
    if isinstance(value, list | tuple):
        return tuple(recorded(item, stand_in) for item in value)
    return stand_in(value) if is_dataclass(value) else value


def built(value: Any, supply: Callable[[Record], Any]) -> Any:
    """Turn checked records into objects. `supply` gives those that a record only stands for."""
    if isinstance(value, tuple):
        return tuple(built(item, supply) for item in value)
    if not isinstance(value, Record):
        return value
    if (kind := kinds()[value.kind]).class_name is None:
        return supply(value)
    return kind.loaded_class()(**{field.attribute: built(value[name], supply) for name, field in kind.fields.items()})

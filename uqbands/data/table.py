"""The one place where users' Samples, arrays and DataFrames become checked, private arrays with names."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Indices, Mask

# The spellings of a missing value: those of NumPy, pandas and R, and a spreadsheet's failed cells.
MISSING = ("", "nan", "NaN", "NA", "N/A", "<NA>", "NaT", "#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?")
Names = tuple[str, ...]


def _label(cell: Any) -> str:
    if isinstance(cell, bool | np.bool_):
        return str(int(cell))
    return "" if cell is None else (cell.decode() if isinstance(cell, bytes) else str(cell)).strip()


def number_in(label: str) -> float:
    with suppress(ValueError):
        return float(label)
    return np.nan


class TextColumn(NamedTuple):
    labels: tuple[str, ...]  # those that occur, sorted or in the order of a pandas category
    places: Indices  # each row's label, or −1 if it is missing
    is_category: bool = False  # whether pandas says so
    is_text: bool = False  # whether the user says that even a label such as 007 is no number

    @classmethod
    def of(cls, cells: Iterable[Any], categories: Iterable[Any] | None = None) -> Self:
        texts = list(map(_label, cells))
        order = {_label(category): place for place, category in enumerate(() if categories is None else categories)}
        labels = sorted(set(texts) - set(MISSING), key=lambda label: (order.get(label, 0), label))
        places = {label: place for place, label in enumerate(labels)}
        return cls(tuple(labels), np.array([places.get(text, -1) for text in texts], np.intp), categories is not None)

    def read(self, values: Iterable[float]) -> Array:
        """Return each row's value, given that of each label."""
        return np.array([*values, np.nan])[self.places]

    def cells(self) -> list[str]:
        return [self.labels[place] if place >= 0 else "" for place in self.places.tolist()]

    def numbers(self) -> Array:
        return self.read(map(number_in, self.labels))


def listed(items: Iterable[Any], max_shown: int = 10) -> str:
    shown = [str(item) for item in items]
    return ", ".join(shown[:max_shown]) + (f" and {len(shown) - max_shown:,} more" if len(shown) > max_shown else "")


def digits_for(values: ArrayLike, least: int = 4) -> int:
    """Return the significant digits that show `least` of the values' spread, however far from 0 they lie."""
    finite = (array := np.asarray(values, float))[np.isfinite(array)]
    if not len(finite) or finite.min() == finite.max():
        return least
    return min(least + max(int(np.log10(np.abs(finite).max()) - np.log10(np.ptp(finite)) + 0.5), 0), 16)


def position(choice: int | str, names: Names, what: str = "output") -> int:
    """Return the place of a column given by number or by name."""
    if isinstance(choice, str) and choice in names:
        return names.index(choice)
    if isinstance(choice, int | np.integer) and not isinstance(choice, bool) and 0 <= choice < len(names):
        return int(choice)
    raise ValueError(f"there is no {what} {choice!r}: give a number below {len(names)}, or one of {listed(names)}")


def chosen_output(choice: int | str | None, names: Names, what: str = "output") -> int:
    if choice is None and len(names) > 1:
        raise ValueError(
            f"this band has several {what}s ({listed(names)}): say which is meant, with {option(f'{what}=')}"
        )
    return position(choice or 0, names, what)


def are_generated(names: Names) -> bool:
    """Tell whether OpenTURNS or pandas made these names up: X0, X1, ..., v0, ..., data_0, ... or 0, 1, ..."""
    return all(re.fullmatch(rf"([xXyYv]|data_)?{place}|", name) for place, name in enumerate(names))


def place_of(name: str, names: Names) -> int | None:
    """Find a name, in another letter case too if that leaves no doubt."""
    if name in names:
        return names.index(name)
    alike = [place for place, other in enumerate(names) if other.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def order_of(theirs: Iterable[str], ours: Names, owner: str) -> list[int]:
    """Return where each of an `owner`'s columns is among ours: by name if they are the same, and else by position."""
    theirs, in_order = tuple(theirs), list(range(len(ours)))
    if are_generated(theirs):
        return in_order
    places = [place_of(name, ours) for name in theirs]
    if sorted(found := [place for place in places if place is not None]) == in_order:
        return found
    # x1, x2 beside X0, X1 count the same columns from another start.
    moved = [name for place, name in enumerate(theirs) if places[place] not in (None, place)]
    if moved and not are_generated(ours):
        raise ValueError(
            f"{owner} names its columns {listed(theirs)}, where {listed(ours)} are expected. Only some names agree, "
            f"and {moved[0]!r} is at another position: give both the same names"
        )
    return in_order


@dataclass(frozen=True, eq=False)
class Table:
    """`label` is what messages call it; `lines` number its rows as in the file that it came from, if any.

    `index` is that of the pandas object that it came from, if any, and `groups` a file's column of group labels.
    `texts` has the columns of text, whose `values` are NaN where they are no numbers.
    """

    values: Array
    names: Names | None
    label: str
    lines: Indices | None = None
    index: Any = None
    groups: Any = None
    texts: Mapping[int, TextColumn] = field(default_factory=dict)
    units: Names = ()  # if a file states any

    def __len__(self) -> int:
        return len(self.values)

    def row_numbers(self) -> Indices:
        return np.arange(len(self)) if self.lines is None else self.lines

    def name_rows(self, rows: Mask) -> str:
        numbers = self.row_numbers()[rows]
        word = ("row" if self.lines is None else "line") + ("s" if len(numbers) > 1 else "")
        return f"{word} {listed(numbers)}" + (" (counted from 0)" if self.lines is None else "")

    def failed(self) -> Mask:
        return np.logical_not(np.isfinite(self.values).all(axis=1))

    def finite(self, remedy: str = "") -> Self:
        if np.isfinite(self.values).all():
            return self
        where, columns = self.name_rows(self.failed()), np.flatnonzero(~np.isfinite(self.values).all(axis=0))
        where += f", under {listed(repr(self.names[column]) for column in columns)}" if self.names else ""
        raise ValueError(f"{self.label} has missing, NaN or infinite values in {where}{remedy}")

    def select(self, names: Names) -> Self:
        """Return the columns of these names, in another letter case too if that leaves no doubt."""
        present = self.names or ()
        if repeated := [name for name, count in Counter(present).items() if count > 1 and name in names]:
            raise ValueError(f"{self.label} has several columns named {listed(map(repr, repeated))}")
        if names == present:
            return self
        places = [place for name in names if (place := place_of(name, present)) is not None]
        if len(set(places)) < len(set(names)):
            missing = listed(repr(name) for name in names if name not in present)
            raise ValueError(f"{self.label} has no column {missing}; it has {listed(present, 30)}")
        return self.columns(places)

    def columns(self, places: list[int]) -> Self:
        texts = {new: self.texts[old] for new, old in enumerate(places) if old in self.texts}
        names = None if self.names is None else tuple(self.names[place] for place in places)
        units = tuple(self.units[place] for place in places) if self.units else ()
        return replace(self, values=self.values[:, places], names=names, texts=texts, units=units)

    def rows(self, kept: Mask | Indices) -> Self:
        texts = {place: text._replace(places=text.places[kept]) for place, text in self.texts.items()}
        groups = None if self.groups is None else self.groups[kept]
        lines = self.row_numbers()[kept]
        return replace(self, values=self.values[kept], lines=lines, index=None, groups=groups, texts=texts)

    def name_column(self, place: int) -> str:
        return f"column {self.names[place]!r}" if self.names else f"column {place}"

    def numeric(self, remedy: str = "") -> Self:
        """Refuse any text that is left."""
        for place, texts in self.texts.items():
            if (text := (texts.places >= 0) & np.isnan(self.values[:, place])).any():
                row = int(text.argmax())
                where = f"{'row' if self.lines is None else 'line'} {self.row_numbers()[row]}"
                raise ValueError(
                    f"{self.label} must hold numbers, but has the text '{texts.labels[texts.places[row]]}' in {where}, "
                    f"{self.name_column(place)}{remedy}"
                )
        return replace(self, texts={}) if self.texts else self

    def matched(self, names: Names | None, count: int) -> Self:
        """Return the columns that a model expects: by name where both sides have names, or else by position."""
        if names and self.names:
            named = not (are_generated(names) or are_generated(self.names))
            if named or all(place_of(name, self.names) is not None for name in names):
                return self.select(names)
        if self.values.shape[1] != count:
            expected = f"{count} ({listed(names, 30)})" if names else count
            raise ValueError(f"{self.label} has {self.values.shape[1]} column(s), but must have {expected}")
        return self

    def names_or(self, prefix: str) -> Names:
        given = self.names or ("",) * self.values.shape[1]
        names = tuple(name or f"{prefix}{place}" for place, name in enumerate(given))
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"{self.label} has several columns named {listed(map(repr, repeated))}: rename them")
        return names


def as_table(data: Any, label: str, point_size: int = 1, copy: bool = True) -> Table:
    """Read a 2-d table of numbers. A 1-d one is a column or, if it has `point_size` > 1 values, a single point."""
    return with_text(data, label, point_size, copy).numeric()


def with_text(data: Any, label: str, point_size: int = 1, copy: bool = True) -> Table:
    """Read a table as `as_table` does, but keep the columns of text, and pandas' categories."""
    if isinstance(data, Table):
        return data
    names = _names_of(data)
    try:
        raw = np.ma.filled(data.astype(float), np.nan) if np.ma.isMaskedArray(data) else np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{label} must be a table whose rows all have the same length") from error
    if raw.ndim == 1 and len(raw) == point_size > 1:
        raw, names = raw[None, :], tuple(map(str, data.index)) if hasattr(data, "iloc") else None
    elif raw.ndim == 1:
        raw = raw[:, None]
    if raw.ndim != 2:
        found = f"{raw.ndim} dimensions" if raw.ndim else f"a {type(data).__name__}"
        raise ValueError(f"{label} must be a table with one row a point (ot.Sample, array or DataFrame); got {found}")
    if raw.dtype.kind in "cmM":
        raise ValueError(f"{label} must hold real numbers; got {raw.dtype}")
    declared = _declared_categories(data) if len(raw) == len(data) else {}
    if raw.dtype.kind not in "OUS" and not declared:
        return Table(raw.astype(float, order="C", copy=copy), names, label, index=index_of(data))
    if hasattr(data, "isna"):
        raw = np.where(np.asarray(data.isna()).reshape(raw.shape), np.nan, raw)
    values, texts = np.empty(raw.shape), {}
    for place, cells in enumerate(raw.T):
        if place in declared or not all(issubclass(kind, Real) for kind in set(map(type, cells))):
            texts[place] = TextColumn.of(cells, declared.get(place))
        values[:, place] = texts[place].numbers() if place in texts else cells
    return Table(values, names, label, index=index_of(data), texts=texts)


def _declared_categories(data: Any) -> dict[int, Any]:
    kinds = [] if not hasattr(data, "iloc") else [data.dtype] if data.ndim == 1 else data.dtypes
    return {place: kind.categories for place, kind in enumerate(kinds) if hasattr(kind, "categories")}


def index_of(data: Any) -> Any:
    return data.index if hasattr(data, "iloc") else None


def check_same_order(table: Table, index: Any, label: str) -> None:
    """Refuse pandas indexes that list the same rows in two orders: either pairing could be the one meant."""
    if table.index is None or index is None or table.index.equals(index):
        return
    if Counter(table.index) == Counter(index):
        raise ValueError(
            f"the indexes of {table.label} and {label} list the same rows in different orders. Pair them by index, as "
            "in Y.loc[X.index], or by position, as in Y.to_numpy()"
        )


def _names_of(data: Any) -> Names | None:
    if hasattr(data, "getDescription"):
        return tuple(data.getDescription()) or None
    if hasattr(data, "columns"):
        return tuple(map(str, data.columns)) if list(data.columns) != list(range(len(data.columns))) else None
    return (data.name,) if isinstance(getattr(data, "name", None), str) else None

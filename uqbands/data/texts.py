"""A column of text."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np

from uqbands.numerics.arrays import Array, Indices

# The spellings of a missing value: those of NumPy, pandas and R, and a spreadsheet's failed cells.
MISSING = ("", "nan", "NaN", "NA", "N/A", "<NA>", "NaT", "#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?")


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

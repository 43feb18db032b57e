"""Inputs that apply to some categories only, such as a coating's thickness, and are left empty for the others."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from uqbands.numerics.arrays import Array, Mask

from .categories import MAX_CATEGORIES
from .columns import Column
from .table import Table


@dataclass(frozen=True, eq=False)
class Inactivity:
    """Where the input `switch` has one of these `levels`, `input` has no effect, and the models read `value` for it."""

    input: int
    switch: int
    levels: Array
    value: float


def inactivities(x: Array, categories: Collection[int]) -> Iterator[Inactivity]:
    """Find the inputs that are empty in every run of some categories, or of some values of a flag or a count."""
    for place in np.flatnonzero(np.isnan(x).any(axis=0) & np.isfinite(x).any(axis=0)).tolist():
        empty, given = np.isnan(x[:, place]), np.sort(x[np.isfinite(x[:, place]), place])
        for switch, values in sorted(enumerate(x.T), key=lambda column: column[0] not in categories):
            levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
            is_flag = (levels == levels.round()).all() and len(levels) <= min(len(x) / 3, MAX_CATEGORIES)
            without = ~np.isin(levels, values[~empty]) & (counts > 1)
            # A number may be the switch only if it explains every gap. Else a rare value would do so by chance.
            if without.any() and (switch in categories or (is_flag and counts[without].sum() == empty.sum())):
                yield Inactivity(place, switch, levels[without], float(given[len(given) // 2]))
                break


def check_all_or_none(inputs: Table, categories: Mapping[int, Column]) -> None:
    """Dropped as failed, the empty rows would leave such a category next to no run."""
    empty = np.isnan(inputs.values)
    for switch, column in categories.items() if empty.any() else ():
        for label, code in column.codes.items():
            counts = empty[rows := inputs.values[:, switch] == code].sum(axis=0)
            for place in np.flatnonzero((counts > max(rows.sum() / 2, 1)) & (counts < rows.sum())).tolist():
                raise ValueError(
                    f"{inputs.name_column(place)} is empty in most runs of the category {label!r} of {column.name!r}, "
                    f"but not in {inputs.name_rows(rows & ~empty[:, place])}: empty it there too if it does not apply, "
                    "and else fill it in everywhere"
                )


def inactive_cells(rules: Sequence[Inactivity], x: Array) -> Mask:
    cells = np.zeros(x.shape, bool)
    for rule in rules:
        cells[:, rule.input] = np.isin(x[:, rule.switch], rule.levels)
    return cells


def with_placeholders(rules: Sequence[Inactivity], x: Array, only_empty: bool = False) -> Array:
    """Return the points with each inactive input at the one value that the models know it by."""
    if not rules:
        return x
    values = np.zeros(x.shape[1])
    values[[rule.input for rule in rules]] = [rule.value for rule in rules]
    return np.where(inactive_cells(rules, x) & (np.isnan(x) | (not only_empty)), values, x)

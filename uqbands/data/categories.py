"""Categorical inputs: which they are, their codes, and the other inputs that they switch off.

A category that is a number is its own code. Text is numbered from 0, in sorted order or in that of a pandas category.
An inactive input applies to some categories only, as a coating's thickness does, and is left empty for the others.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from unicodedata import normalize

import numpy as np

from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Mask

from .columns import Column
from .table import Table, TextColumn, listed, number_in, position

MAX_CATEGORIES = 100  # of one input


def _is_all_text(texts: TextColumn) -> bool:
    """One word among numbers is more likely a typing error than a category."""
    return bool(texts.labels) and bool(np.isnan(texts.numbers()).all())


def _folded(label: str) -> str:
    return normalize("NFKC", label).casefold().rstrip(".")


def _check_spelling(table: Table, place: int, labels: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault(_folded(label), label)) != label:
            raise ValueError(
                f"{table.name_column(place)} has both {other!r} and {label!r}: spell one category one way or, if they "
                f"are two, name the column in {option('categorical=')}"
            )


def choices_in(categorical: Any) -> list[Any]:
    """Read `categorical=`: nothing, one input, or several."""
    return [] if categorical is None else [categorical] if np.ndim(categorical) == 0 else list(categorical)


def with_codes(table: Table, categorical: Any) -> tuple[Table, dict[int, Column]]:
    """Return a table of numbers, and its categorical columns by place."""
    names, values, found = table.names_or("X"), table.values.copy(), {}
    named = {position(choice, names, "input") for choice in choices_in(categorical)}
    evident = {place for place, text in table.texts.items() if text.is_category or text.is_text or _is_all_text(text)}
    for place in sorted(named | evident):
        texts, labels = table.texts.get(place), None
        if texts is not None and (texts.is_text or np.isnan(list(map(number_in, texts.labels))).any()):
            labels, values[:, place] = texts.labels, texts.read(range(len(texts.labels)))
            if place not in named and not texts.is_category:
                _check_spelling(table, place, labels)
        codes = np.unique(values[np.isfinite(values[:, place]), place])
        if len(codes) > min(MAX_CATEGORIES, max(len(table) / 2, 2)):
            shown = listed(map(repr, labels or codes.tolist()), 3)
            raise ValueError(
                f"{table.label} has {len(codes):,} categories in {len(table):,} runs in {table.name_column(place)} "
                f"({shown}). An input may have {MAX_CATEGORIES} at most, with two runs for each on average: leave the "
                "column out if this text only names the runs"
            )
        found[place] = Column(names[place], "category", codes, labels)
    others = {place: texts for place, texts in table.texts.items() if place not in found}
    remedy = f". If that column holds categories, name it in {option('categorical=')}"
    return replace(table, values=values, texts=others).numeric(remedy), found


def _code(label: str, labels: Sequence[str]) -> float:
    """Return a label's code. It may be in another letter case, or be the code itself, where that leaves no doubt."""
    if label in labels:
        return labels.index(label)
    alike = [code for code, other in enumerate(labels) if _folded(other) == _folded(label)]
    if len(alike) == 1:
        return alike[0]
    return number_in(label) if np.isnan(list(map(number_in, labels))).all() else np.nan


def with_known_codes(table: Table, columns: Sequence[Column]) -> Table:
    """Return a table of numbers, whose categories are among those of these columns."""
    for place, column in enumerate(columns):
        if not column.is_category:
            continue
        assert column.levels is not None
        texts, values = table.texts.get(place), table.values[:, place]
        if texts is not None and column.labels is not None:
            values = texts.read(_code(label, column.labels) for label in texts.labels)
        if (unseen := (np.isfinite(values) if texts is None else texts.places >= 0) & ~column.has(values)).any():
            first = int(unseen.argmax())
            shown = f"{values[first]:g}" if texts is None else repr(texts.labels[texts.places[first]])
            raise ValueError(
                f"{table.label} has categories of {column.name!r} that no run had, such as {shown}, in "
                f"{table.name_rows(unseen)}. {column.describe_codes()}"
            )
        if texts is not None:
            others = {other: text for other, text in table.texts.items() if other != place}
            table = replace(table, values=table.values.copy(), texts=others)
            table.values[:, place] = values
    return table.numeric()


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

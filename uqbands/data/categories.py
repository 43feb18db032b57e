"""Categorical inputs: which they are, and their codes.

A category that is a number is its own code. Text is numbered from 0, in sorted order or in that of a pandas category.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from unicodedata import normalize

import numpy as np

from uqbands.front_end import option

from .columns import Column
from .table import Table, listed, position
from .texts import TextColumn, number_in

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


def with_codes(table: Table, categorical: Any) -> tuple[Table, dict[int, Column]]:
    """Return a table of numbers, and its categorical columns by place."""
    names, values, found = table.names_or("X"), table.values.copy(), {}
    chosen = [] if categorical is None else [categorical] if np.ndim(categorical) == 0 else list(categorical)
    named = {position(choice, names, "input") for choice in chosen}
    evident = {place for place, text in table.texts.items() if text.is_category or _is_all_text(text)}
    for place in sorted(named | evident):
        texts, labels = table.texts.get(place), None
        if texts is not None and np.isnan(list(map(number_in, texts.labels))).any():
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

"""Which columns of a file are the inputs and the outputs. Every guess is reported in a note."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uqbands.data.table import Names, are_generated, listed

from .numbers import is_missing, is_number, read_column
from .reader import TableFile

_INDEX_NAME = re.compile(
    r"|#|unnamed: \d+|level_0|(run|case|row|sample|job|sim|simulation|exp|experiment|point|essai|calcul)?"
    r"[ _.-]?(id|idx|index|no\.?|nr|num|number|numéro|n°|#)?",
    re.IGNORECASE,
)
_GROUP_NAME = re.compile(rf"{_INDEX_NAME.pattern}|(batch|group|lot|series|trajectory)\W?(id)?", re.IGNORECASE)


class Columns(NamedTuple):
    inputs: list[int]
    outputs: list[int]
    notes: list[str]


def _not_data(table: TableFile, column: int, first: bool) -> str | None:
    """Say why a column is no part of the model, if it is not."""
    cells, name = table.sample(column), table.names[column]
    if not any(cells) and not (table.has_header and name):
        return "empty"
    if not any(map(is_number, cells)) and not all(map(is_missing, cells)):
        if len(set(cells)) in (1, len(cells)):
            return "text"
        if not (table.has_header and _GROUP_NAME.fullmatch(name)):
            return None
        raise ValueError(
            f"column {name!r} repeats its text ({listed(map(repr, dict.fromkeys(cells)), 3)}). If it tells which run "
            "each row belongs to, name it in --group; if it holds categories, name it in --categorical"
        )
    values = read_column(cells, table.decimal)
    if isinstance(values, int) or len(values) < 3 or not np.array_equal(values, np.round(values)):
        return None
    counts = first and values[0] in (0, 1) and (np.diff(values) == 1).all()
    named = table.has_header and _INDEX_NAME.fullmatch(name) and (not name or len(set(values)) == len(values))
    return "a run number or a saved index" if counts or named else None


def _note(table: TableFile, column: int, reason: str) -> str:
    name = repr(table.names[column]) if table.names[column] else f"number {column + 1}"
    return f"Left out column {name}: it is {reason}."


def choose_columns(
    table: TableFile,
    inputs: Sequence[str],
    outputs: Sequence[str],
    reserved: Sequence[int] = (),
    categories: Sequence[int] = (),
) -> Columns:
    """By default the last column is the output, and the others are the inputs.

    The `reserved` columns hold groups or standard errors.
    """
    chosen_inputs, chosen_outputs = table.require(inputs), table.require(outputs)
    if len({*chosen_inputs, *chosen_outputs}) < len(inputs) + len(outputs):
        raise ValueError("a column is named twice in --inputs and --output")
    if {*reserved, *categories} & set(chosen_outputs):
        raise ValueError("a column of --group, --standard-errors or --categorical cannot be an output")
    others = [place for place in range(len(table.names)) if place not in [*chosen_inputs, *chosen_outputs, *reserved]]
    notes = [] if table.has_header else ["The table has no header: its columns are named column1, column2 and so on."]
    if not chosen_outputs:
        while (
            others
            and others[-1] not in categories
            and (reason := _not_data(table, others[-1], False)) in ("empty", "text")
        ):
            if reason == "text":
                notes.append(_note(table, others[-1], reason))
            others.pop()
        chosen_outputs, others = others[-1:], others[:-1]
        for place in chosen_outputs:
            if place in categories or (not any(map(is_number, table.sample(place))) and table.holds_text(place)):
                raise ValueError(
                    f"its last column, {table.names[place]!r}, holds categories: name the output with --output"
                )
    if not inputs:
        filled = [place for place in others if any(table.sample(place)) or (table.has_header and table.names[place])]
        reasons = {
            place: None if place in categories else _not_data(table, place, place == filled[0] and len(filled) > 1)
            for place in filled
        }
        chosen_inputs = [place for place, reason in reasons.items() if reason is None]
        notes += [_note(table, place, reason) for place, reason in reasons.items() if reason]
    if not chosen_inputs or not chosen_outputs:
        raise ValueError(f"it needs an input and an output, but its columns are {listed(map(repr, table.names))}")
    return Columns(chosen_inputs, chosen_outputs, notes)


def match_columns(table: TableFile, names: Names, reserved: Sequence[int] = ()) -> Columns:
    """Find a band's columns, all returned as `inputs`: by name or, where one side has no names, by position."""
    unnamed = are_generated(names) or all(re.fullmatch(r"column\d+|[XY]\d+", name) for name in names)
    filled = [place for place in range(len(table.names)) if any(table.sample(place)) and place not in reserved]
    found = all(table.find(name) is not None for name in names)
    if table.has_header and (found or not (unnamed or are_generated(table.names))):
        return Columns(table.require(names), [], [])
    if found:
        return Columns(table.require(names), [], [f"Read {listed(names, 30)}, as in the table that was fitted."])
    if len(filled) == len(names) + 1 and _not_data(table, filled[0], True):
        filled = filled[1:]
    if len(filled) != len(names):
        raise ValueError(
            f"it has {len(filled)} column(s) to read by position, but needs {len(names)}: {listed(names, 30)}"
        )
    numbers = listed((place + 1 for place in filled), 30)
    return Columns(filled, [], [f"Read the columns {numbers} by position, as {listed(names, 30)}."])

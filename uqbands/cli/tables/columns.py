"""Which columns of a file are the inputs and the outputs. Every guess is reported in a note."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uqbands.data.run_log import Purpose, State
from uqbands.data.table import Names, are_generated, listed

from .numbers import is_missing, is_number, read_column
from .reader import TableFile

ID_COLUMN = "uqbands_id"
_INDEX_NAME = re.compile(
    r"|#|unnamed: \d+|level_0|(run|eval|case|row|sample|job|sim|simulation|exp|experiment|point|essai|calcul)?"
    r"[ _.-]?(id|idx|index|no\.?|nr|num|number|numéro|n°|#)?",
    re.IGNORECASE,
)
_ROW_NAME = re.compile(r"|#|unnamed.*|level_0|idx|index|(row|point).*", re.IGNORECASE)
_GROUP_NAME = re.compile(rf"{_INDEX_NAME.pattern}|(batch|group|lot|series|trajectory)\W?(id)?", re.IGNORECASE)
_RESULT_NAME = re.compile(r"(response_fn|obj_fn|least_sq_term|nln_(in)?eq_con)(_\d+)?")  # Dakota's
_ERROR_NAME = re.compile(r"(.+?)[ _.-](std|stdev|sd|se|sigma|err|error|stderr|uncert|uncertainty)", re.IGNORECASE)
_NUMBER = re.compile(r"\d+\.?\d*(e[+-]?\d+)?")
_BOOKKEEPING = ("iteration", "ensemble_id")  # EasyVVUQ's


class Columns(NamedTuple):
    inputs: list[int]
    outputs: list[int]
    notes: list[str]


def run_log_column(table: TableFile, name: str) -> int | None:
    """Find "role" or "state" in a table that `uqbands runs` wrote."""
    if table.find(ID_COLUMN) is None:
        return None
    place = table.find(name) if (renamed := table.find(f"run_{name}")) is None else renamed
    words = {own.name.lower() for own in (Purpose if name == "role" else State)}
    return place if place is not None and set(table.sample(place)) <= {*words, ""} else None


def _not_data(table: TableFile, column: int, first: bool) -> str | None:
    """Say why a column is no part of the model, if it is not."""
    cells, name = table.sample(column), table.names[column]
    if name.casefold() == ID_COLUMN:
        return "a run number or a saved index"
    if column in (run_log_column(table, "role"), run_log_column(table, "state")):
        return "a study's record"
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


def run_label(table: TableFile) -> int | None:
    """Find the column that says which run each row of a long table belongs to."""
    for column, name in enumerate(table.names if table.has_header else ()):
        is_index = _INDEX_NAME.fullmatch(name) and not _ROW_NAME.fullmatch(name)
        if is_index and len(set(cells := table.sample(column))) < len(cells):
            return column
    return None


def _note(table: TableFile, column: int, reason: str) -> str:
    name = repr(table.names[column]) if table.names[column] else f"number {column + 1}"
    return f"Left out column {name}: it is {reason}."


def _why_no_output(table: TableFile, column: int) -> str | None:
    cells, name = table.sample(column), table.names[column]
    if table.holds_text(column) and not any(map(is_number, cells)):
        return "holds categories"
    if len(cells) > 2 and len(set(cells)) == 1:
        return "is constant"
    if _not_data(table, column, True):
        return "counts the runs"
    if (match := _ERROR_NAME.fullmatch(name)) and match[1] in table.names:
        return "looks like a standard error, which goes in --standard-errors"
    stems = [_NUMBER.sub("0", own) for own in table.names[: column + 1] if not _GROUP_NAME.fullmatch(own)]
    if stems[-3:] == 3 * stems[-1:] and len(set(stems)) > 1:
        return "ends a numbered series, which may be a curve for --field or results to keep out of --inputs"
    return None


def _default_output(table: TableFile, others: list[int], categories: Sequence[int]) -> tuple[list[int], list[str]]:
    """Return the columns up to the last that is not empty or mere text, which must pass for a result."""
    others, notes = others.copy(), []
    while (
        others and others[-1] not in categories and (reason := _not_data(table, others[-1], False)) in ("empty", "text")
    ):
        notes += [_note(table, others[-1], "text")] if reason == "text" else []
        others.pop()
    for place in others[-1:]:
        if reason := "holds categories" if place in categories else _why_no_output(table, place):
            raise ValueError(f"its last column, {table.names[place]!r}, {reason}: name the output with --output")
    return others, notes


def _why_no_input(table: TableFile, column: int, first: bool) -> str | None:
    name = table.names[column]
    if _RESULT_NAME.fullmatch(name):
        return "another result"
    if name in _BOOKKEEPING and len(set(table.sample(column))) == 1:
        return "the same in every run"
    return _not_data(table, column, first)


def choose_columns(
    table: TableFile,
    inputs: Sequence[str],
    outputs: Sequence[str],
    reserved: Sequence[int] = (),
    categories: Sequence[int] = (),
) -> Columns:
    """By default the last column is the output, and the others are the inputs.

    The `reserved` columns hold groups, times or standard errors.
    """
    chosen_inputs, chosen_outputs = table.require(inputs), table.require(outputs)
    if len({*chosen_inputs, *chosen_outputs}) < len(inputs) + len(outputs):
        raise ValueError("a column is named twice in --inputs and --output")
    if {*reserved, *categories} & set(chosen_outputs):
        raise ValueError("a column of --group, --time, --standard-errors or --categorical cannot be an output")
    others = sorted(set(range(len(table.names))) - {*chosen_inputs, *chosen_outputs, *reserved})
    notes = [] if table.has_header else ["The table has no header: its columns are named column1, column2 and so on."]
    if not chosen_outputs:
        others, left_out = _default_output(table, others, categories)
        chosen_outputs, others, notes = others[-1:], others[:-1], notes + left_out
    if not inputs:
        filled = [place for place in others if any(table.sample(place)) or (table.has_header and table.names[place])]
        first = filled[0] if len(filled) > 1 else None
        reasons = {place: _why_no_input(table, place, place == first) for place in filled if place not in categories}
        chosen_inputs = [place for place in filled if reasons.get(place) is None]
        notes += [_note(table, place, reason) for place, reason in reasons.items() if reason]
    if not chosen_inputs or not chosen_outputs:
        raise ValueError(f"it needs an input and an output, but its columns are {listed(map(repr, table.names))}")
    return Columns(chosen_inputs, chosen_outputs, notes)


def match_columns(table: TableFile, names: Names, reserved: Sequence[int] = ()) -> Columns:
    """Find a band's columns, all returned as `inputs`: by name or, where one side has no names, by position."""
    unnamed = are_generated(names) or all(re.fullmatch(r"column\d+|[XY]\d+", name) for name in names)
    taken = {*reserved, table.find(ID_COLUMN), run_log_column(table, "role"), run_log_column(table, "state")}
    filled = [place for place in range(len(table.names)) if any(table.sample(place)) and place not in taken]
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

"""Which columns of a file are the inputs and the outputs. Every guess is reported in a note."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uqbands.data.run_log import Purpose, State
from uqbands.data.table import Names, are_generated, listed

from .numbers import read_column
from .reader import TableFile

ID_COLUMN, SIMULATOR_COLUMN = "uqbands_id", "uqbands_simulator"
RECORD_COLUMNS = ("uqbands_status", "uqbands_folder", SIMULATOR_COLUMN)  # what `uqbands run` says of each run
AWAITED = "awaited"  # the status of a run that it has yet to finish
_INDEX_NAME = re.compile(
    r"|#|unnamed: \d+|level_0|(run|eval|case|row|sample|job|sim|simulation|exp|experiment|point|essai|calcul)?"
    r"[ _.-]?(id|idx|index|no\.?|nr|num|number|numéro|n°|#)?",
    re.IGNORECASE,
)
_ROW_NAME = re.compile(r"|#|unnamed.*|level_0|idx|index|(row|point).*", re.IGNORECASE)
_GROUP_NAME = re.compile(rf"{_INDEX_NAME.pattern}|(batch|group|lot|series|trajectory)\W?(id)?", re.IGNORECASE)
_DAKOTA_RESULT = re.compile(r"(response_fn|obj_fn|least_sq_term|nln_(in)?eq_con)(_\d+)?")
_EASYVVUQ_COUNTERS = ("iteration", "ensemble_id")
_ERROR_NAME = re.compile(r"(.+?)[ _.-](std|stdev|sd|se|sigma|err|error|stderr|uncert|uncertainty)", re.IGNORECASE)
_NUMBER = re.compile(r"\d+\.?\d*(e[+-]?\d+)?")


class Columns(NamedTuple):
    inputs: list[int]
    outputs: list[int]
    notes: list[str]


def run_log_columns(table: TableFile) -> list[int]:
    """Find each run's role and state, if `uqbands runs` wrote this table."""
    found = []
    for name, members in (("role", Purpose), ("state", State)) if table.find(ID_COLUMN) is not None else ():
        place = table.find(name) if (renamed := table.find(f"run_{name}")) is None else renamed
        if place is not None and set(table.sample(place)) <= {"", *(member.name.lower() for member in members)}:
            found.append(place)
    return found


def run_label(table: TableFile) -> int | None:
    """Find the column that says which run each row of a long table belongs to."""
    if table.id_column is not None:
        return table.id_column
    for column, name in enumerate(table.names):
        is_index = _INDEX_NAME.fullmatch(name) and not _ROW_NAME.fullmatch(name)
        if is_index and len(set(cells := table.sample(column))) < len(cells):
            return column
    return None


def labels_runs(table: TableFile, column: int) -> bool:
    """Tell whether a column is an id, by its name or as a first column of text that is all different."""
    cells, name = table.sample(column), table.names[column]
    is_text = table.holds_only_text(column)
    if name.casefold() == ID_COLUMN or (_INDEX_NAME.fullmatch(name) and (name or column == 0)):
        values = read_column(cells, table.decimal)
        return isinstance(values, int) or np.array_equal(values, np.round(values))
    return is_text and column == 0 and len(set(cells)) == len(cells) > 2


def check_orientation(table: TableFile) -> None:
    """Ask, if the rows have names of their own and the columns are only numbered."""
    rows, columns = ({_NUMBER.sub("0", name) for name in names} for names in (table.sample(0), table.names[1:]))
    is_named_by_row = table.holds_only_text(0) and len(rows) > 1 and len(set(table.sample(0))) == len(table.head)
    if is_named_by_row and len(columns) == 1 and len(table.names) > len(table.head):
        raise ValueError(
            f"its rows are named {listed(table.sample(0), 4)}. Is each run a column? If so, give --transpose; if not, "
            "name the inputs with --inputs"
        )


def _why_not_data(table: TableFile, column: int, is_first: bool) -> str | None:
    """Say why a column is neither an input nor an output, if it is not."""
    cells, name = table.sample(column), table.names[column]
    if name.casefold() == ID_COLUMN or column == table.id_column:
        return "a run number or a saved index"
    if name in RECORD_COLUMNS or column in run_log_columns(table):
        return "a study's record"
    if table.holds_only_text(column):
        if len(set(cells)) in (1, len(cells)):
            return "text"
        if _GROUP_NAME.fullmatch(name):
            raise ValueError(
                f"column {name!r} repeats its text ({listed(map(repr, dict.fromkeys(cells)), 3)}). If it tells which "
                "run each row belongs to, name it in --group; if it holds categories, name it in --categorical"
            )
    values = read_column(cells, table.decimal)
    if isinstance(values, int) or len(values) < 3 or not np.array_equal(values, np.round(values)):
        return None
    counts_rows = is_first and values[0] in (0, 1) and (np.diff(values) == 1).all()
    is_named_so = _INDEX_NAME.fullmatch(name) and (not name or len(set(values)) == len(values))
    return "a run number or a saved index" if counts_rows or is_named_so else None


def data_columns(table: TableFile, taken: Sequence[int]) -> list[int]:
    """Return the other columns, but for run numbers, labels and a study's record."""
    others = [place for place in range(len(table.names)) if place not in taken and any(table.sample(place))]
    return [place for place in others if not _why_not_data(table, place, place == 0)]


def _why_no_input(table: TableFile, column: int, is_first: bool) -> str | None:
    if _DAKOTA_RESULT.fullmatch(table.names[column]):
        return "another result"
    if table.names[column] in _EASYVVUQ_COUNTERS and len(set(table.sample(column))) == 1:
        return "the same in every run"
    return _why_not_data(table, column, is_first)


def _why_no_output(table: TableFile, column: int, is_category: bool) -> str | None:
    cells = table.sample(column)
    if is_category or table.holds_only_text(column):
        return "holds categories"
    if len(cells) > 2 and len(set(cells)) == 1:
        return "is constant"
    if _why_not_data(table, column, True):
        return "counts the runs"
    if (match := _ERROR_NAME.fullmatch(table.names[column])) and match[1] in table.names:
        return "looks like a standard error, which goes in --standard-errors"
    stems = [_NUMBER.sub("0", name) for name in table.names[: column + 1] if not _GROUP_NAME.fullmatch(name)]
    if stems[-3:] == 3 * stems[-1:] and len(set(stems)) > 1:
        return "ends a numbered series, which may be a curve for --field or results to keep out of --inputs"
    return None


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
    others = [place for place in others if (table.has_header and table.names[place]) or any(table.sample(place))]
    others = [place for place in others if table.names[place] not in RECORD_COLUMNS]
    left_out: dict[int, str | None] = {}
    if table.first_result is not None:
        results = [place for place in data_columns(table, [*reserved, *categories]) if place >= table.first_result]
        chosen_outputs = chosen_outputs or [place for place in results if not table.holds_only_text(place)]
        others = [place for place in others if place < table.first_result]
    if not inputs:
        check_orientation(table)
    while others and not chosen_outputs and table.first_result is None:
        if (last := others.pop()) not in categories and _why_not_data(table, last, False) == "text":
            left_out[last] = "text"
        elif reason := _why_no_output(table, last, last in categories):
            raise ValueError(f"its last column, {table.names[last]!r}, {reason}: name the output with --output")
        else:
            chosen_outputs = [last]
    if not inputs:
        first = others[0] if len(others) > 1 else None
        left_out |= {place: _why_no_input(table, place, place == first) for place in others if place not in categories}
        chosen_inputs = [place for place in others if not left_out.get(place)]
    if not chosen_inputs or not chosen_outputs:
        raise ValueError(f"it needs an input and an output, but its columns are {listed(map(repr, table.names))}")
    notes = [] if table.has_header else ["The table has no header: its columns are named column1, column2 and so on."]
    names = [repr(name) if name else f"number {place + 1}" for place, name in enumerate(table.names)]
    notes += [f"Left out column {names[place]}: it is {reason}." for place, reason in left_out.items() if reason]
    return Columns(chosen_inputs, chosen_outputs, notes)


def match_columns(table: TableFile, names: Names, reserved: Sequence[int] = ()) -> tuple[list[int], list[str]]:
    """Find a band's columns by name or, where one side has no names, by position. Also return any note on that."""
    are_unnamed = are_generated(names) or all(re.fullmatch(r"column\d+|[XY]\d+", name) for name in names)
    are_found, shown = all(table.find(name) is not None for name in names), listed(names, 30)
    if are_found or (table.has_header and not (are_unnamed or are_generated(table.names))):
        return table.require(names), [] if table.has_header else [f"Read {shown}, as in the table that was fitted."]
    taken = {*reserved, *map(table.find, (ID_COLUMN, *RECORD_COLUMNS)), *run_log_columns(table), table.id_column}
    places = [place for place in range(len(table.names)) if any(table.sample(place)) and place not in taken]
    if len(places) == len(names) + 1 and _why_not_data(table, places[0], True):
        places = places[1:]
    if len(places) != len(names):
        raise ValueError(f"it has {len(places)} column(s) to read by position, but needs {len(names)}: {shown}")
    return places, [f"Read the columns {listed((place + 1 for place in places), 30)} by position, as {shown}."]

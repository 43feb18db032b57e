"""Which tables a writer may replace: those that hold no result of a simulator that would be lost."""

from collections.abc import Callable, Sequence
from pathlib import Path

from uqbands.storage.guard import Guard

from .columns import ID_COLUMN
from .reader import clean_name, is_workbook, open_table

ENDINGS, CRASH_COLUMN = ("", "_lower", "_upper"), "crash_probability"


def _are_predictions(columns: set[str]) -> bool:
    outputs = [name.removesuffix(ENDINGS[1]) for name in columns if name.endswith(ENDINGS[1])]
    return columns - {CRASH_COLUMN} == {name + ending for name in outputs for ending in ENDINGS}


def table_guard(
    names: Sequence[str], outputs: Sequence[str] = (), are_kept: Callable[[Path], bool] = lambda path: False
) -> Guard:
    """Guard a table of these columns. A study names its `outputs`, and tells whether it keeps a table's results."""
    written = set(map(clean_name, names)) - {ID_COLUMN}

    def is_replaceable(path: Path) -> bool:
        with open_table(path, hidden_rows="read" if is_workbook(path) else None, only_sheet=True) as table:
            columns = [name for name in table.names if name != ID_COLUMN]
            results = [table.names[place] for place in map(table.find, outputs) if place is not None]
        if len(set(columns)) < len(columns):
            return False
        if results:
            return set(columns) <= {*written, *results} and are_kept(path)
        return set(columns) == written or _are_predictions(set(columns))

    return Guard(is_replaceable=is_replaceable)

"""Runs whose outputs lie in a file each: a table of times, or a solver's mesh."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uqbands.data.table import Names, listed
from uqbands.data.transients import MAX_STEPS
from uqbands.tables.columns import data_columns
from uqbands.tables.reader import TableFile, open_table

from .layouts import curve_frame

_COLUMN = re.compile(r"\{([^{}]+)\}")
_TABLES = (".csv", ".tsv", ".txt", ".gz", ".xlsx")


def _in_braces(pattern: str) -> str:
    return pattern if _COLUMN.search(pattern) else f"{{{pattern}}}"


def columns_in(table: TableFile, pattern: str) -> list[int]:
    """Return the columns that name each run's file. A pattern without braces is one column."""
    return table.require(_COLUMN.findall(_in_braces(pattern)))


def paths_in(table: TableFile, pattern: str, folder: Path) -> dict[int, Path]:
    """Return each line's file. They are relative to the table's folder."""
    paths = {
        row.line: folder
        / _COLUMN.sub(lambda name, row=row: row.cells[table.require([name[1]])[0]].strip(), _in_braces(pattern))  # type: ignore[misc]
        for row in table.load()
    }
    named = [path for path in paths.values() if path.is_file()]
    if len(set(named)) < len(named):
        again = next(path for path in named if named.count(path) > 1)
        raise ValueError(f"several runs have the file {again}: each needs its own")
    return paths


def _curve(path: Path, time: str, outputs: Names, decimal: str | None) -> Any:
    with open_table(path, decimal) as table:
        first = table.require([time])
        found = table.read(first + (table.require(outputs) or data_columns(table, first)), MAX_STEPS)
    names = found.names_or("Y")
    return curve_frame(found.values[:, 0], found.values[:, 1:], names[0], outputs or names[1:])


def outputs_in(
    paths: Sequence[Path], time: str | None, outputs: Names, decimal: str | None, drop_failed: bool
) -> tuple[list[Any], Names]:
    """Return each run as the library takes it, with None if its file is missing, and the outputs' names."""
    found = [path if path.is_file() and path.stat().st_size else None for path in paths]
    if (missing := [path for path, file in zip(paths, found, strict=True) if file is None]) and not (
        drop_failed and any(found)
    ):
        remedy = ". If those runs crashed, give --drop-failed" if any(found) else ""
        raise ValueError(f"{len(missing):,} run(s) have no file, or an empty one: {listed(missing, 3)}{remedy}")
    first = next(filter(None, found))
    if time is None:
        if first.suffix.lower() in _TABLES:
            raise ValueError(f"{first} is a table: name its column of times with --time")
        return found, outputs
    outputs = outputs or tuple(_curve(first, time, (), decimal).columns)
    return [path and _curve(path, time, outputs, decimal) for path in found], outputs

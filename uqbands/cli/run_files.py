"""Runs whose outputs lie in a file each: a table of times, or a solver's mesh."""

import re
import warnings
from collections import Counter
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
    between, columns, paths = _COLUMN.split(_in_braces(pattern))[::2], columns_in(table, pattern), {}
    for row in table.load():
        cells = [row.cells[column].strip() for column in columns]
        paths[row.line] = folder / "".join(map(str.__add__, between, [*cells, ""], strict=True))
    counts = Counter(path for path in paths.values() if path.is_file())
    if again := [path for path, count in counts.items() if count > 1]:
        raise ValueError(f"several runs have the file {again[0]}: each needs its own")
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
    """Return each run as the library takes it, with None if it left no usable file, and the outputs' names."""
    runs, faults = list[Any](), []
    for path in paths:
        if time is None and path.suffix.lower() in _TABLES:
            raise ValueError(f"{path} is a table: name its column of times with --time")
        try:
            if not (path.is_file() and path.stat().st_size):
                raise ValueError(f"{path} is missing or empty")
            runs.append(path if time is None else _curve(path, time, outputs, decimal))
            outputs = outputs if time is None else tuple(runs[-1].columns)
        except ValueError as error:
            runs.append(None)
            faults.append(error)
    if faults:
        text = f"{len(faults):,} run(s) have no usable file ({listed(faults, 3)})"
        if len(faults) == len(paths):
            raise ValueError(f"no run has a usable file: {faults[0]}")
        if not drop_failed:
            raise ValueError(f"{text}. If they crashed, give --drop-failed")
        warnings.warn(f"{text}, and count as crashed", stacklevel=1)
    return runs, outputs

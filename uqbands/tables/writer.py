"""Writing a table: comma-separated text, or a workbook, as its name says. Users' text stays text in both.

It replaces another table only if no result of a simulator would be lost.
"""

import csv
import gzip
import io
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from math import isfinite
from pathlib import Path
from typing import IO, Any

import numpy as np

from uqbands.data.table import Names
from uqbands.numerics.arrays import Array
from uqbands.storage.guard import Guard

from .columns import ID_COLUMN
from .reader import clean_name, is_workbook, open_table
from .rows import COMMENTS

ENDINGS, CRASH_COLUMN, DOMAIN_COLUMN = ("", "_lower", "_upper"), "crash_probability", "outside_domain"
MAX_WORKBOOK_ROWS = 1_048_575
Labels = Sequence[Names | None]  # by column, the text of its codes, if it has any


def _predicted(columns: set[str]) -> set[str]:
    outputs = [name.removesuffix(ENDINGS[1]) for name in columns if name.endswith(ENDINGS[1])]
    return {name + ending for name in outputs for ending in ENDINGS}


def _are_predictions(columns: set[str]) -> bool:
    return columns - {CRASH_COLUMN} == _predicted(columns)


def table_guard(
    names: Sequence[str], outputs: Sequence[str] = (), are_kept: Callable[[Path], bool] = lambda path: False
) -> Guard:
    """Guard a table of these columns. A study names its `outputs`, and tells whether it keeps a table's results."""
    written = set(map(clean_name, names)) - {ID_COLUMN}
    inputs = written - _predicted(written)

    def is_replaceable(path: Path) -> bool:
        with open_table(path, hidden_rows="read" if is_workbook(path) else None, only_sheet=True) as table:
            columns = [name for name in table.names if name != ID_COLUMN]
            results = [table.names[place] for place in map(table.find, outputs) if place is not None]
        if len(set(columns)) < len(columns):
            return False
        if results:
            return set(columns) <= {*written, *results} and are_kept(path)
        beside = inputs if DOMAIN_COLUMN in columns else set()
        return set(columns) == written or _are_predictions(set(columns) - beside)

    return Guard(is_replaceable=is_replaceable)


def _as_text(text: str) -> str:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _is_whole(column: Array) -> bool:
    """A simulator may not take 8.0 for 8."""
    return bool((column == column.round()).all() and np.abs(column).max(initial=0) < 1e15)


def _cells(block: Array, labels: Labels) -> Array:
    cells = block.astype(object)
    for place, texts in enumerate(labels):
        if _is_whole(block[:, place]):
            codes = block[:, place].astype(np.int64)
            cells[:, place] = np.array(texts, object)[codes] if texts else codes.tolist()
    return cells


def _quoted(text: str) -> str:
    """Quotes also keep a row that opens with a label such as #4 from being read as a comment."""
    quoting = csv.QUOTE_ALL if text.lstrip().startswith(COMMENTS) else csv.QUOTE_MINIMAL
    csv.writer(cell := io.StringIO(), quoting=quoting).writerow([_as_text(text)])  # type: ignore[arg-type]
    return cell.getvalue().removesuffix("\r\n")


def _write_text(stream: IO[bytes], names: Sequence[str], blocks: Iterable[Array], labels: Labels) -> None:
    header = ",".join(map(_quoted, names)) + "\n"  # it waits for the first block, so an error leaves no lone header
    template, quoted = ",".join(["%s"] * len(names)) + "\n", [texts and tuple(map(_quoted, texts)) for texts in labels]
    for block in blocks:
        stream.write((header + template * len(block) % tuple(_cells(block, quoted).flat)).encode())
        header = ""
    stream.flush()


def _write_workbook(stream: IO[bytes], names: Sequence[str], blocks: Iterable[Array], labels: Labels) -> None:
    import openpyxl

    def cell(value: Any) -> Any:
        if not isinstance(value, str) and isfinite(value):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, str(value))
        text.data_type = "s"  # not a formula
        return text

    kept, count = [], 0
    for block in blocks:
        kept.append(block)
        if (count := count + len(block)) > MAX_WORKBOOK_ROWS:
            raise ValueError(f"a workbook holds {MAX_WORKBOOK_ROWS:,} rows at most: write a .csv file")
    sheet = (book := openpyxl.Workbook(write_only=True)).create_sheet()
    # On a full disk, whatever openpyxl leaves half written complains again when it is collected. So its archive goes
    # to memory, and the writer of its temporary file is closed here.
    try:
        for row in chain([names], (row for block in kept for row in _cells(block, labels))):
            sheet.append(list(map(cell, row)))
        book.save(whole := io.BytesIO())
    except OSError:
        for writer in filter(None, (sheet._rows, sheet._writer)):
            with suppress(Exception):
                writer.close()
        raise
    stream.write(whole.getbuffer())


def write_table(
    path: Path | None, names: Sequence[str], blocks: Iterable[Array], labels: Labels = (), guard: Guard | None = None
) -> None:
    """Write blocks of rows, to standard output if there is no path."""
    if path is None:
        return _write_text(sys.stdout.buffer, names, blocks, labels)
    (guard := guard or table_guard(names)).check(path)
    with guard.writing(path) as file, ExitStack() as stack:
        stream: Any = stack.enter_context(gzip.GzipFile("", "wb", 4, file)) if path.suffix.lower() == ".gz" else file
        return (_write_workbook if path.suffix.lower() == ".xlsx" else _write_text)(stream, names, blocks, labels)

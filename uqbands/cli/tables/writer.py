"""Writing a table: comma-separated text, or a workbook, as its name says. Users' text stays text in both."""

import csv
import gzip
import io
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from math import isfinite
from pathlib import Path
from typing import IO, Any

import numpy as np

from uqbands.data.table import Names
from uqbands.numerics.arrays import Array
from uqbands.storage.guard import Guard

from .replaceable import table_guard

MAX_WORKBOOK_ROWS = 1_048_575
Labels = Sequence[Names | None]  # by column, the text of its codes, if it has any


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _rows(block: Array, labels: Labels) -> list[list[Any]]:
    rows = block.tolist()
    for place, texts in enumerate(labels):
        is_whole = (block[:, place] == block[:, place].round()).all() and np.abs(block[:, place]).max(initial=0) < 1e15
        for row in rows if is_whole else ():  # a simulator may not take 8.0 for 8
            row[place] = texts[round(row[place])] if texts else round(row[place])
    return rows


def _csv(rows: Iterable[Sequence[Any]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _write_text(stream: IO[bytes], names: Sequence[str], blocks: Iterable[Array], labels: Labels) -> None:
    header = _csv([names])  # it waits for the first block, so that an error leaves no lone header
    template = ",".join(["%r"] * len(names)) + "\n"  # quicker, where there are only numbers
    for block in blocks:
        text = _csv(_rows(block, labels)) if labels else template * len(block) % tuple(np.ravel(block).tolist())
        stream.write((header + text).encode())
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
    sheet.append(list(map(cell, names)))
    for row in (row for block in kept for row in _rows(block, labels)):
        sheet.append(list(map(cell, row)))
    book.save(stream)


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

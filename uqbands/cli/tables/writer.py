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

from .spare import table_guard

MOST_WORKBOOK_ROWS = 1_048_575


def check_format(path: Path | None) -> None:
    if path is not None and path.suffix.lower() in (".xls", ".xlsm", ".ods"):
        raise ValueError(f"cannot write {path}: name a .csv or an .xlsx file")


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _rows(block: Array, labels: Sequence[Names | None]) -> list[list[Any]]:
    rows = block.tolist()
    for place, own in enumerate(labels):
        is_whole = (block[:, place] == block[:, place].round()).all() and np.abs(block[:, place]).max(initial=0) < 1e15
        for row in rows if is_whole else ():  # a simulator may not take 8.0 for 8
            row[place] = own[round(row[place])] if own else round(row[place])
    return rows


def _write_text(
    stream: IO[bytes], names: Sequence[str], blocks: Iterable[Array], labels: Sequence[Names | None]
) -> None:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(map(_as_text, names))  # it waits for the first block, so that an error leaves no lone header
    for block in blocks:
        if labels:
            writer.writerows(map(_as_text, row) for row in _rows(block, labels))
        else:
            text.write((",".join(["%r"] * len(names)) + "\n") * len(block) % tuple(np.ravel(block).tolist()))
        stream.write(text.getvalue().encode())
        text.seek(0)
        text.truncate()
    stream.flush()


def _write_workbook(
    stream: IO[bytes], names: Sequence[str], blocks: Iterable[Array], labels: Sequence[Names | None]
) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def cell(value: Any) -> Any:
        if not isinstance(value, str) and isfinite(value):
            return value
        text = WriteOnlyCell(sheet, str(value))
        text.data_type = "s"
        return text

    kept, count = [], 0
    for block in blocks:
        kept.append(block)
        if (count := count + len(block)) > MOST_WORKBOOK_ROWS:
            raise ValueError(f"a workbook holds {MOST_WORKBOOK_ROWS:,} rows at most: write a .csv file")
    sheet = (book := Workbook(write_only=True)).create_sheet()
    sheet.append(list(map(cell, names)))
    for row in (row for block in kept for row in _rows(block, labels)):
        sheet.append(list(map(cell, row)))
    book.save(stream)


def write_table(
    path: Path | None,
    names: Sequence[str],
    blocks: Iterable[Array],
    labels: Sequence[Names | None] = (),
    guard: Guard | None = None,
) -> None:
    """Write blocks of rows, to standard output if there is no path. `labels` are the text of inputs' codes."""
    suffix = "" if path is None else path.suffix.lower()
    guard = guard or table_guard(names)
    if path is not None:
        guard.check(path)
    with ExitStack() as files:
        stream: Any = sys.stdout.buffer if path is None else files.enter_context(guard.writing(path))
        stream = files.enter_context(gzip.GzipFile("", "wb", 4, stream)) if suffix == ".gz" else stream
        (_write_workbook if suffix == ".xlsx" else _write_text)(stream, names, blocks, labels)

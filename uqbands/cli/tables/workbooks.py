"""A workbook's sheet as a stream of numbered rows of cells."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import time, timedelta
from itertools import islice
from pathlib import Path
from typing import IO, Any

import openpyxl

from uqbands.data.table import listed

from .numbers import is_number
from .rows import COMMENTS, Row

_HIDDEN = re.compile(rb'<(\w+:)?row [^>]*hidden="(1|true)"')
_NO_VALUE = re.compile(rb"<(\w+:)?f[ >/][^<]*(</(\w+:)?f>)?(<(\w+:)?v ?/>|<(\w+:)?v></(\w+:)?v>)?</(\w+:)?c>")


@contextmanager
def _undamaged() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # damage can surface as almost any kind
        raise ValueError("it is not an Excel workbook, or is cut short or damaged") from error


def _text(value: Any) -> str:
    """A duration is read in seconds. Excel gives one under a day as a time."""
    if isinstance(value, time):
        value = timedelta(hours=value.hour, minutes=value.minute, seconds=value.second, microseconds=value.microsecond)
    if isinstance(value, timedelta):
        warnings.warn("durations are read in seconds", stacklevel=1)
        return str(value.total_seconds())
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)


def _rows(page: Any) -> Iterator[Row]:
    page.reset_dimensions()  # some writers state a wrong size
    with _undamaged():
        for line, values in enumerate(page.values, 1):
            if "".join(cells := list(map(_text, values))).strip():
                yield Row(line, cells, cells[0].startswith(COMMENTS) and not any(cells[1:]))


def _hidden_lines(stream: IO[bytes], sheet: str) -> list[int]:
    """Also refuse formulas with no value. Only a whole workbook shows either, so load one if the XML suggests any."""
    with _undamaged(), zipfile.ZipFile(stream) as archive:
        parts = (archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/"))
        if not any(_HIDDEN.search(part) or _NO_VALUE.search(part) for part in parts):
            return []
        formulas, values = (openpyxl.load_workbook(stream, data_only=cached)[sheet] for cached in (False, True))
    cells = (cell for row in formulas.rows for cell in row if cell.data_type == "f")
    if empty := [
        own.coordinate
        for own in cells
        if values[own.coordinate].value is None and values[own.coordinate].data_type == "n"
    ]:
        raise ValueError(
            f"the formulas in {listed(empty, 5)} have no saved value: open the workbook in a spreadsheet, and save it"
        )
    return [line for line, row in formulas.row_dimensions.items() if row.hidden]


def filled_sheets(path: Path) -> int:
    with _undamaged(), path.open("rb") as stream:
        return sum(any(_rows(page)) for page in openpyxl.load_workbook(stream, read_only=True).worksheets)


def workbook_rows(stream: IO[bytes], sheet: str | None, hidden_rows: str | None) -> Iterator[Row]:
    with _undamaged():
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        names = [page.title for page in book.worksheets]
    if sheet is None:
        counts = [sum(any(map(is_number, row.cells)) for row in islice(_rows(book[name]), 50)) for name in names]
        if len(tables := [name for name, count in zip(names, counts, strict=True) if count > 2]) > 1:
            raise ValueError(f"several sheets hold numbers ({', '.join(tables)}): choose one with --sheet")
        sheet = (tables or names)[0]
    if sheet not in names:
        raise ValueError(f"it has no sheet {sheet!r}; it has {', '.join(names)}")
    hidden = set(_hidden_lines(stream, sheet))
    if hidden and hidden_rows is None and (lines := [row.line for row in _rows(book[sheet]) if row.line in hidden]):
        raise ValueError(
            f"its row(s) {listed(lines)} are hidden, perhaps by a filter: give --hidden-rows read to use them, or "
            "--hidden-rows skip to leave them out"
        )
    return (row for row in _rows(book[sheet]) if hidden_rows != "skip" or row.line not in hidden)

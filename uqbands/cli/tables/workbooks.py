"""A workbook's sheet as numbered rows of cells."""

import warnings
from collections.abc import Iterator
from datetime import time, timedelta
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from uqbands.data.table import listed

from .numbers import is_number
from .rows import COMMENTS, Row


def _sheets(path: Path, saved_values: bool = False) -> dict[str, Any]:
    """Load them whole, since openpyxl's streaming mode does not tell which rows are hidden."""
    import openpyxl

    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):  # of styles that openpyxl cannot keep
        try:
            return {page.title: page for page in openpyxl.load_workbook(stream, data_only=saved_values).worksheets}
        except MemoryError:
            raise
        except Exception as error:  # damage can surface as almost any kind
            raise ValueError("it is not an Excel workbook, or is cut short or damaged") from error


def _filled_cells(page: Any) -> Iterator[Any]:
    # `page.rows` would create every empty cell up to the farthest that has a style, which may be millions.
    return (cell for _, cell in sorted(page._cells.items()) if cell.value is not None)


def _text(value: Any) -> str:
    """Read a duration in seconds. Excel gives one that is under a day as a time."""
    if isinstance(value, time):
        value = timedelta(hours=value.hour, minutes=value.minute, seconds=value.second, microseconds=value.microsecond)
    if isinstance(value, timedelta):
        warnings.warn("durations are read in seconds", stacklevel=1)
        return str(value.total_seconds())
    return str(int(value) if isinstance(value, bool) else value)


def _rows(page: Any) -> Iterator[Row]:
    for line, filled in groupby(_filled_cells(page), lambda cell: cell.row):
        texts = {cell.column: _text(cell.value) for cell in filled}
        if "".join(cells := [texts.get(column + 1, "") for column in range(max(texts))]).strip():
            yield Row(line, cells, cells[0].startswith(COMMENTS) and not any(cells[1:]))


def workbook_rows(path: Path, sheet: str | None, hidden_rows: str | None, only_sheet: bool) -> Iterator[Row]:
    """Return the rows of the named sheet, or else of the one with numbers. `only_sheet` refuses a second in use."""
    pages = _sheets(path)
    if only_sheet and sum(any(_rows(page)) for page in pages.values()) > 1:
        raise ValueError("several sheets are in use")
    formulas = {
        name: [cell.coordinate for cell in _filled_cells(page) if cell.data_type == "f"] for name, page in pages.items()
    }
    if any(formulas.values()):
        pages = _sheets(path, saved_values=True)
    if sheet is None:
        heads = {name: islice(_rows(page), 50) for name, page in pages.items()}
        tables = [name for name, rows in heads.items() if sum(any(map(is_number, row.cells)) for row in rows) > 2]
        if len(tables) > 1:
            raise ValueError(f"several sheets hold numbers ({', '.join(tables)}): choose one with --sheet")
        sheet = next(iter(tables or pages), "")
    if (page := pages.get(sheet)) is None:
        raise ValueError(f"it has no sheet {sheet!r}; it has {', '.join(pages)}")
    if unsaved := [place for place in formulas[sheet] if (page[place].value, page[place].data_type) == (None, "n")]:
        raise ValueError(
            f"the formulas in {listed(unsaved, 5)} have no saved value: open the workbook in a spreadsheet, and save it"
        )
    hidden = {line for line, row in page.row_dimensions.items() if row.hidden and hidden_rows != "read"}
    if hidden and hidden_rows is None and (lines := [row.line for row in _rows(page) if row.line in hidden]):
        raise ValueError(
            f"its row(s) {listed(lines)} are hidden, perhaps by a filter: give --hidden-rows read to use them, or "
            "--hidden-rows skip to leave them out"
        )
    return (row for row in _rows(page) if row.line not in hidden)

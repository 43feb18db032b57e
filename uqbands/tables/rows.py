"""A text file, or a workbook's sheet, as a stream of numbered rows of cells."""

import csv
import gzip
import io
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from datetime import time, timedelta
from itertools import chain, groupby, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import chardet

from uqbands.data.table import MISSING, listed
from uqbands.front_end import option

from .numbers import is_number

SAMPLE_ROWS = 200
MAX_LINE_LENGTH = 2**24
COMMENTS = ("#", "%", "!", "//")
MAX_CELLS_IN_MEMORY = 20_000_000  # of a table that is joined or transposed, and so not streamed
_SAMPLE_CHARACTERS = 2**18
_CELL_ERRORS = tuple(spelling for spelling in MISSING if spelling.startswith("#"))
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]  # a header is too short to tell more apart
_END = "\x1f"  # a blank line put after the last, which only a quote that is never closed takes in
_SEPARATORS = (";", "\t", ",", "|", " ")


class Row(NamedTuple):
    line: int
    cells: list[str]
    comment: bool = False
    text: str = ""  # as it was typed, without a comment's mark


def text_rows(path: Path, files: ExitStack) -> tuple[Iterator[Row], str]:
    """Return the rows that are not empty, and the separator. The path `-` is standard input."""
    opener = gzip.open if path.suffix == ".gz" else open
    raw = sys.stdin.buffer if str(path) == "-" else files.enter_context(opener(path, "rb"))
    stream = io.BufferedReader(raw, 2**17)  # type: ignore[type-var]
    start = stream.peek().rsplit(b"\n", 1)[0]  # whole lines, so that no character is cut
    if (encoding := chardet.detect(start, include_encodings=_ENCODINGS, no_match_encoding="utf-8")["encoding"]) is None:
        raise ValueError("it is not a text table in UTF-8, UTF-16 or Latin-1")
    text = io.TextIOWrapper(stream, encoding, errors="replace")
    lines = _lines(text if str(path) == "-" else files.enter_context(text))
    head = list(islice(lines, 5 * SAMPLE_ROWS))
    sample = head[: max(_SAMPLE_CHARACTERS // max(map(len, head), default=1), 6)]
    separator = max(_SEPARATORS, key=lambda candidate: _merit(sample, candidate))
    return _split(chain(head, lines, [_END]), separator), separator


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), 1):
        if len(line) == MAX_LINE_LENGTH:
            raise ValueError(f"line {number} is longer than {MAX_LINE_LENGTH:,} characters")
        yield line.lstrip("\ufeff").rstrip("\x1a")  # a byte-order mark where files were joined, and DOS's end mark


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    numbered, dialect = enumerate(lines, 1), csv.reader((), delimiter=separator, skipinitialspace=True).dialect
    following = (line for _, line in numbered)  # a quoted cell may run over several lines
    for number, text in numbered:
        line = text.replace("\t", " ").strip() + "\n" if separator == " " else text
        # A failed spreadsheet cell, such as #N/A, opens a run and not a comment.
        if is_comment := line.lstrip().startswith(COMMENTS) and not line.startswith(_CELL_ERRORS):
            line, text = line.strip(), text.strip().lstrip("".join(COMMENTS))
            if not line[1:2] == separator != " ":  # otherwise the mark names the first column, as in "#,load,sag"
                line = line.lstrip("".join(COMMENTS)).strip()
        if separator != " " and '"' not in line:
            cells = line.rstrip("\n").split(separator)  # the usual case, and the quickest
        else:
            cells = next(csv.reader(chain([line], () if is_comment else following), dialect))
        if is_comment or "".join(cells).strip():
            if not is_comment and cells[-1].endswith(_END):
                raise ValueError(f"line {number} opens a quote that is never closed")
            yield Row(number, cells, is_comment, text)


def _merit(lines: list[str], separator: str) -> tuple[int, bool, int]:
    """Prefer the separator that leaves the most digits in cells that are numbers, then a header as wide as the rows."""
    try:
        rows = [row.cells for row in islice(_split(lines, separator), SAMPLE_ROWS) if not row.comment]
    except csv.Error:
        rows = []
    numbers = [[cell for cell in cells if is_number(cell.strip())] for cells in rows]
    if not (widths := Counter(len(cells) for cells, found in zip(rows, numbers, strict=True) if found)):
        return 0, False, 0
    width, digits = widths.most_common(1)[0][0], sum(map(str.isdigit, "".join(chain(*numbers[len(rows) // 2 :]))))
    return digits, any(len(cells) == width and not found for cells, found in zip(rows, numbers, strict=True)), width


def transposed(rows: Iterator[Row]) -> Iterator[Row]:
    """Read each column as a row. Comments and titles are left behind."""
    kept, cells = list[Row](), 0
    for row in rows:
        if not row.comment and (kept or "".join(row.cells[1:]).strip()):
            kept.append(row)
            if (cells := cells + len(row.cells)) > MAX_CELLS_IN_MEMORY:
                raise ValueError(f"it has over {MAX_CELLS_IN_MEMORY:,} cells, too many to transpose")
    width = max((len(row.cells) for row in kept), default=0)
    for row in kept:
        if row.text and len(row.cells) < width:  # only a workbook leaves out a row's last cells
            raise ValueError(f"its row {row.line} has {len(row.cells)} cell(s), but others have {width}")
    for number, column in enumerate(zip_longest(*(row.cells for row in kept), fillvalue=""), 1):
        if "".join(column).strip():
            yield Row(number, list(column))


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


def _cell_text(value: Any) -> str:
    """Read a duration in seconds. Excel gives one that is under a day as a time."""
    if isinstance(value, time):
        value = timedelta(hours=value.hour, minutes=value.minute, seconds=value.second, microseconds=value.microsecond)
    if isinstance(value, timedelta):
        warnings.warn("durations are read in seconds", stacklevel=1)
        return str(value.total_seconds())
    return str(int(value) if isinstance(value, bool) else value)


def _sheet_rows(page: Any) -> Iterator[Row]:
    for line, filled in groupby(_filled_cells(page), lambda cell: cell.row):
        texts = {cell.column: _cell_text(cell.value) for cell in filled}
        if "".join(cells := [texts.get(column + 1, "") for column in range(max(texts))]).strip():
            yield Row(line, cells, cells[0].startswith(COMMENTS) and not any(cells[1:]))


def workbook_rows(path: Path, sheet: str | None, hidden_rows: str | None, only_sheet: bool) -> Iterator[Row]:
    """Return the rows of the named sheet, or else of the one with numbers. `only_sheet` refuses a second in use."""
    pages = _sheets(path)
    if only_sheet and sum(any(_sheet_rows(page)) for page in pages.values()) > 1:
        raise ValueError("several sheets are in use")
    formulas = {
        name: [cell.coordinate for cell in _filled_cells(page) if cell.data_type == "f"] for name, page in pages.items()
    }
    if any(formulas.values()):
        pages = _sheets(path, saved_values=True)
    if sheet is None:
        heads = {name: islice(_sheet_rows(page), 50) for name, page in pages.items()}
        tables = [name for name, rows in heads.items() if sum(any(map(is_number, row.cells)) for row in rows) > 2]
        if len(tables) > 1:
            raise ValueError(f"several sheets hold numbers ({', '.join(tables)}): choose one with {option('sheet =')}")
        sheet = next(iter(tables or pages), "")
    if (page := pages.get(sheet)) is None:
        raise ValueError(f"it has no sheet {sheet!r}; it has {', '.join(pages)}")
    if unsaved := [place for place in formulas[sheet] if (page[place].value, page[place].data_type) == (None, "n")]:
        raise ValueError(
            f"the formulas in {listed(unsaved, 5)} have no saved value: open the workbook in a spreadsheet, and save it"
        )
    hidden = {line for line, row in page.row_dimensions.items() if row.hidden and hidden_rows != "read"}
    if hidden and hidden_rows is None and (lines := [row.line for row in _sheet_rows(page) if row.line in hidden]):
        read, skip = (option('hidden_rows = "{}"', choice) for choice in ("read", "skip"))
        raise ValueError(
            f"its row(s) {listed(lines)} are hidden, perhaps by a filter: give {read} to use them, or {skip} to leave "
            "them out"
        )
    return (row for row in _sheet_rows(page) if row.line not in hidden)

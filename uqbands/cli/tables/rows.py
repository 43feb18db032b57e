"""A text file or a workbook as a stream of numbered rows of cells."""

import csv
import gzip
import io
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from .numbers import is_number

SAMPLE_ROWS = 200
LONGEST_LINE = 2**20
COMMENTS = ("#", "%", "!", "//")
_CELL_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of trust: a header is too short for statistics
_SEPARATORS = (";", "\t", ",", "|", " ")


class Row(NamedTuple):
    line: int
    cells: list[str]
    comment: bool = False


def open_rows(path: Path, sheet: str | None, files: ExitStack) -> tuple[Iterator[Row], str]:
    """Return the rows that are not empty, and the separator. The path `-` is standard input."""
    if path.suffix.lower() in (".xls", ".ods"):
        raise ValueError("this spreadsheet format is not supported: save it as .xlsx or .csv")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _workbook_rows(path, sheet, files), ""
    if sheet is not None:
        raise ValueError("--sheet applies to .xlsx files only")
    opener = gzip.open if path.suffix == ".gz" else open
    raw = sys.stdin.buffer if str(path) == "-" else files.enter_context(opener(path, "rb"))
    stream = io.BufferedReader(raw, 2**16)  # type: ignore[type-var]
    readings = charset_normalizer.from_bytes(stream.peek(), cp_isolation=_ENCODINGS, threshold=1)
    guess = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    if guess is None or "\0" in str(guess):
        raise ValueError("it is not a text table in UTF-8, UTF-16 or Latin-1")
    lines = _lines(io.TextIOWrapper(stream, guess.encoding, errors="replace"))
    head = list(islice(lines, 5 * SAMPLE_ROWS))
    separator = max(_SEPARATORS, key=lambda candidate: _fitness(head, candidate))
    return _split(chain(head, lines), separator), separator


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
        if len(line) == LONGEST_LINE:
            raise ValueError(f"line {number} is longer than {LONGEST_LINE:,} characters")
        yield line.lstrip("\ufeff").rstrip("\x1a")


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    comments: list[Row] = []

    def uncommented() -> Iterator[str]:
        for number, line in enumerate(lines, 1):
            if separator == " ":
                line = line.replace("\t", " ").strip() + "\n"
            # A failed spreadsheet cell, such as #N/A, opens a run and not a comment.
            if line.lstrip().startswith(COMMENTS) and not line.startswith(_CELL_ERRORS):
                text = line.strip()
                text = text if text[1:2] == separator != " " else text.lstrip("".join(COMMENTS)).strip()
                comments.append(Row(number, next(csv.reader([text], delimiter=separator, skipinitialspace=True)), True))
                line = "\n"
            yield line

    reader = csv.reader(uncommented(), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if comments:
            yield from comments
            comments.clear()
        if "".join(cells).strip():
            yield Row(reader.line_num, cells)


def _fitness(lines: list[str], separator: str) -> tuple[float, bool, int]:
    """Prefer the separator that leaves the most digits in whole numbers, then a header as wide as the rows."""
    try:
        rows = [
            [cell.strip() for cell in row.cells]
            for row in islice(_split(lines, separator), SAMPLE_ROWS)
            if not row.comment
        ]
    except csv.Error:
        return 0.0, False, 0
    counts = [sum(map(is_number, cells)) for cells in rows]
    widths = Counter(len(cells) for cells, count in zip(rows, counts, strict=True) if count)
    if not widths:
        return 0.0, False, 0
    width = widths.most_common(1)[0][0]
    digits = sum(sum(map(str.isdigit, cell)) for cells in rows[len(rows) // 2 :] for cell in cells if is_number(cell))
    headed = any(len(cells) == width and not count for cells, count in zip(rows, counts, strict=True))
    return digits, headed, width


def _workbook_rows(path: Path, sheet: str | None, files: ExitStack) -> Iterator[Row]:
    import openpyxl

    stream = files.enter_context(path.open("rb"))
    try:
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    except Exception as error:  # damage can surface as almost any kind
        raise ValueError("it is not an Excel workbook, or is damaged") from error

    def rows(name: str) -> Iterator[Row]:
        book[name].reset_dimensions()  # some writers state a wrong size
        for line, values in enumerate(book[name].values, 1):
            cells = ["" if value is None else str(int(value) if isinstance(value, bool) else value) for value in values]
            if "".join(cells).strip():
                yield Row(line, cells, cells[0].startswith(COMMENTS) and not any(cells[1:]))

    names = [page.title for page in book.worksheets]
    if sheet is None:
        tables = [name for name in names if sum(any(map(is_number, row.cells)) for row in islice(rows(name), 50)) > 2]
        if len(tables) > 1:
            raise ValueError(f"several sheets hold numbers ({', '.join(tables)}): choose one with --sheet")
        sheet = (tables or names)[0]
    if sheet not in names:
        raise ValueError(f"it has no sheet {sheet!r}; it has {', '.join(names)}")
    return rows(sheet)

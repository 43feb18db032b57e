"""A table of runs or points in a file: where its header and its numbers are."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from ..options import check_choice
from ..table import Names, Table, listed
from .numbers import decimal_mark, is_missing, is_number, read_column
from .rows import SAMPLE_ROWS, Row, open_rows

CHUNK_CELLS = 200_000
_UNIT = re.compile(r"[\[(].*[\])]|-?")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|median|min|max|std|somme|moyenne)\W*", re.IGNORECASE)


@dataclass(frozen=True)
class TableFile:
    """`head` holds the first rows of data, from which columns are told apart, and `rest` streams the others."""

    label: str
    names: Names
    has_header: bool
    decimal: str
    head: list[Row]
    rest: Iterator[Row]

    def sample(self, column: int) -> list[str]:
        return [row.cells[column].strip() for row in self.head]

    def find(self, name: str) -> int | None:
        """Return the place of a column, whatever its letter case if that leaves no doubt."""
        name = clean_name(name)
        exact = [place for place, own in enumerate(self.names) if own == name]
        places = exact or [place for place, own in enumerate(self.names) if own.casefold() == name.casefold()]
        if len(places) > 1:
            raise ValueError(f"it has several columns named {name!r}")
        return places[0] if places else None

    def require(self, names: Sequence[str]) -> list[int]:
        places = [self.find(name) for name in names]
        if missing := [repr(name) for name, place in zip(names, places, strict=True) if place is None]:
            raise ValueError(
                f"it has no column {listed(missing)}; its columns are {listed(filter(None, self.names), 30)}"
            )
        return [place for place in places if place is not None]

    def chunks(self, columns: Sequence[int]) -> Iterator[Table]:
        """Stream these columns as numbers."""
        rows, names = chain(self.head, self.rest), tuple(self.names[column] for column in columns)
        labels = [column for column in range(len(self.names)) if column not in columns][:1]
        while chunk := list(islice(rows, max(CHUNK_CELLS // len(self.names), 1))):
            cells = list(zip(*(row.cells for row in chunk), strict=True))
            values = np.empty((len(chunk), len(columns)))
            for place, column in enumerate(columns):
                read = read_column(cells[column], self.decimal)
                if isinstance(read, int):
                    found = (
                        f"line {chunk[read].line}, column {self.names[column]!r}, holds {cells[column][read].strip()!r}"
                    )
                    raise ValueError(f"{found}, which is not a number with the decimal mark {self.decimal!r}")
                values[:, place] = read
            for row in chunk[-5:]:
                if labels and _SUMMARY.fullmatch(text := row.cells[labels[0]].strip()):
                    raise ValueError(f"line {row.line} ({text!r}) looks like a summary, not a run: remove it")
            yield Table(values, names, "the table", np.array([row.line for row in chunk]))

    def read(self, columns: Sequence[int], most_rows: int) -> Table:
        parts, count = [], 0
        for part in self.chunks(columns):
            parts.append(part)
            if (count := count + len(part)) > most_rows:
                raise ValueError(f"it has more than {most_rows:,} rows, the most that uqbands takes")
        lines = np.concatenate([part.row_numbers() for part in parts])
        return Table(np.vstack([part.values for part in parts]), parts[0].names, "the table", lines)


def clean_name(cell: str) -> str:
    printable = "".join(letter for letter in " ".join(cell.split()) if letter.isprintable())
    name = unicodedata.normalize("NFC", printable)
    return name[1:] if re.match(r"'[=+@-]", name) else name


def as_text_cell(name: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


@contextmanager
def open_table(path: Path, decimal: str | None = None, sheet: str | None = None) -> Iterator[TableFile]:
    """Errors raised while it is open are prefixed with the file's name."""
    check_choice("--decimal", decimal, (None, ".", ","))
    label = "standard input" if str(path) == "-" else str(path)
    try:
        with ExitStack() as files:
            rows, separator = open_rows(path, sheet, files)
            yield _locate(label, rows, separator, decimal)
    except (ValueError, csv.Error, EOFError) as error:
        raise ValueError(f"{label}: {error}") from error


def _locate(label: str, rows: Iterator[Row], separator: str, decimal: str | None) -> TableFile:
    head, seen = [], 0
    for row in rows:
        head.append(row._replace(cells=[cell.strip() for cell in row.cells]))
        if (seen := seen + (not row.comment)) >= 5 * SAMPLE_ROWS:
            break
    numeric = [row for row in head if not row.comment and any(map(is_number, row.cells))]
    if not numeric:
        raise ValueError("it holds no row of numbers")
    width = Counter(len(row.cells) for row in reversed(numeric)).most_common(1)[0][0]
    typical = [row.cells for row in numeric if len(row.cells) == width][-SAMPLE_ROWS:]
    header, start = _find_header(head, typical, separator)

    def data(source: Iterator[Row] | list[Row]) -> Iterator[Row]:
        for row in source:
            if row.comment or (
                header and row.cells[-1].strip() == header[-1] and [c.strip() for c in row.cells] == header
            ):
                continue  # the header comes again where files were joined
            if len(row.cells) != width:
                # A workbook leaves out the empty cells that end a row.
                if "".join(row.cells[width:]).strip() or (
                    separator and len(row.cells) < _filled(header or typical[-1])
                ):
                    found = f"{len(row.cells)} cell(s) ({' '.join(row.cells)[:40]!r})"
                    raise ValueError(f"line {row.line} has {found}, but the other rows have {width}")
                row = row._replace(cells=(row.cells + [""] * width)[:width])
            yield row

    width = max(width, _filled(header or []))
    first = list(data(head[start:]))
    cells = ((row.line, cell) for row in first for cell in row.cells if "," in cell or "." in cell)
    decimal = decimal or decimal_mark(islice(cells, 20_000), separator)
    positional = header is None or _counts_from_zero(header)
    names = (
        [f"column{place + 1}" for place in range(width)]
        if positional
        else [*map(clean_name, header or []), *[""] * width]
    )
    return TableFile(label, tuple(names[:width]), not positional, decimal, first, data(rows))


def _filled(cells: list[str]) -> int:
    """Count the cells up to the last that is not empty."""
    return max((place + 1 for place, cell in enumerate(cells) if cell), default=0)


def _counts_from_zero(cells: list[str]) -> bool:
    """Tell whether this is the header that pandas writes for unnamed columns."""
    numbers = cells[1:] if cells[0] == "" else cells
    return len(numbers) > 1 and numbers == [str(place) for place in range(len(numbers))]


def _find_header(head: list[Row], typical: list[list[str]], separator: str) -> tuple[list[str] | None, int]:
    """Return the header's cells if there is one, and the place in `head` where the data start."""
    columns = [
        place for place, cells in enumerate(zip(*typical, strict=True)) if 2 * sum(map(is_number, cells)) >= len(cells)
    ]
    width = max(map(_filled, typical))

    def is_text(row: Row) -> bool:
        return any(
            not (is_number(cell) or is_missing(cell)) for cell in (row.cells[c] for c in columns if c < len(row.cells))
        )

    def is_run(row: Row) -> bool:
        count = sum(is_number(row.cells[column]) for column in columns if column < len(row.cells))
        return not row.comment and not is_text(row) and 2 * count > len(columns)

    start = next((place for place, row in enumerate(head) if is_run(row)), len(head) - 1)
    if _counts_from_zero(head[start].cells) and not all(cells[-1].isdigit() for cells in typical):
        return head[start].cells, start + 1
    above = [(place, row) for place, row in enumerate(head[:start]) if row.comment or is_text(row)]
    wide = [(place, row) for place, row in above if _names_all(row.cells, columns, width, separator)]
    wide = [(place, row) for place, row in wide if not any(map(is_number, row.cells))] or wide  # not a run with a typo
    plain = [(place, row) for place, row in wide if not row.comment]
    if len(plain) > 1 and not all(_UNIT.fullmatch(cell) for cell in plain[-1][1].cells):
        lines = " and ".join(str(row.line) for _, row in plain[-2:])
        raise ValueError(f"lines {lines} could both be the header: put # before the one that is a title or units")
    if wide:
        place, row = plain[-2] if len(plain) > 1 else (plain or wide)[-1]
        units = place + 1 < start and not head[place + 1].comment and all(map(_UNIT.fullmatch, head[place + 1].cells))
        return row.cells, place + 1 + units
    last = next((row for _, row in reversed(above) if not row.comment), None)
    if last is not None and sum(map(bool, last.cells)) > 1:
        raise ValueError(
            f"line {last.line} has {_filled(last.cells)} cell(s) of text, but the rows under it have {width}. "
            "If it is the header, give each column one name and quote any that holds the separator; "
            "if it is a title, put # before it"
        )
    # Runs that failed may come before the first whole one.
    after_text = above[-1][0] + 1 if above else 0
    return None, next((place for place in range(after_text, start) if len(head[place].cells) >= width), start)


def _names_all(cells: list[str], columns: list[int], width: int, separator: str) -> bool:
    """Tell whether these cells could name the numeric columns. The first may be an index with no name."""
    named = all(column < len(cells) and cells[column] for column in columns[1:] or columns)
    return named and (_filled(cells) == width or (separator != " " and _filled(cells) > width and len(columns) > 1))

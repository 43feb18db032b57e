"""A table of runs or points in a file: its names, and its numbers as a stream."""

import csv
import gzip
import re
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np

from uqbands.data.options import check_choice
from uqbands.data.table import Names, Table, listed
from uqbands.data.words import Words

from .header import HeaderSearch, counts_from_zero, filled
from .numbers import decimal_mark, is_missing, is_number, read_column
from .rows import SAMPLE_ROWS, Row, text_rows

CHUNK_CELLS = 200_000
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|median|min|max|std|somme|moyenne)\W*", re.IGNORECASE)


@dataclass(frozen=True)
class TableFile:
    """`head` holds the first rows of data, from which columns are told apart, and `rest` streams the others."""

    label: str
    names: Names
    units: Names
    has_header: bool
    decimal: str
    head: list[Row]
    rest: Iterator[Row]

    def sample(self, column: int) -> list[str]:
        return [row.cells[column].strip() for row in self.head]

    def holds_text(self, column: int) -> bool:
        return not all(is_number(cell) or is_missing(cell) for cell in self.sample(column))

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, name in enumerate(self.names):
            places[name.casefold()].append(place)
        return places

    def find(self, name: str) -> int | None:
        """Return the place of a column, whatever its letter case if that leaves no doubt."""
        alike = self._places.get((name := clean_name(name)).casefold(), [])
        places = [place for place in alike if self.names[place] == name] or alike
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

    def chunks(self, columns: Sequence[int], group: int | None = None, text: Collection[int] = ()) -> Iterator[Table]:
        """Stream these columns as numbers, with the text of the column `group` as each row's group.

        The columns in `text` may hold categories.
        """
        rows, names = chain(self.head, self.rest), tuple(self.names[column] for column in columns)
        labels = sorted(set(range(len(self.names))) - set(columns))[:1]
        while chunk := list(islice(rows, max(CHUNK_CELLS // len(self.names), 1))):
            cells = list(zip(*(row.cells for row in chunk), strict=True))
            values, words = np.empty((len(chunk), len(columns))), {}
            for place, column in enumerate(columns):
                read = read_column(cells[column], self.decimal)
                if column in text:
                    words[place] = Words.of(map(cache(clean_name), cells[column]))
                    read = words[place].numbers()
                if isinstance(read, int):
                    raise ValueError(
                        f"line {chunk[read].line}, column {self.names[column]!r}, holds "
                        f"{cells[column][read].strip()!r}, which is not a number with the decimal mark {self.decimal!r}"
                    )
                values[:, place] = read
            for row in chunk[-5:]:
                if labels and _SUMMARY.fullmatch(word := row.cells[labels[0]].strip()):
                    raise ValueError(f"line {row.line} ({word!r}) looks like a summary, not a run: remove it")
            groups = None if group is None else np.array([cell.strip() for cell in cells[group]])
            yield Table(values, names, "the table", np.array([row.line for row in chunk]), groups=groups, words=words)

    def read(
        self, columns: Sequence[int], most_rows: int, group: int | None = None, text: Collection[int] = ()
    ) -> Table:
        parts, count = [], 0
        for part in self.chunks(columns, group, text):
            parts.append(part)
            if (count := count + len(part)) > most_rows:
                raise ValueError(f"it has more than {most_rows:,} rows, the most that uqbands takes")
        lines = np.concatenate([part.row_numbers() for part in parts])
        groups = None if group is None else np.concatenate([part.groups for part in parts])
        words = {place: Words.of(chain(*(part.words[place].cells() for part in parts))) for place in parts[0].words}
        units = tuple(self.units[column] for column in columns)
        return replace(
            parts[0],
            units=units,
            values=np.vstack([part.values for part in parts]),
            lines=lines,
            groups=groups,
            words=words,
        )


def clean_name(cell: str) -> str:
    printable = "".join(letter for letter in " ".join(cell.split()) if letter.isprintable())
    name = unicodedata.normalize("NFC", printable)
    return name[1:] if re.match(r"'[=+@-]", name) else name


def _open_rows(path: Path, sheet: str | None, hidden_rows: str | None, files: ExitStack) -> tuple[Iterator[Row], str]:
    """Also return the separator, which a workbook lacks."""
    if path.suffix.lower() in (".xls", ".ods"):
        raise ValueError("this spreadsheet format is not supported: save it as .xlsx or .csv")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        from .workbooks import workbook_rows

        return workbook_rows(files.enter_context(path.open("rb")), sheet, hidden_rows), ""
    if sheet is not None or hidden_rows is not None:
        raise ValueError(f"{'--hidden-rows' if sheet is None else '--sheet'} applies to .xlsx files only")
    return text_rows(path, files)


@contextmanager
def open_table(
    path: Path,
    decimal: str | None = None,
    sheet: str | None = None,
    header: int | None = None,
    hidden_rows: str | None = None,
) -> Iterator[TableFile]:
    """Errors raised while it is open are prefixed with the file's name."""
    check_choice("--decimal", decimal, (None, ".", ","))
    check_choice("--hidden-rows", hidden_rows, (None, "read", "skip"))
    label = "standard input" if str(path) == "-" else str(path)
    try:
        with ExitStack() as files:
            rows, separator = _open_rows(path, sheet, hidden_rows, files)
            yield _locate(label, rows, separator, decimal, header)
    except (ValueError, csv.Error, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{label}: {error}") from error


def _locate(label: str, rows: Iterator[Row], separator: str, decimal: str | None, line: int | None) -> TableFile:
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
    search = HeaderSearch(head, typical, separator)
    header, start, units = search.find() if line is None else search.at_line(line)
    width = max(width, filled(header or []))
    # A workbook leaves out the empty cells that end a row; in text, a short row was cut off.
    least = filled(header or typical[-1]) if separator else 0
    if not (first := list(_data_rows(head[start:], header, least, width))):
        raise ValueError("it holds no row of numbers under its header")

    cells = ((row.line, cell) for row in first for cell in row.cells if "," in cell or "." in cell)
    decimal = decimal or decimal_mark(islice(cells, 20_000), separator)
    given = [] if header is None or counts_from_zero(header) else list(map(clean_name, header))
    names = (given + [""] * width)[:width] if given else [f"column{place + 1}" for place in range(width)]
    known = tuple([*map(clean_name, units or ()), *[""] * width][:width])
    return TableFile(label, tuple(names), known, bool(given), decimal, first, _data_rows(rows, header, least, width))


def _data_rows(rows: Iterable[Row], header: list[str] | None, least: int, width: int) -> Iterator[Row]:
    """Yield rows of `width` cells, without comments, or the header that comes again where files were joined."""
    for row in rows:
        cells = row.cells
        if row.comment or (header and cells[-1].strip() == header[-1] and [cell.strip() for cell in cells] == header):
            continue
        if len(cells) == width:
            yield row
        elif len(cells) >= least and not "".join(cells[width:]).strip():
            yield row._replace(cells=(cells + [""] * width)[:width])
        else:
            found = f"{len(cells)} cell(s) ({' '.join(cells)[:40]!r})"
            raise ValueError(f"line {row.line} has {found}, but the other rows have {width}")

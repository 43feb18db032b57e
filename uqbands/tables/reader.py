"""A table of runs or points in a file: its names, and its numbers as a stream."""

import csv
import gzip
import re
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from uqbands.data.options import check_choice, check_count
from uqbands.data.table import Table, TextColumn, listed
from uqbands.data.toml_file import text_in
from uqbands.front_end import option

from .header import HeaderSearch, counts_from_zero, filled
from .numbers import decimal_mark, is_missing, is_number, read_column
from .rows import MAX_CELLS_IN_MEMORY, SAMPLE_ROWS, Row, text_rows, transposed, workbook_rows

CHUNK_CELLS = 200_000
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|median|min|max|std|somme|moyenne)\W*", re.IGNORECASE)


class TableFile:
    """`head` holds the first rows of data, from which columns are told apart, and `rest` streams the others."""

    # In two tables that were joined: where the second's columns start, and the column that paired their rows.
    first_result: int | None = None
    id_column: int | None = None

    def __init__(self, label: str, rows: Iterator[Row], separator: str, decimal: str | None, line: int | None) -> None:
        """Find the layout from the first rows. A workbook has no `separator`, and `line` is the header's, if known."""
        head, count = [], 0
        for row in rows:
            head.append(row._replace(cells=[cell.strip() for cell in row.cells]))
            if (count := count + (not row.comment)) >= 5 * SAMPLE_ROWS:
                break
        if not (numeric := [row.cells for row in head if not row.comment and any(map(is_number, row.cells))]):
            raise ValueError("it holds no row of numbers")
        width = Counter(map(len, reversed(numeric))).most_common(1)[0][0]
        typical = [cells for cells in numeric if len(cells) == width][-SAMPLE_ROWS:]
        header, start, units = HeaderSearch(head, typical, separator).find(line)
        width = max(width, filled(header))
        # A workbook leaves out the empty cells that end a row; in text, a short row was cut off.
        min_width = filled(header or typical[-1]) if separator else 0
        if separator:
            check = _comment_check(typical)
            head, rows = list(map(check, head)), map(check, rows)
        self.head = list(_data_rows(head[start:], header, min_width, width))
        self.rest = _data_rows(rows, header, min_width, width)
        if not self.head:
            raise ValueError("it holds no row of numbers under its header")

        marked = ((row.line, cell) for row in self.head for cell in row.cells if "," in cell or "." in cell)
        self.label, self.decimal = label, decimal or decimal_mark(islice(marked, 20_000), separator)
        self.has_header = bool(header) and (bool(line) or not counts_from_zero(header))
        names = header if self.has_header else [f"column{place + 1}" for place in range(width)]
        if header[:1] == [""]:  # over a saved index
            names = ["", *names[1:]]
        self.name_columns(_padded(names, width), _padded(units or [], width))

    def name_columns(self, names: Sequence[str], units: Sequence[str]) -> None:
        self.names, self.units = tuple(map(clean_name, names)), tuple(map(clean_name, units))
        self._places = defaultdict[str, list[int]](list)
        for place, name in enumerate(self.names):
            self._places[name.casefold()].append(place)

    def load(self) -> list[Row]:
        """Read all the rows into `head`, and return them."""
        self.head += islice(self.rest, MAX_CELLS_IN_MEMORY // len(self.names))
        if next(self.rest, None) is not None:
            raise ValueError(f"it has over {MAX_CELLS_IN_MEMORY:,} cells, too many to hold as text")
        return self.head

    def sample(self, column: int) -> list[str]:
        return [row.cells[column].strip() for row in self.head[: 5 * SAMPLE_ROWS]]

    def holds_text(self, column: int) -> bool:
        return not all(is_number(cell) or is_missing(cell) for cell in self.sample(column))

    def holds_labels(self, column: int) -> bool:
        """Tell whether a number would not give some cell back, as for 316L, 007 or 1.10."""
        return any(
            cell and not re.fullmatch(r"-?(0|[1-9]\d*)([.,](0|\d*[1-9]))?", cell) for cell in self.sample(column)
        )

    def holds_only_text(self, column: int) -> bool:
        return not any(map(is_number, self.sample(column))) and self.holds_text(column)

    def find(self, name: str) -> int | None:
        """Return the place of a column, whatever its letter case if that leaves no doubt."""
        in_any_case = self._places.get((name := clean_name(name)).casefold(), [])
        if len(places := [place for place in in_any_case if self.names[place] == name] or in_any_case) > 1:
            raise ValueError(f"it has several columns named {name!r}")
        return places[0] if places else None

    def require(self, names: Sequence[str]) -> list[int]:
        if missing := listed(repr(name) for name in names if self.find(name) is None):
            if {name.casefold() for name in names} <= {cell.casefold() for cell in self.sample(0)}:
                raise ValueError(
                    f"it has {missing} as a row: if each run is a column, give {option('transpose = true')}"
                )
            raise ValueError(f"it has no column {missing}; its columns are {listed(filter(None, self.names), 30)}")
        return [place for place in map(self.find, names) if place is not None]

    def chunks(self, columns: Sequence[int], text: Collection[int] = (), group: int | None = None) -> Iterator[Table]:
        """Stream these columns as numbers. Those at the places `text` among them may hold labels instead.

        The column `group` gives each row's group.
        """
        rows = chain(self.head, self.rest)
        names, units = (tuple(cells[column] for column in columns) for cells in (self.names, self.units))
        unread = sorted(set(range(len(self.names))) - set(columns))
        while chunk := list(islice(rows, max(CHUNK_CELLS // len(self.names), 1))):
            cells, lines = list(zip(*(row.cells for row in chunk), strict=True)), [row.line for row in chunk]
            texts = {place: TextColumn.of(map(cache(clean_name), cells[columns[place]])) for place in text}
            values = np.empty((len(chunk), len(columns)))
            for place, column in enumerate(columns):
                read = texts[place].numbers() if place in texts else read_column(cells[column], self.decimal)
                if isinstance(read, int):
                    raise ValueError(
                        f"line {lines[read]}, column {names[place]!r}, holds {cells[column][read].strip()!r}, which is "
                        f"not a number with the decimal mark {self.decimal!r}"
                    )
                values[:, place] = read
            for row in chunk[-5:]:
                if unread and _SUMMARY.fullmatch(word := row.cells[unread[0]].strip()):
                    raise ValueError(f"line {row.line} ({word!r}) looks like a summary, not a run: remove it")
            groups = None if group is None else np.strings.strip(cells[group])
            yield Table(values, names, "the table", np.array(lines), groups=groups, texts=texts, units=units)

    def read(
        self, columns: Sequence[int], max_rows: int, text: Collection[int] = (), group: int | None = None
    ) -> Table:
        parts, count = [], 0
        for part in self.chunks(columns, text, group):
            parts.append(part)
            if (count := count + len(part)) > max_rows:
                raise ValueError(f"it has more than {max_rows:,} rows, the most that uqbands takes")
        values, lines = np.vstack([part.values for part in parts]), np.hstack([part.row_numbers() for part in parts])
        texts = {place: TextColumn.of(chain(*(part.texts[place].cells() for part in parts))) for place in text}
        groups = None if group is None else np.hstack([part.groups for part in parts])
        return replace(parts[0], label=self.label, values=values, lines=lines, groups=groups, texts=texts)


def clean_name(cell: str) -> str:
    return unescaped(unicodedata.normalize("NFC", "".join(filter(str.isprintable, " ".join(cell.split())))))


def unescaped(text: str) -> str:
    """Drop the apostrophe that kept a spreadsheet from running it as a formula."""
    return text[1:] if re.match(r"'[=+@-]", text) else text


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


@contextmanager
def open_table(
    path: Path,
    decimal: str | None = None,
    sheet: str | None = None,
    header: int | None = None,
    hidden_rows: str | None = None,
    only_sheet: bool = False,
    transpose: bool = False,
) -> Iterator[TableFile]:
    """Errors raised while it is open are prefixed with the file's name."""
    check_choice(option("decimal"), decimal, (None, ".", ","))
    check_choice(option("hidden_rows"), hidden_rows, (None, "read", "skip"))
    label = "standard input" if str(path) == "-" else str(path)
    try:
        if path.suffix.lower() in (".xls", ".ods"):
            raise ValueError("this spreadsheet format is not supported: save it as .xlsx or .csv")
        if not is_workbook(path) and (sheet is not None or hidden_rows is not None):
            raise ValueError(f"{option('hidden_rows' if sheet is None else 'sheet =')} applies to .xlsx files only")
        with ExitStack() as files:
            if is_workbook(path):
                rows, separator = workbook_rows(path, sheet, hidden_rows, only_sheet), ""
            else:
                rows, separator = text_rows(path, files)
            yield TableFile(label, transposed(rows) if transpose else rows, separator, decimal, header)
    except (ValueError, csv.Error, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{label}{' (transposed, so its lines are columns)' * transpose}: {error}") from error


def _padded(cells: list[str], width: int) -> list[str]:
    return (cells + [""] * width)[:width]


def _comment_check(typical: list[list[str]]) -> Callable[[Row], Row]:
    """Where the first column holds categories, a comment that looks like a run may be one, of a category such as #4."""
    labels, numeric = {cells[0].strip() for cells in typical}, list(map(is_number, typical[-1][1:]))
    has_categories = len(labels) < len(typical) and not any(map(is_number, labels))

    def check(row: Row) -> Row:
        is_like_a_run = (
            has_categories and row.comment and [is_number(cell.strip()) for cell in row.cells[1:]] == numeric
        )
        if is_like_a_run and row.cells[0].strip() not in labels:
            raise ValueError(
                f"line {row.line} opens like a comment, but looks like a run. If it is one, put its category in "
                "quotes; if not, remove it"
            )
        return row

    return check


def _data_rows(rows: Iterable[Row], header: list[str], min_width: int, width: int) -> Iterator[Row]:
    """Yield rows of `width` cells, without comments, or the header that comes again where files were joined."""
    for row in rows:
        cells = row.cells
        if row.comment or (header and cells[-1].strip() == header[-1] and [cell.strip() for cell in cells] == header):
            continue
        if len(cells) != width and (len(cells) < min_width or "".join(cells[width:]).strip()):
            found = f"{len(cells)} cell(s) ({' '.join(cells)[:40]!r})"
            raise ValueError(f"line {row.line} has {found}, but the other rows have {width}")
        yield row if len(cells) == width else row._replace(cells=_padded(cells, width))


LAYOUT_KEYS = ("decimal", "sheet", "header", "hidden_rows", "transpose")


def layout_in(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of `open_table` that an entry of a TOML file gives."""
    check_choice("decimal", entry.get("decimal"), (None, ".", ","))
    check_choice("transpose", entry.get("transpose", False), (False, True))
    check_choice("hidden_rows", entry.get("hidden_rows"), (None, "read", "skip"))
    check_count("header", entry.get("header", 0), 0)
    text_in(entry, "sheet")
    return {key: entry[key] for key in LAYOUT_KEYS if key in entry}


def read_columns(path: Path, columns: Sequence[str | int], layout: Mapping[str, Any], max_rows: int) -> Table:
    """Read columns of numbers, each given by its name or by its place from 1."""
    with open_table(path, **layout) as table:
        if beyond := [column for column in columns if isinstance(column, int) and column > len(table.names)]:
            raise ValueError(f"it has no column {beyond[0]}, only {len(table.names)}")
        places = [column - 1 if isinstance(column, int) else table.require([column])[0] for column in columns]
        return table.read(places, max_rows)


def column_in(entry: Mapping[str, Any], key: str) -> str | int:
    if isinstance(entry[key], str):
        return text_in(entry, key)
    check_count(f"{key}, if it is no name,", entry[key])
    return int(entry[key])

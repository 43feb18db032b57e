"""A text file as a stream of numbered rows of cells."""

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

import chardet

from uqbands.data.words import MISSING

from .numbers import is_number

SAMPLE_ROWS = 200
LONGEST_LINE = 2**24
_SAMPLE_CHARACTERS = 2**18
COMMENTS = ("#", "%", "!", "//")
_CELL_ERRORS = tuple(spelling for spelling in MISSING if spelling.startswith("#"))
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]  # a header is too short to tell more apart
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
    lines = _lines(io.TextIOWrapper(stream, encoding, errors="replace"))
    head = list(islice(lines, 5 * SAMPLE_ROWS))
    few = head[: max(_SAMPLE_CHARACTERS // max(map(len, head), default=1), 6)]
    separator = max(_SEPARATORS, key=lambda candidate: _fitness(few, candidate))
    return _split(chain(head, lines), separator), separator


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
        if len(line) == LONGEST_LINE:
            raise ValueError(f"line {number} is longer than {LONGEST_LINE:,} characters")
        yield line.lstrip("\ufeff").rstrip("\x1a")


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    comments: list[Row] = []
    typed = ""

    def uncommented() -> Iterator[str]:
        nonlocal typed
        for number, line in enumerate(lines, 1):
            typed = line
            if separator == " ":
                line = line.replace("\t", " ").strip() + "\n"
            # A failed spreadsheet cell, such as #N/A, opens a run and not a comment.
            if line.lstrip().startswith(COMMENTS) and not line.startswith(_CELL_ERRORS):
                text = line.strip()
                text = text if text[1:2] == separator != " " else text.lstrip("".join(COMMENTS)).strip()
                comments.append(
                    Row(
                        number,
                        next(csv.reader([text], delimiter=separator, skipinitialspace=True)),
                        True,
                        typed.strip().lstrip("".join(COMMENTS)),
                    )
                )
                line = "\n"
            yield line

    reader = csv.reader(uncommented(), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if comments:
            yield from comments
            comments.clear()
        if "".join(cells).strip():
            yield Row(reader.line_num, cells, False, typed)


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

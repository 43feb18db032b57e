"""Telling a table's header from its titles, comments, units and first runs."""

import re
from typing import NamedTuple

from uqbands.front_end import option

from .numbers import is_missing, is_number
from .rows import Row

_UNIT = re.compile(r"[\[(].*[\])]|-?")
_PROSE = re.compile(r".*[:=.]|by|of|the|from|for|on|with|and|in|to|using", re.IGNORECASE)  # a word of a remark
_NAMES_FOLLOW = re.compile(r"(parameter|variable|column|field|name|label)s?:?", re.IGNORECASE)
_URANIE = re.compile(r"COLUMN_(NAMES|UNITS):(.*)")  # with bars between the values


class Header(NamedTuple):
    names: list[str]  # empty if the table has none
    start: int  # the place of the first run among the file's first rows
    units: list[str] | None = None


def filled(cells: list[str]) -> int:
    """Count the cells up to the last that is not empty."""
    return max((place + 1 for place, cell in enumerate(cells) if cell), default=0)


def counts_from_zero(cells: list[str]) -> bool:
    """Tell whether this is the header that pandas writes for unnamed columns."""
    numbers = cells[1:] if cells[:1] == [""] else cells
    return len(numbers) > 1 and numbers == [str(place) for place in range(len(numbers))]


def _is_units(row: Row) -> bool:
    return all(map(_UNIT.fullmatch, row.cells))


class HeaderSearch:
    """`head` holds the file's first rows, and `typical` the cells of some that are surely runs."""

    def __init__(self, head: list[Row], typical: list[list[str]], separator: str) -> None:
        self.head, self.typical, self.is_spaced = head, typical, separator == " "
        self.width, columns = max(map(filled, typical)), enumerate(zip(*typical, strict=True))
        self.numeric_columns = [place for place, cells in columns if 2 * sum(map(is_number, cells)) >= len(cells)]

    def find(self, line: int | None) -> Header:
        """Search for the header, unless the user gave its `line`. Line 0 means that there is none."""
        runs = (place for place, row in enumerate(self.head) if row.line > (line or 0) and self._is_run(row))
        start = next(runs, len(self.head) - 1)
        texts = {place: self._as_names(row) for place, row in enumerate(self.head[:start]) if self._has_text(row)}
        after_text = max(texts, default=-1) + 1
        if line:
            for place, row in enumerate(self.head):
                count = filled(self._as_names(row).cells) if row.line == line else 0
                if count == self.width or (count > self.width and not self.is_spaced):
                    header = self._at(place, start)
                    return header._replace(start=max(header.start, after_text))
            raise ValueError(
                f"line {line}, given as {option('header =')}, does not name each of the {self.width} columns"
            )
        if line is None and (found := self._search(texts, start)):
            return found
        failed_runs = (place for place in range(after_text, start) if len(self.head[place].cells) >= self.width)
        return Header([], next(failed_runs, start))

    def _search(self, texts: dict[int, Row], start: int) -> Header | None:
        """Choose among the rows of text, by their places, that come before the first run."""
        # 0,1,2 is a run if it stands under names, or among whole numbers.
        has_names = any(not row.comment and filled(row.cells) == self.width for row in texts.values())
        could_be_a_run = has_names or all(cells[-1].isdigit() for cells in self.typical)
        for place, row in enumerate(self.head[: start + 1]):
            if not row.comment and counts_from_zero(row.cells) and not (could_be_a_run and row.cells[0]):
                return Header(row.cells, place + 1)
        matches = (_URANIE.fullmatch(row.text.strip()) for row in texts.values() if row.comment)
        keywords = {match[1]: [cell.strip() for cell in match[2].split("|")] for match in matches if match}
        if len(keywords.get("NAMES", ())) == self.width:
            return Header(keywords["NAMES"], start, keywords.get("UNITS"))

        announced = [place for place, row in texts.items() if self._announces_names(self.head[place])]
        if announced and all(row.comment for row in texts.values()):
            return Header(texts[announced[-1]].cells, start)

        # Prefer words to a run with a typo, names to units, and a plain row to a comment.
        places = [place for place, row in texts.items() if self._could_be_header(row, self.head[place + 1 : start])]
        places = [place for place in places if not any(map(is_number, self.head[place].cells))] or places
        places = [place for place in places if texts[place].comment or not _is_units(self.head[place])] or places
        if len(plain := [place for place in places if not texts[place].comment]) > 1:
            lines = f"{texts[plain[-2]].line} and {texts[plain[-1]].line}"
            raise ValueError(f"lines {lines} could both be the header: give its line in {option('header =')}")
        if places:
            return self._at((plain or places)[-1], start)
        if (titles := [row for row in texts.values() if not row.comment]) and sum(map(bool, titles[-1].cells)) > 1:
            raise ValueError(
                f"line {titles[-1].line} has {filled(titles[-1].cells)} cell(s) of text, but the rows under it have "
                f"{self.width}. If it is the header, give each column one name and quote any that holds the "
                f"separator; if it is a title, give {option('header = {}', 0)}"
            )
        return None

    def _at(self, place: int, start: int) -> Header:
        """A header may have a row of units under it or, as EasyVVUQ's has, a second level of zeros."""
        names, below = self._as_names(self.head[place]).cells, self.head[min(place + 1, len(self.head) - 1)]
        if place + 1 < start and not below.comment and _is_units(below):
            return Header(names, place + 2, [cell.strip("[]()") if cell != "-" else "" for cell in below.cells])
        is_second_level = names[0] == below.cells[0] == "" and set(below.cells[1:]) == {"0"}
        return Header(names, place + 1 + is_second_level)

    def _in_numeric_columns(self, row: Row) -> list[str]:
        return [row.cells[column] if column < len(row.cells) else "" for column in self.numeric_columns]

    def _has_text(self, row: Row) -> bool:
        return row.comment or not all(is_number(cell) or is_missing(cell) for cell in self._in_numeric_columns(row))

    def _is_run(self, row: Row) -> bool:
        cells = self._in_numeric_columns(row)
        return not self._has_text(row) and 2 * sum(map(is_number, cells)) > len(cells)

    def _could_be_header(self, row: Row, below: list[Row]) -> bool:
        """It must name the numeric columns, but the first, which may be an index. It may also name empty columns.

        A comment must be the last row before the runs, units aside, and be neither a remark nor a run set aside.
        """
        cells, count = self._in_numeric_columns(row), filled(row.cells)
        is_remark = self.is_spaced and any(map(_PROSE.fullmatch, row.cells))
        if row.comment and (is_remark or any(map(is_number, cells)) or not all(map(_is_units, below))):
            return False
        names_empty_columns = count > self.width and not self.is_spaced and len(cells) > 1
        return all(cells[1:] or cells) and (count == self.width or names_empty_columns)

    def _announces_names(self, row: Row) -> bool:
        """Tell whether it is a comment such as "# Parameter a b c"."""
        return row.comment and filled(row.cells) == self.width + 1 and bool(_NAMES_FOLLOW.fullmatch(row.cells[0]))

    def _as_names(self, row: Row) -> Row:
        """Give a row one cell for each column, if a known layout explains why it has more or fewer."""
        if self._announces_names(row):
            return row._replace(cells=row.cells[1:])
        if self.is_spaced and filled(row.cells) > self.width:
            # A name may hold spaces if the columns are aligned, or if a unit in brackets follows it.
            splits = (re.split(gap, row.text.strip()) for gap in (r"\s{2,}|\t", r"\s+(?![\s(\[])"))
            return row._replace(cells=next((cells for cells in splits if len(cells) == self.width), row.cells))
        if not row.comment and filled(row.cells) == self.width - 1 > 1 and '"' in row.text:
            first = [cells[0] for cells in self.typical]  # R gives no name to its first column, which names the rows
            if len(set(first)) == len(first) > 2 and all(cell.isdigit() or not is_number(cell) for cell in first):
                return row._replace(cells=["", *row.cells])
        return row

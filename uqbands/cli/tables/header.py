"""Telling a table's header from its titles, comments, units and first runs."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .numbers import is_missing, is_number
from .rows import Row

_UNIT = re.compile(r"[\[(].*[\])]|-?")
_PROSE = re.compile(r".*[:=.]|by|of|the|from|for|on|with|and|in|to|using", re.IGNORECASE)  # a word of a remark
_KEYWORD = re.compile(r"COLUMN_(NAMES|UNITS):(.*)")  # Uranie's, with bars between the values


class Header(NamedTuple):
    names: list[str] | None
    start: int  # the place of the first run among the file's first rows
    units: list[str] | None = None


def filled(cells: list[str]) -> int:
    """Count the cells up to the last that is not empty."""
    return max((place + 1 for place, cell in enumerate(cells) if cell), default=0)


def counts_from_zero(cells: list[str]) -> bool:
    """Tell whether this is the header that pandas writes for unnamed columns."""
    numbers = cells[1:] if cells[0] == "" else cells
    return len(numbers) > 1 and numbers == [str(place) for place in range(len(numbers))]


def _is_units(row: Row) -> bool:
    return not row.comment and all(map(_UNIT.fullmatch, row.cells))


@dataclass(frozen=True)
class HeaderSearch:
    """`head` holds the file's first rows, and `typical` the cells of some that are surely runs."""

    head: list[Row]
    typical: list[list[str]]
    separator: str

    @cached_property
    def _numeric_columns(self) -> list[int]:
        columns = enumerate(zip(*self.typical, strict=True))
        return [place for place, cells in columns if 2 * sum(map(is_number, cells)) >= len(cells)]

    @cached_property
    def _width(self) -> int:
        return max(map(filled, self.typical))

    def _under_numbers(self, row: Row) -> list[str]:
        return [row.cells[column] if column < len(row.cells) else "" for column in self._numeric_columns]

    def _has_text(self, row: Row) -> bool:
        return row.comment or not all(is_number(cell) or is_missing(cell) for cell in self._under_numbers(row))

    def _is_run(self, row: Row) -> bool:
        return not self._has_text(row) and 2 * sum(map(is_number, self._under_numbers(row))) > len(
            self._numeric_columns
        )

    def _names_all(self, row: Row) -> bool:
        """Tell whether a row could name the numeric columns. The first may be an index with no name."""
        cells, count = self._under_numbers(row), filled(row.cells)
        names_empty_columns = count > self._width and self.separator != " " and len(cells) > 1
        run_set_aside = row.comment and any(map(is_number, cells))
        return all(cells[1:] or cells) and (count == self._width or names_empty_columns) and not run_set_aside

    def _respaced(self, row: Row) -> Row:
        """Between spaces, a name may hold some too: if columns are aligned, or a unit in brackets follows it."""
        if self.separator != " " or filled(row.cells) <= self._width:
            return row
        splits = (re.split(gap, row.text.strip()) for gap in (r"\s{2,}|\t", r"\s+(?![\s(\[])"))
        return row._replace(cells=next((cells for cells in splits if len(cells) == self._width), row.cells))

    def _with_row_names(self, row: Row) -> Row:
        """R names every column but the first, which names the rows."""
        first = [cells[0] for cells in self.typical]
        are_names = len(set(first)) == len(first) > 2 and all(cell.isdigit() or not is_number(cell) for cell in first)
        is_short = not row.comment and filled(row.cells) == self._width - 1 > 1 and '"' in row.text
        return row._replace(cells=["", *row.cells]) if is_short and are_names else row

    def _by_keyword(self, start: int) -> Header | None:
        matches = (_KEYWORD.fullmatch(row.text.strip()) for row in self.head[:start] if row.comment)
        found = {match[1]: [cell.strip() for cell in match[2].split("|")] for match in matches if match}
        return Header(found["NAMES"], start, found.get("UNITS")) if len(found.get("NAMES", ())) == self._width else None

    def _under(self, place: int, row: Row, start: int) -> Header:
        """A header may have a row of units under it or, as EasyVVUQ's has, a second level of zeros."""
        below = self.head[place + 1] if place + 1 < len(self.head) else row
        if place + 1 < start and _is_units(below):
            return Header(row.cells, place + 2, [cell.strip("[]()") if cell != "-" else "" for cell in below.cells])
        is_second_level = row.cells[0] == below.cells[0] == "" and set(below.cells[1:]) == {"0"}
        return Header(row.cells, place + 1 + is_second_level)

    def _could_be_header(self, row: Row, place: int, start: int) -> bool:
        """A comment can only if it is the last, but for units, and does not read as a remark."""
        later = [own for own in self.head[place + 1 : start] if not all(map(_UNIT.fullmatch, own.cells))]
        is_remark = self.separator == " " and any(map(_PROSE.fullmatch, row.cells))
        return self._names_all(row) and not (row.comment and (later or is_remark))

    def at_line(self, line: int) -> Header:
        """Take the user's word for it. Line 0 means that there is none."""
        start = next(
            (place for place, row in enumerate(self.head) if row.line > line and self._is_run(row)), len(self.head)
        )
        if not line:
            return Header(None, start)
        for place, row in enumerate(self.head):
            if row.line == line and filled((row := self._with_row_names(self._respaced(row))).cells) >= self._width:
                header = self._under(place, row, start)
                return header._replace(
                    start=max([header.start, *(own + 1 for own in range(start) if self._has_text(self.head[own]))])
                )
        raise ValueError(f"line {line}, given as --header, does not name each of the {self._width} columns")

    def find(self) -> Header:
        head = self.head
        start = next((place for place, row in enumerate(head) if self._is_run(row)), len(head) - 1)
        if counts_from_zero(head[start].cells) and not all(cells[-1].isdigit() for cells in self.typical):
            return Header(head[start].cells, start + 1)
        if named := self._by_keyword(start):
            return named
        texts = [place for place in range(start) if self._has_text(head[place])]
        rows = {place: self._with_row_names(self._respaced(head[place])) for place in texts}
        if (place := self._choose([own for own in texts if self._could_be_header(rows[own], own, start)])) is not None:
            return self._under(place, rows[place], start)

        titles = [head[place] for place in texts if not head[place].comment]
        if titles and sum(map(bool, titles[-1].cells)) > 1:
            raise ValueError(
                f"line {titles[-1].line} has {filled(titles[-1].cells)} cell(s) of text, but the rows under it have "
                f"{self._width}. If it is the header, give each column one name and quote any that holds the "
                "separator; if it is a title, give --header 0"
            )
        # Runs that failed may come before the first whole one.
        below_text = range(texts[-1] + 1 if texts else 0, start)
        return Header(None, next((place for place in below_text if len(head[place].cells) >= self._width), start))

    def _choose(self, places: list[int]) -> int | None:
        """Prefer words to a run with a typo, names to units, and a plain row to a comment."""
        head = self.head
        places = [place for place in places if not any(map(is_number, head[place].cells))] or places
        places = [place for place in places if not _is_units(head[place])] or places
        plain = [place for place in places if not head[place].comment]
        if len(plain) > 1:
            lines = f"{head[plain[-2]].line} and {head[plain[-1]].line}"
            raise ValueError(f"lines {lines} could both be the header: give its line in --header")
        return (plain or places)[-1] if places else None

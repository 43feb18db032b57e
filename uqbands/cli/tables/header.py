"""Telling a table's header from its titles, comments, units and first runs."""

import re
from dataclasses import dataclass
from functools import cached_property

from .numbers import is_missing, is_number
from .rows import Row

_UNIT = re.compile(r"[\[(].*[\])]|-?")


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

    def find(self) -> tuple[list[str] | None, int]:
        """Return the header's cells if there is one, and the place in `head` where the data start."""
        head = self.head
        start = next((place for place, row in enumerate(head) if self._is_run(row)), len(head) - 1)
        if counts_from_zero(head[start].cells) and not all(cells[-1].isdigit() for cells in self.typical):
            return head[start].cells, start + 1
        texts = [place for place in range(start) if self._has_text(head[place])]
        if (place := self._choose([place for place in texts if self._names_all(head[place])])) is not None:
            return head[place].cells, place + 1 + (place + 1 < start and _is_units(head[place + 1]))

        titles = [head[place] for place in texts if not head[place].comment]
        if titles and sum(map(bool, titles[-1].cells)) > 1:
            raise ValueError(
                f"line {titles[-1].line} has {filled(titles[-1].cells)} cell(s) of text, but the rows under it have "
                f"{self._width}. If it is the header, give each column one name and quote any that holds the "
                "separator; if it is a title, put # before it"
            )
        # Runs that failed may come before the first whole one.
        below_text = range(texts[-1] + 1 if texts else 0, start)
        return None, next((place for place in below_text if len(head[place].cells) >= self._width), start)

    def _choose(self, places: list[int]) -> int | None:
        """Prefer words to a run with a typo, names to units, and a plain row to a comment."""
        head = self.head
        places = [place for place in places if not any(map(is_number, head[place].cells))] or places
        places = [place for place in places if not _is_units(head[place])] or places
        plain = [place for place in places if not head[place].comment]
        if len(plain) > 1:
            lines = f"{head[plain[-2]].line} and {head[plain[-1]].line}"
            raise ValueError(f"lines {lines} could both be the header: put # before the one that is a title or units")
        return (plain or places)[-1] if places else None

"""Reading an output from a run's files: after a marker, by a pattern, or from a table."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from uqbands.data.options import check_choice, check_count
from uqbands.data.toml_file import check_keys, text_in
from uqbands.numerics.arrays import Array
from uqbands.tables.numbers import read_number
from uqbands.tables.reader import LAYOUT_KEYS, column_in, layout_in, read_columns

from .supervisor import STDOUT

_TAKES: dict[str, Callable[[Array], Any]] = {
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "min": np.min,
    "max": np.max,
    "mean": np.mean,
    "sum": np.sum,
}
_WORD = re.compile(r"[^\s;|=:]+")
_UNIT_OR_NEXT_NUMBER = re.compile(r"(?![+-]\d{3}$)[^\d.,].*|[.,]([^\d].*)?|,.*|")
_MAX_ROWS, _MAX_NUMBER_LENGTH = 5_000_000, 60


class Unclear(ValueError):
    """The files could be read in several ways. That is no fault of the run, so it stops the study."""


def _number_in(word: str, decimal: str | None) -> float:
    """A unit may follow the number, or, as Fortran writes them, the next number."""
    if decimal is None and re.match(r"[+-]?\d+,\d", word):
        raise Unclear(f'{word!r} may have a decimal comma: give decimal = "," or decimal = "."')
    for end in range(min(len(word), _MAX_NUMBER_LENGTH), 0, -1):
        value = read_number(word[:end], decimal or ".")
        if value is not None and np.isfinite(value) and _UNIT_OR_NEXT_NUMBER.fullmatch(word[end:]):
            return value
    return np.nan


@dataclass(frozen=True)
class Output:
    file: str
    take: str | None
    unit: str

    def _found(self, path: Path) -> Array:
        raise NotImplementedError

    def path_in(self, folder: Path) -> Path:
        if not (path := folder / self.file).is_file():
            raise ValueError(f"the run wrote no {self.file}")
        return path

    def read(self, folder: Path) -> Array:
        """Return one value or, for a curve, its times and its values."""
        values = self._found(self.path_in(folder))
        if self.take is None and len(np.unique(values)) > 1:
            raise Unclear(f'{self.file} has {len(values):,} values for it: say which, as in take = "last" or "max"')
        if not np.isfinite(value := _TAKES[self.take or "last"](values)):
            raise ValueError(f"{self.file} has no finite number where it should be")
        return np.array([value])


@dataclass(frozen=True)
class Marked(Output):
    """The `word`-th word after a marker or, if it is some lines `below`, of that line."""

    after: str
    below: int
    word: int
    decimal: str | None

    def _rests(self, path: Path) -> Iterator[str]:
        # Fortran pads with spaces as the numbers beside a marker change.
        words = r"\s+".join(map(re.escape, self.after.split()))
        marker, awaited = re.compile(rf"(?:\b|(?=\W)){words}(?:\b|(?<=\W))"), set[int]()
        with path.open(encoding="utf-8", errors="replace") as lines:
            for number, line in enumerate(lines):
                if number in awaited:
                    awaited.remove(number)
                    yield line
                for match in marker.finditer(line):
                    if self.below:
                        awaited.add(number + self.below)
                    else:
                        yield line[match.end() :]
        yield from ("" for _ in awaited)

    def _found(self, path: Path) -> Array:
        if not (words := [_WORD.findall(rest)[self.word - 1 : self.word] for rest in self._rests(path)]):
            raise ValueError(f"{self.file} has no {self.after!r}")
        return np.array([_number_in("".join(word), self.decimal) for word in words])


@dataclass(frozen=True)
class Matched(Output):
    pattern: re.Pattern[str]
    decimal: str | None

    def _found(self, path: Path) -> Array:
        if not (words := self.pattern.findall(path.read_text(encoding="utf-8", errors="replace"))):
            raise ValueError(f"nothing in {self.file} matches '{self.pattern.pattern}'")
        return np.array([_number_in(word.strip(), self.decimal) for word in words])


@dataclass(frozen=True)
class Tabled(Output):
    column: str | int
    layout: Mapping[str, Any]

    def _found(self, path: Path) -> Array:
        return read_columns(path, [self.column], self.layout, _MAX_ROWS).values[:, 0]


@dataclass(frozen=True)
class Curve(Tabled):
    time: str | int

    def read(self, folder: Path) -> Array:
        return read_columns(self.path_in(folder), [self.time, self.column], self.layout, _MAX_ROWS).finite().values.T


def _pattern_in(entry: Mapping[str, Any]) -> re.Pattern[str]:
    try:
        pattern = re.compile(text_in(entry, "pattern"), re.MULTILINE)
    except re.PatternError as error:
        raise ValueError(f"its pattern is no regular expression: {error}") from error
    if pattern.groups != 1:
        raise ValueError(r"its pattern needs one group, around the number, as in 'sag +(\S+)'")
    return pattern


def output_of(entry: Any) -> Output:
    """Read an entry of [outputs]."""
    if not isinstance(entry, dict) or len(ways := entry.keys() & {"after", "pattern", "column"}) != 1:
        raise ValueError('it needs one of after, pattern and column, as in { file = "result.out", after = "SAG =" }')
    optional = {"after": ("below", "word", "decimal"), "pattern": ("decimal",), "column": ("time", *LAYOUT_KEYS)}
    check_keys(entry, [way := ways.pop()], ("file", "take", "unit", *optional[way]))
    if (file := Path(text_in(entry, "file", STDOUT))).is_absolute() or ".." in file.parts:
        raise ValueError(f"its file must lie in the run's own folder, or the runs would share it; got {str(file)!r}")
    if (take := entry.get("take")) is not None:
        check_choice("take", take, _TAKES)
    common, layout = (str(file), take, text_in(entry, "unit")), layout_in(entry)
    if way == "pattern":
        return Matched(*common, _pattern_in(entry), layout.get("decimal"))
    if way == "after":
        check_count("below", below := entry.get("below", 0), 0)
        check_count("word", word := entry.get("word", 1))
        return Marked(*common, text_in(entry, "after"), below, word, layout.get("decimal"))
    if "time" not in entry:
        return Tabled(*common, column_in(entry, "column"), layout)
    if take is not None:
        raise ValueError("give time for the whole curve or take for one value, not both")
    return Curve(*common, column_in(entry, "column"), layout, column_in(entry, "time"))

"""Filling the inputs into a deck, or into a command's arguments."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isfinite

from uqbands.data.table import number_in, place_of

Values = Mapping[str, float | str]  # by input; a category's is its text
SEED = "uqbands_seed"

_FORMAT = re.compile(r"(?:.?[<>=^])?[-+ ]?#?0?(?P<width>\d{0,3})(?:\.\d{1,2})?[eEfFgGds]?")


def _parts(placeholder: bytes) -> tuple[str, str]:
    """Return a name and its format."""
    name, colon, form = (text := placeholder.decode(errors="replace").strip()).rpartition(":")
    return (name.strip(), form) if colon and _FORMAT.fullmatch(form) else (text, "")


def written(name: str, value: float | str, form: str) -> str:
    if form.endswith(tuple("eEfFgGd")) and isinstance(value, str) and isfinite(number := number_in(value)):
        value = number
    is_whole = not isinstance(value, str) and float(value).is_integer() and abs(value) < 1e15
    try:
        text = format(int(value) if is_whole and (not form or form.endswith("d")) else value, form)
    except ValueError as error:
        raise ValueError(f"the format {form!r} cannot write {name} = {value!r}") from error
    match = _FORMAT.fullmatch(form)
    if match and len(text) > int(match["width"] or len(text)):  # it would shift a fixed-format deck's later fields
        raise ValueError(f"{name} = {text} does not fit the {match['width']} characters of its format, {form!r}")
    return text


@dataclass(frozen=True)
class Placeholders:
    """The name of an input between two marks, as in {{load}}, with a format if need be: {{load:10.3f}}."""

    opening: str = "{{"
    closing: str = "}}"

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        opening, closing = (re.escape(mark.encode()) for mark in (self.opening, self.closing))
        return re.compile(rb"%b((?:(?!%b|%b)[^{}\n]){1,200})%b" % (opening, opening, closing, closing))

    def of(self, name: str) -> str:
        return f"{self.opening}{name}{self.closing}"

    def found_in(self, template: bytes) -> Iterator[tuple[str, str]]:
        """Yield each name with its format."""
        return (_parts(match[1]) for match in self._pattern.finditer(template))

    def filled(self, template: bytes, values: Values) -> bytes:
        """It takes one pass, so a category's text is never read as a placeholder. Other bytes stay as they are."""
        names = tuple(values)

        def text(match: re.Match[bytes]) -> bytes:
            name, form = _parts(match[1])
            place = place_of(name, names)
            assert place is not None
            return written(name, values[names[place]], form).encode()

        return self._pattern.sub(text, template)

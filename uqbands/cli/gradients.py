"""Which columns of a table are derivatives, and of what."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from uqbands.data.gradients import DERIVATIVE, derivative_named
from uqbands.data.table import Names, Table, listed, place_of
from uqbands.numerics.arrays import Array
from uqbands.tables.reader import TableFile

from .layouts import columns_like

NONE = "none"


class Derivatives(NamedTuple):
    """Those of one --gradients or, with no `text`, all that are named as in dlift/dspan."""

    text: str
    output: str
    columns: list[int]


def _typed(table: TableFile, text: str) -> Derivatives:
    output, _, rest = ("", "", text) if table.find(text) is not None else text.rpartition("=")
    names: list[str] = []
    for part in [rest] if table.find(rest) is not None else map(str.strip, rest.split(",")):
        names += [part] if table.find(part) is not None else columns_like(table, part) or [part]
    return Derivatives(text, output.strip(), table.require(names))


def derivatives_in(table: TableFile, typed: Sequence[str] | None, taken: Collection[int]) -> list[Derivatives]:
    """Return none if nothing at all is `typed`. The columns that are `taken` are inputs or outputs."""
    if typed is None or [text.casefold() for text in typed] == [NONE]:
        return []
    if typed:
        found = [_typed(table, text) for text in typed]
        if twice := [table.names[place] for group in found for place in group.columns if place in taken]:
            raise ValueError(f"--gradients names {twice[0]!r}, which is an input or an output")
        return found
    names = tuple(table.names)
    columns = [at for at, name in enumerate(names) if at not in taken and derivative_named(name, names, names)]
    for at, name in enumerate(names) if columns else ():
        if DERIVATIVE.fullmatch(name) and at not in columns and at not in taken:
            raise ValueError(
                f"the column {name!r} looks like a derivative, but not of one column along another: mend its name or, "
                "if it is an input or an output, name it in --inputs or --output"
            )
    return [Derivatives("", "", columns)] if columns else []


def _input_in(name: str, inputs: Names) -> int | None:
    """Return the longest input that a column's name ends with, as a word or after a d."""
    ending = [own for own in inputs if re.search(rf"(^|[\W_])d?{re.escape(own)}\W*$", name, re.IGNORECASE)]
    return inputs.index(max(ending, key=len)) if ending else None


def _places(
    group: Derivatives, names: Names, x: Table, outputs: Names, categories: Collection[int]
) -> list[tuple[int, int] | None]:
    """Return each column's output and input, or None if it is of an output that is not fitted."""
    inputs = x.names_or("X")
    if not group.text:
        return [derivative_named(name, outputs, inputs) for name in names]
    if (output := place_of(group.output, outputs) if group.output or len(outputs) > 1 else 0) is None:
        raise ValueError(f"in --gradients {group.text!r}, say of which output they are, as in '{outputs[0]}=COLUMNS'")
    along: Sequence[int | None] = [_input_in(name, inputs) for name in names]
    if None in along or len(set(along)) < len(names):
        numeric = [place for place in range(len(inputs)) if place not in categories]
        along = range(len(inputs)) if len(names) == len(inputs) else numeric
        if len(names) != len(along):
            raise ValueError(
                f"--gradients {group.text!r} has {len(names)} column(s) for the {len(numeric)} inputs "
                f"{listed(inputs[place] for place in numeric)}: give one for each in that order, or end each name "
                "with its input's"
            )
    return [(output, int(place or 0)) for place in along]


def arranged(
    read: tuple[Sequence[Derivatives], Table], x: Table, outputs: Names, categories: Collection[int]
) -> tuple[Array | None, list[str]]:
    """`read` are the groups, and their columns. Return (runs, inputs, outputs), and lines that say what is what."""
    groups, table = read
    names, inputs, places = table.names_or(""), x.names_or("X"), list[tuple[int, int] | None]()
    for group in groups:
        places += _places(group, names[len(places) :][: len(group.columns)], x, outputs, categories)
    if not (found := {place: column for column, place in enumerate(places) if place}):
        return None, []
    if len(found) < len(places) - places.count(None):
        raise ValueError("two columns give the same derivative: name those of each output once in --gradients")
    values, lines = np.full((len(x), len(inputs), len(outputs)), np.nan), dict[str, list[str]]()
    for (output, along), column in found.items():
        values[:, along, output] = table.values[:, column]
        lines.setdefault(outputs[output], []).append(f"{names[column]} along {inputs[along]}")
    return values, [f"Derivatives of {output}: {listed(parts, 200)}" for output, parts in lines.items()]

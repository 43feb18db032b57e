"""`uqbands match`: its table of measurements, and what the options say of their errors."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from uqbands.data.outputs import Response
from uqbands.data.runs import MAX_SIZES
from uqbands.data.table import Names, Table, listed, place_of
from uqbands.numerics.arrays import Array
from uqbands.plugin.matching.measurements import MAX_MEASUREMENTS
from uqbands.plugin.matching.readings import LABEL
from uqbands.plugin.samples import covariance_matrix
from uqbands.tables.columns import data_columns
from uqbands.tables.numbers import read_number
from uqbands.tables.reader import TableFile

from .runs import Source, remark, split_columns


def tolerance_in(typed: Sequence[str] | None) -> Any:
    if not typed or [text.casefold() for text in typed] == ["learn"]:
        return "learn" if typed else None
    found = {
        name.strip(): read_number(value.strip(), ".") for name, _, value in (text.rpartition("=") for text in typed)
    }
    if None in found.values() or ("" in found and len(typed) > 1):
        raise ValueError(f"--tolerance takes learn, one number, or OUTPUT=NUMBER for each output; got {listed(typed)}")
    return found.get("", found)


class _Error(NamedTuple):
    """A number, a share of the measured value, or a column's place."""

    output: str
    number: float = 0.0
    share: float = 0.0
    column: int | None = None

    @classmethod
    def of(cls, typed: str, table: TableFile) -> _Error:
        output, _, size = ("", "", typed) if table.find(typed) is not None else map(str.strip, typed.rpartition("="))
        digits = size.removesuffix("%").strip()
        if (number := read_number(digits, "," if "," in digits else ".")) is None or table.find(size) is not None:
            return cls(output, column=table.require([size])[0])
        return cls(output, share=number / 100) if size.endswith("%") else cls(output, number)

    def size(self, measured: Array, columns: dict[int, Array]) -> Array:
        if self.column is not None:
            return columns[self.column]
        return self.number + self.share * np.abs(np.nan_to_num(measured, posinf=0, neginf=0))


def _sizes(errors: Sequence[_Error], names: Names, values: Array, columns: dict[int, Array]) -> Array:
    """Return one for each value, or zero. An output's own errors replace those for all. Several add as variances."""
    if foreign := [error.output for error in errors if error.output and place_of(error.output, names) is None]:
        raise ValueError(f"an error is given for {foreign[0]!r}, but the measurements are {listed(names, 30)}")
    sizes = np.zeros(values.shape)
    for place, measured in enumerate(values.T):
        own = [error for error in errors if error.output and place_of(error.output, names) == place]
        for error in own or [error for error in errors if not error.output]:
            sizes[:, place] = np.hypot(sizes[:, place], error.size(measured, columns))
    return sizes


def _combined(own: list[_Error], shared: list[_Error], measured: Table, columns: dict[int, Array]) -> Any:
    """Return the errors as `computePosterior` takes them."""
    names, values = measured.names_or("Y"), measured.values
    sizes, is_measured = _sizes(own, names, values, columns), ~np.isnan(values)
    if all(error.output for error in own) and (lacking := is_measured.any(axis=0) & ~sizes.any(axis=0)).any():
        raise ValueError(f"--standard-errors gives none for {listed(map(repr, compress(names, lacking)))}")
    if not shared or not (sizes[is_measured] > 0).all() or is_measured.sum() > MAX_MEASUREMENTS:
        return sizes  # if they are wrong, this form gets the clearest message
    each = np.array([np.nan_to_num(_sizes([error], names, values, columns))[is_measured] for error in shared])
    return covariance_matrix(np.diag(sizes[is_measured] ** 2) + each.T @ each)


class MeasuredTable(NamedTuple):
    """A table, and what the user said of its columns."""

    source: Source | None
    errors: Sequence[str] | None
    shared: Sequence[str] | None
    outputs: Sequence[str] | None
    time: str | None

    def _axes(self, table: TableFile, response: Response | None) -> dict[str, int]:
        if response is not None and response.mesh is None and self.time is not None:
            raise ValueError("--time has no use, since this band's outputs are no curves")
        axes = () if response is None or response.mesh is None else response.mesh.axes
        if self.time is not None:
            return {axes[0] if axes else self.time: table.require([self.time])[0]}
        if len(axes) == 1 and table.find(axes[0]) is None:
            raise ValueError("a measured curve needs a row for each time: name the column of times in --time")
        return dict(zip(axes, table.require(axes), strict=True))

    def _outputs(self, table: TableFile, taken: Sequence[int], response: Response | None) -> list[tuple[str, int]]:
        if not self.outputs:
            # An empty column is an output to predict.
            named = [at for at, name in enumerate(table.names) if name and not any(table.sample(at)) and not response]
            named += [at for at in map(table.find, response.names if response else ()) if at is not None]
            places = sorted({*data_columns(table, taken), *named} - set(taken))
            return [(table.names[place], place) for place in places]
        pairs = [(text, "", text) if table.find(text) is not None else text.partition("=") for text in self.outputs]
        return [(name.strip(), table.require([column or name])[0]) for name, _, column in pairs]

    def read(self, inputs: Names, labels: Sequence[Names | None], response: Response | None) -> tuple[Table, Any]:
        """Return the measurements, with their conditions and places, and their errors."""
        if self.source is None:
            raise ValueError("name a table of measurements, as in `uqbands match band.uqb measured.csv`")
        if self.shared and not self.errors:
            raise ValueError("--shared-errors adds to each measurement's own: give those in --standard-errors")
        labelled = list(compress(inputs, labels))
        with self.source.opened() as table:
            own, shared = ([_Error.of(text, table) for text in typed or ()] for typed in (self.errors, self.shared))
            of_errors = [error.column for error in own + shared if error.column is not None]
            axes, outputs_known = self._axes(table, response), response.names if response else ()
            taken = [*of_errors, *axes.values(), *(at for at, name in enumerate(table.names) if name in outputs_known)]
            known = {name: at for name in inputs if (at := table.find(name)) not in (None, *taken)}
            others: list[Any] = [*axes.items(), *known.items()]
            outputs = self._outputs(table, [*of_errors, *(place for _, place in others)], response)
            names, places = zip(*outputs, *others, *(("", place) for place in of_errors), strict=True)
            text = [at for at, place in enumerate(places) if known.get(names[at]) == place and names[at] in labelled]
            read = replace(table.read(places, MAX_SIZES["runs"], text), names=names, label=LABEL)
        whole, sizes = split_columns(read, len(outputs) + len(others))
        values = whole.columns(list(range(len(outputs))))
        remark(f"Measured: {listed(values.names_or('Y'), 12)}", *[f"Conditions: {listed(known)}"] * bool(known))
        return whole, _combined(own, shared, values, dict(zip(of_errors, sizes.values.T, strict=True))) if own else None

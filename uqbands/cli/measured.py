"""`uqbands match`: its table of measurements, and the tables that it writes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import typer

from uqbands.data.outputs import Response
from uqbands.data.runs import MAX_SIZES
from uqbands.data.table import Names, Table, listed, place_of
from uqbands.numerics.arrays import Array
from uqbands.plugin.matching.measurements import MAX_MEASUREMENTS
from uqbands.plugin.matching.posterior import Posterior
from uqbands.plugin.samples import covariance_matrix
from uqbands.tables.columns import data_columns
from uqbands.tables.numbers import read_number
from uqbands.tables.reader import TableFile
from uqbands.tables.writer import ENDINGS, write_table

from .runs import Source, remark

_SAMPLE_SIZE = 1000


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


def _sizes(errors: Sequence[_Error], names: Names, values: Array, columns: dict[int, Array]) -> Array:
    """Return one for each value, or zero. An output's own errors replace those for all. Several add as variances."""
    if foreign := [error.output for error in errors if error.output and place_of(error.output, names) is None]:
        raise ValueError(f"an error is given for {foreign[0]!r}, but the measurements are {listed(names, 30)}")
    sizes = np.zeros(values.shape)
    for place, measured in enumerate(values.T):
        own = [error for error in errors if error.output and place_of(error.output, names) == place]
        for error in own or [error for error in errors if not error.output]:
            size = (
                error.number + error.share * np.abs(np.nan_to_num(measured, posinf=0, neginf=0))
                if error.column is None
                else columns[error.column]
            )
            sizes[:, place] = np.hypot(sizes[:, place], size)
    return sizes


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
        with self.source.opened() as table:
            own, shared = ([_Error.of(text, table) for text in typed or ()] for typed in (self.errors, self.shared))
            of_errors = [error.column for error in own + shared if error.column is not None]
            axes, outputs_known = self._axes(table, response), response.names if response else ()
            taken = [*of_errors, *axes.values(), *(at for at, name in enumerate(table.names) if name in outputs_known)]
            known = {name: at for name in inputs if (at := table.find(name)) not in (None, *taken)}
            others: list[Any] = [*axes.items(), *known.items()]
            outputs = self._outputs(table, [*of_errors, *(place for _, place in others)], response)
            names, places = zip(*outputs, *others, *(("", place) for place in of_errors), strict=True)
            text = [
                at
                for at, name in enumerate(names)
                if at >= len(outputs) and name in known and labels[inputs.index(name)]
            ]
            read = replace(table.read(places, MAX_SIZES["runs"], text), names=names)
        values, names = read.values[:, : len(outputs)], names[: len(outputs)]
        remark(f"Measured: {listed(names, 12)}", *[f"Conditions: {listed(known)}"] * bool(known))
        columns = dict(zip(of_errors, read.values.T[len(outputs) + len(others) :], strict=True))
        measured = replace(read.columns(list(range(len(outputs) + len(others)))), label="the table of measurements")
        if not own:
            return measured, None
        given = [place_of(error.output, names) for error in own]
        lacking = [
            name for place, name in enumerate(names) if place not in given and np.isfinite(values[:, place]).any()
        ]
        if lacking and all(error.output for error in own):
            raise ValueError(f"--standard-errors gives none for {listed(map(repr, lacking))}")
        sizes, is_measured = _sizes(own, names, values, columns), ~np.isnan(values)
        if not shared or not (sizes[is_measured] > 0).all() or is_measured.sum() > MAX_MEASUREMENTS:
            return measured, sizes  # if they are wrong, this form gets the clearest message
        each = [np.nan_to_num(_sizes([error], names, values, columns))[is_measured] for error in shared]
        return measured, covariance_matrix(np.diag(sizes[is_measured] ** 2) + np.transpose(each) @ np.array(each))


def write_answers(posterior: Posterior, sample: Path | None, predict: Path | None, to: Path | None) -> None:
    design, is_unknown = posterior.match.setting.band.design, posterior.match.setting.measurements.probes.is_unknown
    unknown, known = (
        [column for column, is_so in zip(design.inputs, kept, strict=True) if is_so]
        for kept in (is_unknown, ~is_unknown)
    )
    if sample is not None:
        points = np.array(posterior.getSample(_SAMPLE_SIZE))
        write_table(sample, posterior.names, [points], [column.labels for column in unknown])
        typer.echo(f"Wrote {_SAMPLE_SIZE:,} points of the posterior to {sample}.")
    if to is None:
        return
    names, response = tuple(column.name for column in known), design.response
    texts = [column.name for column in known if column.labels]
    conditions = posterior.conditions_in(predict and (Source(predict).candidates(names, texts) if known else predict))
    cells = response.shaped(posterior.predicted_cells(conditions)).transpose(1, 2, 3, 0)
    axes, vertices = ((), np.empty((1, 0))) if response.mesh is None else (response.mesh.axes, response.mesh.vertices)
    where = [np.repeat(conditions[:, ~is_unknown], len(vertices), axis=0), np.tile(vertices, (len(conditions), 1))]
    header = [name + ending for name in response.names for ending in ENDINGS]
    labels = [*[None] * len(header), *(column.labels for column in known), *[None] * len(axes)]
    write_table(to, (*header, *names, *axes), [np.hstack([cells.reshape(-1, len(header)), *where])], labels)
    typer.echo(f"Wrote the predictions to {to}.")

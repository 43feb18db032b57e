"""A table of points in, a table of bounds out, a chunk at a time."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from uqbands.conformal.domain import DomainWatch
from uqbands.conformal.predictor import Predictor
from uqbands.data.table import Table
from uqbands.fields.predictor import FieldPredictor
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import track, workers
from uqbands.validation.usefulness import calibration_warnings, leading_lines

from .runs import Source, places_of, remark, split_columns
from .tables.columns import match_columns
from .tables.reader import TableFile
from .tables.replaceable import CRASH_COLUMN, ENDINGS
from .tables.writer import write_table

_VALUES_AT_ONCE = 2**19


def _scalar(result: Any) -> Predictor:
    return result.predictor.scalar if isinstance(result.predictor, FieldPredictor) else result.predictor


def watch_domain(result: Any, x: Table) -> None:
    watch, points = DomainWatch(_scalar(result)), result.predictor.design.matched(x)
    watch.check(points.rows(~points.failed()))
    watch.warn()


def _points(predictor: Predictor, table: TableFile, source: Source, watch: DomainWatch) -> Iterator[Array]:
    design, errors = predictor.design, places_of(table, source.standard_errors)
    columns, notes = match_columns(table, design.input_names, errors)
    remark(*notes)
    if design.has_errors and not errors:
        remark("Without --standard-errors, the bounds are for the noise-free values.")
    text = [place for place, column in enumerate(design.inputs) if column.labels]
    for chunk in track(table.chunks(columns + errors, text), "Predicting"):
        inputs, beside = split_columns(chunk, len(columns))
        standard_errors = replace(beside, names=None) if errors else None
        watch.check(points := predictor.points(replace(inputs, names=design.input_names), standard_errors))
        yield points.values


def _of_outputs(predictor: Predictor, chunks: Iterator[Array]) -> tuple[list[str], Iterator[Array]]:
    has_crashes = predictor.band.crashes is not None

    def rows(x: Array) -> Array:
        values = np.stack([predictor.mean(x), *predictor.bounds(x)], axis=-1).reshape(len(x), -1)
        return np.column_stack([values, predictor.crash_chance(x)]) if has_crashes else values

    remark(*leading_lines(calibration_warnings(predictor)))
    names = [name + ending for name in predictor.design.output_names for ending in ENDINGS]
    return [*names, CRASH_COLUMN] if has_crashes else names, map(rows, chunks)


def _of_fields(predictor: FieldPredictor, chunks: Iterator[Array]) -> tuple[list[str], Iterator[Array]]:
    curves, step = predictor.curves, max(_VALUES_AT_ONCE // predictor.curves.values.shape[1], 1)

    def blocks() -> Iterator[Array]:
        done = 0
        for x in (chunk[start : start + step] for chunk in chunks for start in range(0, len(chunk), step)):
            values = np.stack(list(predictor.bounds(x)[[1, 0, 2]]), axis=-1).reshape(len(x) * curves.shape[0], -1)
            numbers, done = np.repeat(done + 1 + np.arange(len(x)), curves.shape[0]), done + len(x)
            yield np.column_stack([numbers, np.tile(curves.vertices, (len(x), 1)), values])

    return ["point", *curves.axes, *(name + ending for name in curves.components for ending in ENDINGS)], blocks()


def write_predictions(result: Any, source: Source, to: Path | None) -> None:
    predictor, watch = result.predictor, DomainWatch(_scalar(result))
    with source.opened() as table, workers(1, False if to is None and sys.stdout.isatty() else None):
        chunks = _points(_scalar(result), table, source, watch)
        write_table(to, *(_of_fields if isinstance(predictor, FieldPredictor) else _of_outputs)(predictor, chunks))
    watch.warn()

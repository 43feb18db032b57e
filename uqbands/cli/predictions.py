"""A table of points in, a table of bounds out, a chunk at a time."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from uqbands.conformal.cautions import DomainWatch
from uqbands.conformal.predictor import Predictor
from uqbands.data.table import Table, listed
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import track, workers
from uqbands.tables.columns import match_columns
from uqbands.tables.reader import TableFile
from uqbands.tables.solver_files import check_destination, write_band_at
from uqbands.tables.writer import CRASH_COLUMN, DOMAIN_COLUMN, ENDINGS, write_table
from uqbands.validation.usefulness import calibration_warnings, leading_lines

from .runs import Source, places_of, remark, split_columns

_VALUES_AT_ONCE = 2**19
_MAX_FILES = 10_000
_MESH_SUFFIXES = (".vtu", ".vtk", ".xdmf", ".msh")  # only the first is written, and no table gets such a name


def watch_domain(result: Any, x: Table) -> None:
    watch, points = DomainWatch(result.predictor), result.predictor.design.matched(x)
    watch.check(points.rows(~points.failed()))
    watch.warn()


def _points(
    predictor: Predictor, table: TableFile, source: Source, watch: DomainWatch
) -> Iterator[tuple[Array, Array]]:
    design, errors = predictor.design, places_of(table, source.standard_errors)
    columns, notes = match_columns(table, design.input_names, errors)
    remark(*notes)
    if design.has_errors and not errors:
        remark("Without --standard-errors, the bounds are for the noise-free values.")
    text = [place for place, column in enumerate(design.inputs) if column.labels]
    for chunk in track(table.chunks(columns + errors, text), "Predicting"):
        inputs, beside = split_columns(chunk, len(columns))
        watch.check(points := predictor.points(replace(inputs, names=design.input_names)))
        step = max(_VALUES_AT_ONCE // design.y.shape[1], 1)
        for start in range(0, len(points), step):
            some = points.rows(rows := np.arange(start, min(start + step, len(points))))
            given = beside.values[rows] if design.response.mesh is None else beside.values[rows, None]
            yield some.values, predictor.errors(given if errors else None, some)


def _rows(predictor: Predictor, chunks: Iterator[tuple[Array, Array]]) -> Iterator[Array]:
    """Yield a row for each point or, for a field, for each point and node."""
    response, done = predictor.design.response, 0
    for x, errors in chunks:
        values = np.stack([predictor.mean(x), *predictor.bounds(x, errors=errors)], axis=-1)
        columns: list[Any] = [values.reshape(len(x) * response.nodes, -1)]
        if response.mesh is not None:
            numbers, done = np.repeat(done + 1 + np.arange(len(x)), response.nodes), done + len(x)
            columns[:0] = numbers, np.tile(response.mesh.vertices, (len(x), 1))
        if predictor.band.crashes is not None:
            columns.append(np.repeat(predictor.crash_chance(x), response.nodes))
        beside = np.column_stack([x, predictor.design.outside(x)])
        yield np.column_stack([*columns, np.repeat(beside, response.nodes, axis=0)])


def _write_meshes(predictor: Predictor, source: Source, to: Path) -> None:
    """Several points go to numbered files, which ParaView opens as a series."""
    if predictor.design.response.mesh is None:
        raise ValueError(f"cannot write {to}: this band is on no mesh, so name a .csv or an .xlsx file")
    with source.opened() as table:
        if len(table.load()) > _MAX_FILES:
            raise ValueError(f"it has over {_MAX_FILES:,} points, and each takes a file: give fewer, or write a .csv")
        chunks = list(_points(predictor, table, source, watch := DomainWatch(predictor)))
    x, errors = map(np.vstack, zip(*chunks, strict=True))
    paths = [to] if len(x) == 1 else [to.with_stem(f"{to.stem}_{number + 1}") for number in range(len(x))]
    for path in paths:
        check_destination(path)
    remark(*leading_lines(calibration_warnings(predictor)))
    for place, path in enumerate(paths):
        write_band_at(path, predictor, x[[place]], errors[[place]])
    remark(f"Wrote {listed(paths, 3)}.")
    watch.warn()


def write_predictions(predictor: Predictor, source: Source, to: Path | None) -> None:
    if to is not None and to.suffix.lower() in _MESH_SUFFIXES:
        return _write_meshes(predictor, source, to)
    watch, response = DomainWatch(predictor), predictor.design.response
    header = [] if response.mesh is None else ["point", *response.mesh.axes]
    header += [name + ending for name in response.names for ending in ENDINGS]
    header += [] if predictor.band.crashes is None else [CRASH_COLUMN]
    labels = [*[None] * len(header), *(column.labels for column in predictor.design.inputs), None]
    header += [*predictor.design.input_names, DOMAIN_COLUMN]
    with source.opened() as table, workers(None, False if to is None and sys.stdout.isatty() else None):
        remark(*leading_lines(calibration_warnings(predictor)))
        write_table(to, header, _rows(predictor, _points(predictor, table, source, watch)), labels)
    return watch.warn()

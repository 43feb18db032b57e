"""`uqbands run` on a table of points: from its columns to runs, and from those to a table of results."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from uqbands.data.runs import MAX_SIZES
from uqbands.data.table import Names, Table, TextColumn, listed, number_in, place_of
from uqbands.simulator.batch import jobs_for, paced, results_of, run_all
from uqbands.simulator.code import Code
from uqbands.simulator.job import DONE, Job
from uqbands.simulator.templates import written
from uqbands.simulator.workers import Workers
from uqbands.storage.guard import Guard
from uqbands.tables.columns import AWAITED, RECORD_COLUMNS, data_columns
from uqbands.tables.reader import TableFile, is_workbook, open_table, unescaped
from uqbands.tables.writer import write_table

from .runs import Source, places_of

Columns = dict[str, list[str]]


def _is_result(name: str, code: Code) -> bool:
    stem = name.rpartition("_")[0] if code.has_curves else name
    return name in RECORD_COLUMNS or place_of(stem, tuple(code.outputs)) is not None


def _cells(table: TableFile, place: int) -> list[str]:
    return [unescaped(row.cells[place].strip()) for row in table.head]


def _is_spelled_out(cells: list[str], table: TableFile) -> bool:
    """Numbers such as 007 or 1.10 may be labels. As they are typed, they serve for both."""
    numbers = list(map(number_in, cells))
    are_plain = table.decimal == "." and np.isfinite(numbers).all() and "_" not in "".join(cells)
    return bool(are_plain) and cells != [written("", number, "") for number in numbers]


def _read(source: Source, code: Code, inputs: list[str] | None, categorical: list[str] | None) -> tuple[Table, Columns]:
    """Return the points, and the text of any other columns, which is passed on. Earlier results are not."""
    with source.opened() as table:
        table.load()
        named, asked = places_of(table, categorical), set(map(table.find, code.input_names))
        kept = [place for place, name in enumerate(table.names) if place in asked or not _is_result(name, code)]
        data = set(data_columns(table, [])) | asked
        places = places_of(table, inputs) or [place for place in kept if place in data]
        code.check_inputs(tuple(table.names[place] for place in places), "the table", "--inputs")
        text = [at for at, place in enumerate(places) if place in named or table.holds_only_text(place)]
        try:
            points = table.read(places, MAX_SIZES["runs"], text)
        except ValueError as error:
            raise ValueError(f"{error}. If that column holds categories, name it in --categorical") from error
        text += [
            at for at, place in enumerate(places) if at not in text and _is_spelled_out(_cells(table, place), table)
        ]
        points = replace(points, texts={at: TextColumn.of(_cells(table, places[at])) for at in text})
        return points, {table.names[place]: _cells(table, place) for place in kept if place not in places}


def _guard(jobs: Sequence[Job], names: Names, code: Code) -> Guard:
    """An earlier table may be replaced if it has nothing but what these very runs give."""
    keys = {job.key for job in jobs if job.folder.is_dir()}

    def is_replaceable(path: Path) -> bool:
        with open_table(path, hidden_rows="read" if is_workbook(path) else None, only_sheet=True) as table:
            table.load()
            statuses, folders, _ = (_cells(table, place) for place in table.require(RECORD_COLUMNS))
            done = {
                folder.rpartition("-")[2] for status, folder in zip(statuses, folders, strict=True) if status == DONE
            }
            return done <= keys and all(name in names or _is_result(name, code) for name in table.names)

    return Guard(is_replaceable=is_replaceable)


def _write(to: Path | None, points: Table, others: Columns, jobs: Sequence[Job], workers: Workers) -> None:
    code, ended = workers.code, {outcome.number: outcome for outcome in workers.outcomes}
    outcomes = [ended.get(job.number) for job in jobs]
    results = results_of(outcomes).transpose(0, 2, 1).reshape(len(jobs), -1)
    times = [""] if workers.times is None else [f"_{moment:.12g}" for moment in workers.times]
    outputs = [name + moment for name in code.outputs for moment in times]
    record = (
        [outcome.status if outcome else AWAITED for outcome in outcomes],
        [os.path.relpath(job.folder) for job in jobs],
        [code.identity] * len(jobs),
    )
    names = (*others, *points.names_or("X"), *outputs, *RECORD_COLUMNS)
    inputs = (points.texts[at].cells() if at in points.texts else values for at, values in enumerate(points.values.T))
    columns, labels = [], []
    for column in (*others.values(), *inputs, *results.T, *record):
        texts, codes = np.unique(column, return_inverse=True) if isinstance(column, list) else (None, column)
        columns.append(codes)
        labels.append(None if texts is None else tuple(texts.tolist()))
    write_table(to, names, [np.column_stack(columns)], labels, _guard(jobs, names, code))


def run_points(
    source: Source, workers: Workers, inputs: list[str] | None, categorical: list[str] | None, to: Path | None
) -> str:
    """Return a sentence on what was done."""
    points, others = _read(source, workers.code, inputs, categorical)
    if twice := [name for name in points.names_or("X") if _is_result(name, workers.code)]:
        raise ValueError(f"{listed(twice)} is both an input and an output: rename the output in {workers.code.path}")

    def write_so_far() -> None:
        if to is not None and any(outcome.is_new for outcome in workers.outcomes) and workers.has_result:
            _write(to, points, others, jobs, workers)

    with workers:
        jobs = jobs_for(workers, points, 1)
        if to is not None:
            _guard(jobs, (*others, *points.names_or("X")), workers.code).check(to)
        try:
            run_all(workers, jobs, paced(write_so_far))
        except BaseException:
            write_so_far()
            raise
        _write(to, points, others, jobs, workers)
    return workers.summary()

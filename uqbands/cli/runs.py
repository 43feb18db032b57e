"""From a file and the options about its columns to runs. What was read is said on standard output."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer

from uqbands.data.design import Design
from uqbands.data.runs import LIMITS
from uqbands.data.table import Names, Table, listed
from uqbands.numerics.arrays import Array

from .tables.columns import ID_COLUMN, choose_columns, match_columns, run_label, run_log_column
from .tables.numbers import is_number
from .tables.reader import TableFile, open_table

MOST_TEST_RUNS = 2_000_000


def remark(*lines: str) -> None:
    for line in lines:
        typer.echo(line, err=True)


class ReadRuns(NamedTuple):
    x: Table
    y: Table
    beside: Table | None  # the standard errors, or a long table's times
    categorical: list[int]
    ids: Array | None = None  # of a study's proposals
    are_chosen: bool = False  # by a study, and so no random sample


def places_of(table: TableFile, typed: Sequence[str] | None) -> list[int]:
    return table.require(_split_names(table, typed))


def _split_names(table: TableFile, typed: Sequence[str] | None) -> list[str]:
    return [name for text in typed or () for name in ([text] if table.find(text) is not None else text.split(","))]


def labelled(columns: Sequence[int], labels: Sequence[Names | None]) -> list[int]:
    """Return the columns of a band's inputs that hold text."""
    return [column for column, own in zip(columns, labels, strict=False) if own]


def split_columns(runs: Table, inputs: int, outputs: int) -> tuple[Table, Table, Table | None]:
    """Return the inputs, the outputs and any further columns."""
    places, end = list(range(runs.values.shape[1])), inputs + outputs
    errors = replace(runs.columns(places[end:]), names=None) if places[end:] else None
    return runs.columns(places[:inputs]), runs.columns(places[inputs:end]), errors


def _read(
    table: TableFile, columns: list[int], outputs: Sequence[int], most_rows: int, group: int | None, text: list[int]
) -> tuple[Table, bool]:
    """Also tell whether a study chose the runs. In its own table, runs that are out have no output, and no crash."""
    record = [place for name in ("role", "state") if (place := run_log_column(table, name)) is not None]
    runs = table.read(columns + record, most_rows, group, text + record)
    if not record:
        return runs, False
    words = np.array([runs.words[len(columns) + place].cells() for place in range(len(record))])
    kept = np.isfinite(runs.values[:, outputs]).any(axis=1) | ~np.isin(words, ("awaited", "lost")).any(axis=0)
    kept &= (words != "withdrawn").all(axis=0)
    is_chosen = not np.isin(words[:, kept], ("first", "calibration", "awaited", "done", "crashed", "lost")).all()
    return runs.columns(list(range(len(columns)))).rows(kept), is_chosen


@dataclass(frozen=True)
class Source:
    """A table, and what the user said of its columns."""

    path: Path
    decimal: str | None = None
    sheet: str | None = None
    header: int | None = None
    hidden_rows: str | None = None
    group: str | None = None
    standard_errors: Sequence[str] | None = None
    time: str | None = None

    def opened(self) -> AbstractContextManager[TableFile]:
        return open_table(self.path, self.decimal, self.sheet, self.header, self.hidden_rows)

    def _reserved(self, table: TableFile) -> tuple[int | None, list[int], list[int]]:
        """Return the column of groups, those to read beside the outputs, and all of these."""
        beside = places_of(table, self.standard_errors) if self.time is None else table.require([self.time])
        if self.group is not None:
            group: int | None = table.require([self.group])[0]
        else:
            group = None if self.time is None else run_label(table)
        return group, beside, beside if group is None else [group, *beside]

    def runs(
        self,
        inputs: Sequence[str] | None,
        outputs: Sequence[str] | None,
        categorical: Sequence[str] | None,
        most_rows: int = LIMITS["runs"],
    ) -> ReadRuns:
        with self.opened() as table:
            (group, beside, reserved), named = self._reserved(table), places_of(table, categorical)
            columns = choose_columns(table, _split_names(table, inputs), _split_names(table, outputs), reserved, named)
            if not set(named) <= set(columns.inputs):
                raise ValueError("--categorical names a column that is no input")
            text = [
                own
                for own in columns.inputs
                if table.holds_text(own) and (own in named or not any(map(is_number, table.sample(own))))
            ]
            results = range(len(columns.inputs), len(columns.inputs + columns.outputs))
            runs, are_chosen = _read(table, columns.inputs + columns.outputs + beside, results, most_rows, group, text)
        x, y, further = split_columns(replace(runs, label=table.label), len(columns.inputs), len(columns.outputs))
        typer.echo(
            f"Read {len(x):,} {'runs' if self.time is None else 'rows'}.\nInputs: "
            f"{listed(x.names_or('X'), 200)}\nOutputs: {listed(y.names_or('Y'), 12)}"
        )
        for place in text:
            typer.echo(f"Categories of {table.names[place]}: {listed(x.words[columns.inputs.index(place)].labels, 20)}")
        for note in columns.notes:
            typer.echo(note)
        return ReadRuns(x, y, further, [columns.inputs.index(place) for place in named], are_chosen=are_chosen)

    def matching(
        self, inputs: Names, outputs: Names, labels: Sequence[Names | None], is_quiet: bool = False
    ) -> ReadRuns:
        """Read further runs, whose columns are known."""
        with self.opened() as table:
            group, beside, reserved = self._reserved(table)
            columns = match_columns(table, inputs + outputs, reserved)
            ids = [] if (place := table.find(ID_COLUMN)) is None else [place]
            results, text = range(len(inputs), len(columns.inputs)), labelled(columns.inputs, labels)
            runs, _ = _read(table, columns.inputs + beside + ids, results, MOST_TEST_RUNS, group, text)
        if not is_quiet:
            remark(*columns.notes)
        named = replace(runs, names=inputs + outputs + ("",) * len(beside + ids), label=table.label)
        parts = split_columns(named.columns(list(range(len(columns.inputs + beside)))), len(inputs), len(outputs))
        return ReadRuns(*parts, [], runs.values[:, -1] if ids else None)

    def like(self, design: Design) -> ReadRuns:
        return self.matching(design.input_names, design.output_names, [column.labels for column in design.inputs])

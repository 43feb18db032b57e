"""From a file and the options about its columns to runs. What was read is said on standard output."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer

from uqbands.data.design import Design
from uqbands.data.runs import MAX_SIZES
from uqbands.data.table import Names, Table, listed
from uqbands.numerics.arrays import Array

from .tables.columns import ID_COLUMN, choose_columns, match_columns, run_label, run_log_columns
from .tables.reader import TableFile, open_table

MAX_TEST_RUNS = 2_000_000


def remark(*lines: str) -> None:
    for line in lines:
        typer.echo(line, err=True)


class ReadRuns(NamedTuple):
    x: Table
    y: Table
    beside: Table | None  # the standard errors, then the flags of adaptive runs, then a long table's times
    categorical: list[int]
    ids: Array | None = None  # of a study's proposals
    are_chosen: bool = False  # by a study, and so no random sample


def places_of(table: TableFile, typed: Sequence[str] | None) -> list[int]:
    return table.require(_split_names(table, typed))


def _split_names(table: TableFile, typed: Sequence[str] | None) -> list[str]:
    return [name for text in typed or () for name in ([text] if table.find(text) is not None else text.split(","))]


def split_columns(table: Table, *counts: int) -> list[Table]:
    """Cut a table into parts of so many columns, and a last one with the rest."""
    return [table.columns(part.tolist()) for part in np.split(np.arange(table.values.shape[1]), np.cumsum(counts))]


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
    train_only: str | None = None
    time: str | None = None

    def opened(self) -> AbstractContextManager[TableFile]:
        return open_table(self.path, self.decimal, self.sheet, self.header, self.hidden_rows)

    def _reserved(self, table: TableFile) -> tuple[list[int], list[int]]:
        """Return the columns to read beside the outputs, and the column of groups if there is one."""
        beside = places_of(table, self.standard_errors)
        beside += table.require([name for name in (self.train_only, self.time) if name])
        if self.group is not None:
            return beside, table.require([self.group])
        return beside, [] if self.time is None or (label := run_label(table)) is None else [label]

    def _read(self, table: TableFile, columns: list[int], inputs: int, text: list[int], max_rows: int) -> ReadRuns:
        """Read these columns, of which the first are inputs, and those that go with them.

        In a table that a study wrote, a run that is awaited or lost has no output and did not crash, so it is left out.
        """
        (beside, group), record = self._reserved(table), run_log_columns(table)
        ids = [] if (place := table.find(ID_COLUMN)) is None else [place]
        places, parts = columns + beside + ids + record, (inputs, len(columns) - inputs, len(beside), len(ids))
        runs = table.read(places, max_rows, [*text, *range(sum(parts), len(places))], *group)
        are_chosen = False
        if record:
            _, y, _, _, log = split_columns(runs, *parts)
            cells = np.array([column.cells() for column in log.texts.values()])
            kept = np.isfinite(y.values).any(axis=1) | ~np.isin(cells, ("awaited", "lost")).any(axis=0)
            runs = runs.rows(kept := kept & (cells != "withdrawn").all(axis=0))
            are_chosen = not set(cells[:, kept].flat) <= {"first", "calibration", "awaited", "done", "crashed", "lost"}
        x, y, further, numbers, _ = split_columns(runs, *parts)
        further = replace(further, names=None)
        return ReadRuns(x, y, further if beside else None, [], numbers.values[:, 0] if ids else None, are_chosen)

    def runs(
        self,
        inputs: Sequence[str] | None,
        outputs: Sequence[str] | None,
        categorical: Sequence[str] | None,
        max_rows: int = MAX_SIZES["runs"],
    ) -> ReadRuns:
        """Read the runs to fit a band on, guessing the columns that the user did not name."""
        with self.opened() as table:
            (beside, group), named = self._reserved(table), places_of(table, categorical)
            typed = _split_names(table, inputs), _split_names(table, outputs)
            x_columns, y_columns, notes = choose_columns(table, *typed, beside + group, named)
            if not set(named) <= set(x_columns):
                raise ValueError("--categorical names a column that is no input")
            text = [
                place
                for place, column in enumerate(x_columns)
                if (table.holds_text if column in named else table.holds_only_text)(column)
            ]
            runs = self._read(table, x_columns + y_columns, len(x_columns), text, max_rows)
        x_names, y_names = runs.x.names_or("X"), runs.y.names_or("Y")
        lines = [f"Read {len(runs.x):,} {'runs' if self.time is None else 'rows'}."]
        lines += [f"Inputs: {listed(x_names, 200)}", f"Outputs: {listed(y_names, 12)}"]
        lines += [f"Categories of {x_names[place]}: {listed(runs.x.texts[place].labels, 20)}" for place in text]
        typer.echo("\n".join(lines + notes))
        return runs._replace(categorical=list(map(x_columns.index, named)))

    def matching(
        self, inputs: Names, outputs: Names, labels: Sequence[Names | None], is_quiet: bool = False
    ) -> ReadRuns:
        """Read further runs, whose columns are known."""
        with self.opened() as table:
            columns, notes = match_columns(table, inputs + outputs, [*chain(*self._reserved(table))])
            text = [place for place, texts in enumerate(labels) if texts]
            runs = self._read(table, columns, len(inputs), text, MAX_TEST_RUNS)
        remark(*[] if is_quiet else notes)
        return runs._replace(x=replace(runs.x, names=inputs), y=replace(runs.y, names=outputs))

    def like(self, design: Design) -> ReadRuns:
        return self.matching(design.input_names, design.output_names, [column.labels for column in design.inputs])

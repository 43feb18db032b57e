"""From a file and the options about its columns to runs. What was read is said on standard output."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer

from uqbands.data.meshes import Mesh, same_nodes
from uqbands.data.outputs import MAX_CELLS
from uqbands.data.runs import MAX_SIZES
from uqbands.data.table import Names, Table, listed
from uqbands.tables.columns import (
    AWAITED,
    ID_COLUMN,
    RECORD_COLUMNS,
    SIMULATOR_COLUMN,
    choose_columns,
    data_columns,
    match_columns,
    run_label,
    run_log_columns,
)
from uqbands.tables.joining import joined
from uqbands.tables.reader import TableFile, is_workbook, open_table
from uqbands.validation.determined import determined_columns

from .gradients import Derivatives, arranged, derivatives_in
from .layouts import ReadRuns, laid_out, named_range, node_columns
from .run_files import columns_in, outputs_in, paths_in
from .typed import refuse_unused

MAX_TEST_RUNS, MAX_LONG_ROWS = 2_000_000, 20_000_000


def remark(*lines: str) -> None:
    for line in lines:
        typer.echo(line, err=True)


def places_of(table: TableFile, typed: Sequence[str] | None) -> list[int]:
    return table.require(_split_names(table, typed))


def _split_names(table: TableFile, typed: Sequence[str] | None) -> list[str]:
    """Read names with commas between them, any of which may be a range, FIRST:LAST."""
    parts = [name for text in typed or () for name in ([text] if table.find(text) is not None else text.split(","))]
    return [name for part in parts for name in (table.find(part) is None and named_range(table, part)) or [part]]


def _check_inputs_are_no_results(x: Table, before_outputs: int) -> None:
    if found := determined_columns(x.values, before_outputs):
        names = x.names_or("X")
        sure = names[: min(found[0], before_outputs or found[0])]
        raise ValueError(
            f"the other inputs determine the column(s) {listed(repr(names[place]) for place in found)}. Are they "
            f"results too? A band that reads them cannot predict a new run. Name the inputs, as in --inputs "
            f"'{sure[0]}:{sure[-1]}', or --inputs '{names[0]}:{names[-1]}' if all are known before a run. "
            "Name any derivatives in --gradients"
        )


def _with_labels(table: Table, places: Sequence[int]) -> Table:
    """Keep these columns' text, even where it could be read as numbers."""
    return replace(table, texts={**table.texts, **{at: table.texts[at]._replace(is_text=True) for at in places}})


class Results(NamedTuple):
    """A second table, with the outputs of the runs, and the column that says which run each row is."""

    path: Path | None = None
    sheet: str | None = None
    header: int | None = None
    transpose: bool = False
    id: str | None = None


def split_columns(table: Table, *counts: int) -> list[Table]:
    """Cut a table into parts of so many columns, and a last one with the rest."""
    return [table.columns(part.tolist()) for part in np.split(np.arange(table.values.shape[1]), np.cumsum(counts))]


@dataclass(frozen=True)
class Source:
    """A table, and what the user said of its columns.

    `fields` are a wide table's ranges or patterns of columns, and `time` is a long table's column. With
    `files`, the table has the inputs alone, and `time` is a column of each run's file.
    """

    path: Path
    decimal: str | None = None
    sheet: str | None = None
    header: int | None = None
    hidden_rows: str | None = None
    group: str | None = None
    standard_errors: Sequence[str] | None = None
    fields: Sequence[str] | None = None
    time: str | None = None
    train_only: str | None = None
    transpose: bool = False
    results: Results = field(default_factory=Results)
    files: str | None = None
    drop_failed: bool = False  # whether a run's file may be missing
    gradients: Sequence[str] | None = None  # if it is empty, their columns are found by their names

    def __post_init__(self) -> None:
        about = {f"results_{name}": getattr(self.results, name) for name in ("sheet", "header", "transpose")}
        refuse_unused("without --results", self.results.path is None, id=self.results.id, **about)
        refuse_unused("with --files", self.files is not None, field=self.fields, results=self.results.path)
        refuse_unused("for a curve", self.has_curves, gradients=self.gradients or None)
        if self.fields and self.time is not None:
            raise ValueError("give --field for a wide table or --time for a long one, not both")

    @property
    def has_curves(self) -> bool:
        return bool(self.fields) or self.time is not None or self.files is not None

    @contextmanager
    def opened(self, is_quiet: bool = False) -> Iterator[TableFile]:
        layout = self.decimal, self.sheet, self.header, self.hidden_rows
        with open_table(self.path, *layout, transpose=self.transpose) as table:
            if self.files is not None:
                table.load()  # its rows are read twice
            if (path := (results := self.results).path) is not None:
                layout = self.decimal, results.sheet, results.header, self.hidden_rows if is_workbook(path) else None
                with open_table(path, *layout, transpose=results.transpose) as second:
                    second.load()  # so that its faults bear its own name
                table, how = joined(table, second, results.id, self.time is not None)
                remark(*[] if is_quiet else [how])
            yield table

    def _reserved(self, table: TableFile) -> list[list[int]]:
        """Return the columns of standard errors, of flags for adaptive runs, of times and of groups."""
        errors: list[int] = []
        for text in self.standard_errors or ():
            is_pattern = self.fields and table.find(text.split(",")[0]) is None and table.find(text) is None
            errors += places_of(table, node_columns(table, text) if is_pattern else [text])
        named = self.train_only, self.time if self.files is None else None, self.group
        flags, times, groups = ([] if name is None else table.require([name]) for name in named)
        if times and not groups and (label := run_label(table)) is not None:
            groups = [label]
        return [errors, flags, times, groups]

    def _derivatives(self, table: TableFile, taken: Collection[int]) -> list[Derivatives]:
        return derivatives_in(table, None if self.has_curves else self.gradients, taken)

    def _beside(self, table: TableFile, named: Iterable[str]) -> list[int]:
        """Return the columns that are neither inputs nor outputs, given the names of some that are."""
        taken = [place for name in named if (place := table.find(name)) is not None]
        return list(chain(*self._reserved(table), *(group.columns for group in self._derivatives(table, taken))))

    def _read(
        self, table: TableFile, inputs: list[int], outputs: list[int], text: list[int], max_rows: int
    ) -> ReadRuns:
        """Read these columns, and those that go with them.

        In a table that a study wrote, a run that is awaited or lost has no output and did not crash, so it is left out.
        """
        if (status := table.find(RECORD_COLUMNS[0])) is not None and AWAITED in (
            row.cells[status] for row in table.load()
        ):
            raise ValueError("some of its runs are awaited: let `uqbands run` finish, or remove their rows")
        (*beside, groups), record = self._reserved(table), run_log_columns(table)
        own = ([] if (place := table.find(name)) is None else [place] for name in (ID_COLUMN, SIMULATOR_COLUMN))
        derivatives = self._derivatives(table, inputs + outputs)
        parts = [inputs, outputs, [place for group in derivatives for place in group.columns], *beside, *own]
        places, sizes = list(chain(*parts, record)), list(map(len, parts))
        runs = table.read(places, max_rows, [*text, *range(sum(sizes[:-1]), len(places))], *groups)
        are_chosen = False
        if record:
            _, y, *_, log = split_columns(runs, *sizes)
            cells = np.array([column.cells() for column in log.texts.values()])
            kept = np.isfinite(y.values).any(axis=1) | ~np.isin(cells, ("awaited", "lost")).any(axis=0)
            runs = runs.rows(kept := kept & (cells != "withdrawn").all(axis=0))
            are_chosen = not set(cells[:, kept].flat) <= {"first", "calibration", "awaited", "done", "crashed", "lost"}
        x, y, slopes, errors, flags, times, ids, made_by, _ = split_columns(runs, *sizes)
        flagged, numbers = (part.values[:, 0] if part.names else None for part in (flags, ids))
        stated = replace(errors, names=None) if errors.names else None
        simulators = made_by.texts[0].labels if made_by.names else ()
        found = ReadRuns(x, y, stated, flagged, times if times.names else None, numbers, are_chosen, simulators)
        return found._replace(derivatives=(derivatives, slopes))

    def _with_files(self, table: TableFile, runs: ReadRuns, outputs: Names) -> ReadRuns:
        if self.files is None:
            return runs
        by_line = paths_in(table, self.files, self.path.parent)
        paths = [by_line[line] for line in runs.x.row_numbers()]
        y, names = outputs_in(paths, self.time, outputs, self.decimal, self.drop_failed)
        return runs._replace(y=y, names=names, errors=None if runs.errors is None else runs.errors.values[:, None])

    def runs(
        self,
        inputs: list[str] | None,
        outputs: list[str] | None,
        categorical: list[str] | None,
        declared: Mapping[str, Names | None] | None = None,
    ) -> ReadRuns:
        """Read the runs to fit a band on, guessing the columns that the user did not name.

        `declared` are the categorical inputs of a file of laws, with their labels if those are text.
        """
        if self.fields and outputs:
            raise ValueError("--field names the outputs of a wide table: leave --output out")
        with self.opened() as table:
            nodes = [node_columns(table, pattern) for pattern in self.fields or ()]
            typed = _split_names(table, inputs), _split_names(table, sum(nodes, ()) or outputs)
            reserved, named = self._beside(table, chain(*typed)), places_of(table, categorical)
            allowed = table.require(typed[0]) or range(len(table.names))
            stated = {
                place: labels for name, labels in (declared or {}).items() if (place := table.find(name)) in allowed
            }
            named += [place for place in stated if place is not None]
            if self.files is None:
                x_columns, y_columns, notes = choose_columns(table, *typed, reserved, named)
            else:
                others = data_columns(table, [*reserved, *named, *columns_in(table, self.files)])
                x_columns, y_columns, notes = table.require(typed[0]) or sorted({*others, *named}), [], []
            if not set(named) <= set(x_columns):
                raise ValueError("--categorical names a column that is no input")
            is_text = ((table.holds_text if place in named else table.holds_only_text)(place) for place in x_columns)
            labelled = [at for at, place in enumerate(x_columns) if stated.get(place)]
            text = sorted({*compress(range(len(x_columns)), is_text), *labelled})
            max_rows = MAX_SIZES["runs"] if self.time is None else MAX_LONG_ROWS
            runs = self._read(table, x_columns, y_columns, text, max_rows)
        runs = self._with_files(table, runs._replace(x=_with_labels(runs.x, labelled)), tuple(typed[1]))
        x_names, y_names = runs.x.names_or("X"), runs.names if self.files else runs.y.names_or("Y")
        lines = [f"Read {len(runs.x):,} {'runs' if self.time is None or self.files else 'rows'}."]
        lines += [f"Inputs: {listed(x_names, 200)}", *[f"Outputs: {listed(y_names, 12)}"] * bool(y_names)]
        lines += [f"Categories of {x_names[place]}: {listed(runs.x.texts[place].labels, 20)}" for place in text]
        runs = runs._replace(categorical=list(map(x_columns.index, named)))
        gradients, taken = arranged(runs.derivatives, runs.x, y_names, {*text, *runs.categorical})
        typer.echo("\n".join(lines + taken + notes))
        runs = runs._replace(gradients=gradients)
        if self.files is not None:
            return runs
        runs = laid_out(runs, nodes)
        if not inputs and self.results.path is None:
            _check_inputs_are_no_results(runs.x, sum(place < min(y_columns) for place in x_columns))
        return runs

    def candidates(self, inputs: Names | None, categorical: Sequence[str]) -> Table:
        """Read a table of inputs alone: these or, failing them, every column that holds data."""
        with self.opened() as table:
            named = places_of(table, categorical)
            columns = (
                sorted({*data_columns(table, named), *named}) if inputs is None else match_columns(table, inputs)[0]
            )
            labelled = [at for at, place in enumerate(columns) if place in named and table.holds_labels(place)]
            text = [at for at, place in enumerate(columns) if at in labelled or table.holds_only_text(place)]
            found = _with_labels(table.read(columns, MAX_SIZES["runs"], text), labelled)
        if inputs is None:
            remark(f"Read {len(found):,} candidates, with the inputs {listed(found.names_or('X'), 200)}.")
        return found if inputs is None else replace(found, names=inputs)

    def nodes(self) -> Table:
        """Read a table with a row for each node, and a column for each coordinate."""
        with self.opened() as table:
            return table.read(data_columns(table, []), MAX_CELLS)

    def _inputs_of_coarse_code(
        self, inputs: Names, outputs: Names, labels: Sequence[Names | None]
    ) -> tuple[Names, Sequence[Names | None]]:
        """Keep the inputs that its table has, and their labels. If it has other columns, one may be misspelt."""
        with self.opened(is_quiet=True) as table:
            columns = list(map(table.find, inputs + outputs))
            others = data_columns(table, [place for place in columns if place is not None])
        has = [place is not None for place in columns[: len(inputs)]]
        if others or all(has) or not any(has):
            return inputs, labels
        lacking = listed(name for name, is_there in zip(inputs, has, strict=True) if not is_there)
        remark(f"{self.path} has no column {lacking}, so that code is taken not to depend on it.")
        return tuple(compress(inputs, has)), list(compress(labels, has))

    def outputs_beside(self, inputs: Names) -> Names:
        """Name the outputs of a study's first results: every other column that holds data."""
        with self.opened(is_quiet=True) as table:
            if self.fields:
                return ()
            taken = [*table.require(inputs), *self._beside(table, inputs)]
            names = tuple(
                table.names[place] for place in data_columns(table, taken) if not table.holds_only_text(place)
            )
            if not names:
                raise ValueError(f"it has no column of results beside {listed(inputs)}")
        remark(f"Outputs: {listed(names, 12)}")
        return names

    def matching(
        self,
        inputs: Names,
        outputs: Names,
        labels: Sequence[Names | None],
        mesh: Mesh | None = None,
        is_quiet: bool = False,
        is_coarse: bool = False,
    ) -> ReadRuns:
        """Read further runs, with known columns and, if they are fields, on a known `mesh`."""
        if is_coarse:
            inputs, labels = self._inputs_of_coarse_code(inputs, outputs, labels)
        components = outputs[:-1] if mesh is not None and mesh.has_end else outputs
        with self.opened() as table:
            nodes = [node_columns(table, pattern) for pattern in self.fields or ()]
            outputs = () if self.files else sum(nodes, ()) or components
            columns, notes = match_columns(table, inputs + outputs, self._beside(table, inputs + outputs))
            text = [place for place, texts in enumerate(labels) if texts]
            max_rows = MAX_TEST_RUNS if self.time is None else MAX_LONG_ROWS
            runs = self._read(table, columns[: len(inputs)], columns[len(inputs) :], text, max_rows)
        runs = runs._replace(x=replace(runs.x, names=inputs), y=replace(runs.y, names=outputs))
        gradients, taken = arranged(runs.derivatives, runs.x, outputs, text)
        remark(*[] if is_quiet else taken + notes)
        runs = runs._replace(gradients=gradients)
        if self.files is not None:
            return self._with_files(table, runs, components)
        runs = laid_out(runs, nodes)
        if nodes and sorted(found := list(map(str.casefold, runs.names))) == sorted(map(str.casefold, components)):
            order = [found.index(name.casefold()) for name in components]
            errors = runs.errors if runs.errors is None or runs.errors.shape[2] == 1 else runs.errors[..., order]
            runs = runs._replace(y=runs.y[..., order], errors=errors, names=components)
        if (
            runs.times is None
            or mesh is None
            or len(mesh.axes) > 1
            or same_nodes(times := mesh.whole.vertices, runs.times.values)
        ):
            return runs
        if mesh.has_own_times:
            return runs.with_own_times()
        raise ValueError(f"{self.path} has other times than the {len(times):,} expected: {listed(times[:, 0], 12)}")

"""A design: the user's runs, checked, named and grouped."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np

from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Indices, Mask

from .categories import (
    Inactivity,
    check_all_or_none,
    inactive_cells,
    inactivities,
    with_codes,
    with_known_codes,
    with_placeholders,
)
from .columns import Column, Encoding
from .crash_codes import CrashCodes
from .domain import Axes, Domain
from .gradients import by_feature, gradients_of
from .outputs import FieldCells, Response, limits_of
from .patterns.recognition import Pattern, recognise
from .provenance import Provenance
from .repeats import (
    exact_repeats,
    first_rows,
    group_equal_rows,
    identical_rows,
    in_order_seen,
    reused_rows,
    seen_rows,
    shared_inputs,
    spans,
)
from .runs import Batch, Outcome, Role, RunTable, check_paired, check_sizes
from .table import Names, Table, as_table, listed, with_text


@dataclass(frozen=True, eq=False)
class Design:
    """`table` has every row that the user gave; `runs`, `x`, `y` and `groups` have those that are used.

    `pattern` describes the runs that may calibrate. `mean_inputs` are those that the user's own metamodel was trained
    at, where they are known.
    """

    inputs: tuple[Column, ...]
    response: Response
    table: RunTable
    pattern: Pattern
    encoding: Encoding
    units: Names  # of the inputs, then of the outputs: empty where none is known
    crash_codes: CrashCodes
    inactive: tuple[Inactivity, ...] = ()
    mean_inputs: Array | None = None
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def build(
        cls, inputs: Table, outputs: Table, categorical: Any = None, limits: Any = None, failed: Any = None, **told: Any
    ) -> Self:
        """`told` are the options of `Batch`. The `outputs` of a field are `FieldCells`."""
        cells = outputs if isinstance(outputs, FieldCells) else None
        names, mesh = (outputs.names_or("Y"), None) if cells is None else (cells.components, cells.mesh)
        check_sizes(inputs, len(names))
        inputs, categories = with_codes(inputs, categorical)
        check_paired(inputs, outputs)
        inactive = tuple(inactivities(inputs.values, categories))
        inputs = replace(inputs, values=with_placeholders(inactive, inputs.values))
        check_all_or_none(inputs, categories)
        response = Response(names, limits_of(limits, names), mesh)
        codes = CrashCodes.stated(failed, len(names)).with_those_in(inputs.values, outputs.values, response.limits)
        design = replace(cls._of(Batch(inputs, outputs, **told), categories, response, codes), inactive=inactive)
        design._check_no_category_is_empty()
        return design

    def _check_no_category_is_empty(self) -> None:
        for place, column in self.categories.items():
            if empty := [repr(column.label_of(code)) for code in column.codes.values() if code not in self.x[:, place]]:
                raise ValueError(
                    f"every run of the category {listed(empty)} of {column.name!r} failed, so nothing can be predicted "
                    "there: add runs that succeed, or remove its rows" + self._on_codes()
                )

    def _on_codes(self) -> str:
        return "".join(f". {line[:-1]}" for line in islice(self.crash_codes.remarks(self.y, self.output_names), 1))

    def codes_beside(self, inputs: Table, outputs: Table) -> CrashCodes:
        """Return the crash codes, with any that further runs reveal."""
        check_paired(inputs, outputs)
        x, y = np.vstack([self.table.x, inputs.values]), np.vstack([self.table.y, outputs.values])
        return self.crash_codes.with_those_in(x, y, self.limits)

    def further(
        self, inputs: Any, outputs: Any, purpose: str, drop_failed: bool, groups: Any, standard_errors: Any
    ) -> Self:
        """Return the design of further runs, with these columns and limits."""
        self.check_errors_given(standard_errors, purpose)
        tables = self.like(inputs, outputs, purpose)
        check_sizes(tables[0], len(self.output_names))
        declared = "random" if self.pattern.declared == "random" else "auto"
        batch = Batch(*tables, drop_failed, groups, standard_errors, declared)
        return self._of(batch, self.categories, self.response, self.codes_beside(*tables))

    def added_runs(self, inputs: Any, outputs: Any, drop_failed: bool, groups: Any, standard_errors: Any) -> RunTable:
        """Return a further batch of runs, which may all have failed."""
        points, values = self.like(inputs, outputs, "new")
        failed = self.codes_beside(points, values).marking(values.values) | (values.failed() & drop_failed)
        if not failed.all():
            return self.further(points, values, "new", drop_failed, groups, standard_errors).table
        errors = np.full((len(points), self.table.errors.shape[1]), np.nan)
        return RunTable.of(points, values, errors, np.arange(len(points)), ~failed)

    @classmethod
    def _of(cls, batch: Batch, categories: Mapping[int, Column], response: Response, codes: CrashCodes) -> Self:
        (table, found), (inputs, outputs) = batch.checked(response, codes), batch[:2]
        response.check_limits(outputs, table.outcomes == Outcome.USED)
        response.check_errors((used := table.having(Outcome.USED)).y, used.errors)
        columns = tuple(categories.get(place, column) for place, column in enumerate(found.columns))
        # Nothing lies between two categories, and a field's band is not widened between levels.
        gridded = [place for place in found.pattern.gridded if place not in categories and response.mesh is None]
        units = (*(inputs.units or [""] * len(columns)), *(outputs.units or [""] * len(response.names)))
        pattern = replace(found.pattern, gridded=tuple(gridded))
        return cls(columns, response, _without_duplicates(table), pattern, Encoding.of(columns), units, codes)

    @property
    def output_names(self) -> Names:
        return self.response.names

    @property
    def limits(self) -> Array:
        return self.response.limits

    @cached_property
    def categories(self) -> dict[int, Column]:
        return {place: column for place, column in enumerate(self.inputs) if column.is_category}

    @property
    def has_errors(self) -> bool:
        return self.table.errors.shape[1] > 0

    @property
    def has_gradients(self) -> bool:
        return bool(np.isfinite(self.table.gradients).any())

    def with_gradients(self, given: Any, inputs: Table) -> Self:
        """Take the user's `gradients=` for the rows `inputs`. A run that has copies keeps any that one of them has."""
        gradients = gradients_of(given, inputs, self.inputs, self.response)
        if given is not None and np.isnan(gradients).all():
            raise ValueError(f"no derivative is known: they are all NaN. Leave {option('gradients=')} out")
        for row in np.flatnonzero(self.table.outcomes == Outcome.DUPLICATE) if gradients.size else ():
            first = (self.table.x == self.table.x[row]).all(axis=1).argmax()
            gradients[first] = np.where(np.isnan(gradients[first]), gradients[row], gradients[first])
        return replace(self, table=replace(self.table, gradients=gradients))

    def gradients_of_output(self, output: int) -> Array | None:
        """Return the used runs', by feature. An input that has no effect has no derivative."""
        found = by_feature(self.runs.gradients, output, len(self.inputs), len(self.encoding.sources))
        if found is not None:
            found[:, : len(self.inputs)][inactive_cells(self.inactive, self.x)] = np.nan
        return found

    def check_errors_given(self, standard_errors: Any, purpose: str) -> None:
        if self.has_errors and standard_errors is None:
            raise ValueError(f"the band's runs have standard errors, so the {purpose} runs need theirs too")
        if standard_errors is not None and not self.has_errors:
            raise ValueError(f"the band's runs have no standard errors, so the {purpose} runs cannot have any")

    def features(self, points: Array) -> Array:
        """Return what the models read of these points."""
        return self.encoding.features(with_placeholders(self.inactive, points))

    def canonical(self, points: Array) -> Array:
        """Return the points with each inactive input at the value that the runs have there."""
        return with_placeholders(self.inactive, points)

    @cached_property
    def runs(self) -> RunTable:
        return self.table.having(Outcome.USED)

    @property
    def x(self) -> Array:
        return self.runs.x

    @property
    def y(self) -> Array:
        return self.runs.y

    @cached_property
    def groups(self) -> Indices:
        """From 0, with no number left out."""
        return np.unique(self.runs.groups, return_inverse=True)[1]

    @cached_property
    def points(self) -> Indices:
        """Equal numbers mark equal inputs."""
        return group_equal_rows(self.x)

    @property
    def group_count(self) -> int:
        return int(self.groups.max(initial=-1)) + 1

    @cached_property
    def input_names(self) -> Names:
        return tuple(column.name for column in self.inputs)

    @property
    def chosen(self) -> Mask:
        """Mark the runs that were not drawn at random."""
        return self.runs.roles == Role.ADAPTIVE

    @property
    def adaptive(self) -> Mask:
        """Mark the runs that only train."""
        return self.chosen & (not self.is_pooled)

    @property
    def is_pooled(self) -> bool:
        """Whether chosen runs calibrate too, since a study's proof is still to come or was given up."""
        return self.pattern.flaw in ("pending", "waived")

    @property
    def set_aside(self) -> Mask:
        """Mark the runs that calibrate whatever the seed."""
        return np.isin(self.runs.roles, (Role.GIVEN, Role.RESERVED))

    @property
    def has_runs_set_aside(self) -> bool:
        """Whether calibration runs were named, even if none of them can be used."""
        return bool(np.isin(self.table.roles, (Role.GIVEN, Role.RESERVED)).any())

    def why_fewer(self) -> str:
        """Return sentences, to follow an error's, on why the rows count for fewer runs."""
        reasons = ""
        if known := len(self.rows_of(Outcome.KNOWN)):
            reasons += (
                f". The model was fitted on {known} of the given runs, or at their inputs: those cannot calibrate"
            )
        if failed := len(self.rows_of(Outcome.FAILED)):
            reasons += f". {failed} failed run(s) were left out{self._on_codes()}"
        if self.pattern.grouping != "inputs":
            reasons += f". {self.pattern.describe_groups(self.input_names)}"
        if self.pattern.grouping not in ("inputs", "labels"):
            reasons += f". If that is wrong, give each independent run a label of its own in {option('groups=')}"
        return reasons

    def row_numbering(self) -> str:
        """Return a sentence, to follow a list of rows, if some rows are those of separate calibration runs."""
        is_given, rows = self.table.roles == Role.GIVEN, self.table.rows
        first = rows[: is_given.argmax()].max(initial=-1) + 1
        is_shifted = is_given.any() and rows[is_given].min() >= first  # it is not in a file of version 3 or earlier
        return f" Row r of the separate calibration runs is numbered {first} + r." if is_shifted else ""

    def rows_of(self, outcome: Outcome) -> Indices:
        return self.table.rows[self.table.outcomes == outcome]

    def matched(self, data: Any, label: str = "the new points") -> Table:
        """Return the user's points with this design's columns."""
        count = len(self.inputs)
        if hasattr(data, "iloc") and set(self.input_names) < set(data.keys()):
            data = data.filter(self.input_names)  # the other columns need not be numbers
        table = with_text(data, label, count, copy=False).matched(self.input_names, count)
        table = with_known_codes(table, self.inputs) if self.categories or table.texts else table
        return replace(table, values=with_placeholders(self.inactive, table.values, True)) if self.inactive else table

    def like(self, inputs: Any, outputs: Any, purpose: str) -> tuple[Table, Table]:
        """Return further runs with this design's columns."""
        names = self.output_names if self.response.mesh is None else None
        points = self.matched(with_text(inputs, f"the {purpose} inputs"))
        points = replace(points, values=self.canonical(points.values))
        return points, as_table(outputs, f"the {purpose} outputs").matched(names, self.y.shape[1])

    def is_random_sample(self, rows: Mask) -> bool:
        """Tell whether these rows of the table pass for one."""
        table = self.table[rows]
        used = table.outcomes == Outcome.USED
        if not used.any():
            return False
        found = recognise(table.x, self.input_names, used, used, table.groups, declared=self.pattern.declared)
        return found.pattern.flaw is None

    def subset(self, kept: Mask, gridded: tuple[int, ...]) -> Self:
        """Return the design of some used runs, to be widened between the levels that they have of these inputs."""
        runs = self.runs[kept]
        inputs = tuple(column.narrowed_to(values) for column, values in zip(self.inputs, runs.x.T, strict=True))
        gridded = tuple(place for place in gridded if inputs[place].levels is not None)
        return replace(self, inputs=inputs, table=runs, pattern=replace(self.pattern, gridded=gridded))

    def _extended(self, more: RunTable, role: Role) -> Self:
        added = replace(
            more, groups=more.groups + self.table.groups.max(initial=-1) + 1, roles=np.full(len(more), role)
        )
        table = self.table + added
        codes = self.crash_codes.with_those_in(table.x, table.y, self.limits)
        outcomes = np.where(codes.marking(table.y), Outcome.FAILED, table.outcomes)
        return replace(self, table=replace(table, outcomes=outcomes), crash_codes=codes)

    def with_calibration_runs(self, given: Self) -> Self:
        """Append the user's calibration runs, numbered after the others. The guarantee now rests on their pattern."""
        inputs = tuple(replace(column, name=name) for column, name in zip(given.inputs, self.input_names, strict=True))
        known = self.is_known(given.x, given.pattern.run_inputs)
        table = given._leaving_out(known).table
        joined = self._extended(replace(table, rows=self.table.rows.max() + 1 + table.rows), Role.GIVEN)
        pattern = replace(given.pattern, gridded=(), declared=self.pattern.declared)
        return replace(joined, inputs=inputs, pattern=pattern)

    def reserving(self, calibrating: Indices) -> Self:
        """Set these used runs aside for good. That is too late if some were chosen adaptively already."""
        if self.has_runs_set_aside:
            return self
        roles = np.where(np.isin(self.table.groups, self.runs.groups[calibrating]), Role.RESERVED, self.table.roles)
        reserved = replace(self, table=replace(self.table, roles=roles))
        return reserved.flawed("adaptive") if self.adaptive.any() else reserved

    def pooled(self, flaw: str) -> Self:
        """Let every run calibrate, and prove nothing. Only runs that were a random sample are still taken for one."""
        was_random = (self.table.roles == Role.FREE) & (self.is_pooled or self.pattern.flaw is None)
        table = replace(self.table, roles=np.where(was_random, Role.FREE, Role.ADAPTIVE))
        return replace(self, table=table, pattern=replace(self.pattern, flaw=flaw))

    def calibrating_at(self, x: Array) -> Self:
        """Set aside the runs at these inputs, which were drawn at random. The guarantee now rests on them alone."""
        is_drawn = np.isin(self.table.groups, self.table.groups[identical_rows(x, self.table.x)])
        table = replace(self.table, roles=np.where(is_drawn, Role.RESERVED, self.table.roles))
        return replace(self, table=table, pattern=replace(self.pattern, flaw=None, gridded=(), base_point=None))

    def flawed(self, flaw: str) -> Self:
        """Record why the runs are no random sample, unless a reason is known already."""
        return replace(self, pattern=replace(self.pattern, flaw=self.pattern.flaw or flaw))

    def without(self, x: Array, y: Array) -> Self:
        """Forget these runs: crashes whose results have come after all, or added results that were withdrawn."""
        table = self.table
        kept = (table.outcomes != Outcome.FAILED) & (table.roles != Role.ADAPTIVE)
        gone = identical_rows(_comparable(x, y), _comparable(table.x, table.y))
        return replace(self, table=table[kept | ~gone])

    def with_adaptive_runs(self, added: RunTable) -> Self:
        """Append runs that only train. A calibration run at one of their inputs can no longer calibrate."""
        used = added.having(Outcome.USED)
        if (known := self.set_aside & bool(len(used))).any():
            known[known] = reused_rows(np.repeat(used.x, used.counts, axis=0), self.x[known])
        renumbered = replace(added, rows=self.table.rows.max(initial=-1) + 1 + np.arange(len(added)))
        return self._leaving_out(known)._extended(renumbered, Role.ADAPTIVE)

    def around_fitted_mean(self, mean_inputs: Array) -> Self:
        """Leave out the groups that the user's metamodel was trained at, be it at other time steps."""
        design = replace(self, mean_inputs=mean_inputs)
        return design._leaving_out(design._is_known_to_mean(self.x))

    def _leaving_out(self, known: Mask) -> Self:
        """Whatever has seen one run of a group knows much of the others."""
        outcomes = self.table.outcomes.copy()
        outcomes[np.flatnonzero(outcomes == Outcome.USED)[np.isin(self.groups, self.groups[known])]] = Outcome.KNOWN
        return replace(self, table=replace(self.table, outcomes=outcomes))

    def run_keys(self, others: Array, *run_inputs: tuple[int, ...]) -> list[list[int]]:
        """Return the sets of inputs that name a run, beyond its time, in this design or in a table of other runs."""
        every = np.ones(len(others), bool)
        theirs = recognise(others, self.input_names, every, every, None).pattern.run_inputs
        keys = {self.pattern.run_inputs, theirs, shared_inputs(others, self.x), *run_inputs}
        return [list(key) for key in sorted(keys) if key]

    def _is_known_to_mean(self, x: Array, run_inputs: tuple[int, ...] = ()) -> Mask:
        if (seen := self.mean_inputs) is None:
            return np.zeros(len(x), bool)
        by_run = (seen_rows(seen[:, key], x[:, key]) for key in self.run_keys(seen, run_inputs))
        return np.any([reused_rows(seen, x), *by_run], axis=0)

    def is_known(self, x: Array, run_inputs: tuple[int, ...] = ()) -> Mask:
        """Mark the points that the model has seen, or that are further steps of a run that it has seen."""
        known = self._is_known_to_mean(x, run_inputs)
        if columns := list(self.pattern.run_inputs):
            return known | reused_rows(self.x[first_rows(self.groups)][:, columns], x[:, columns])
        return known | reused_rows(np.repeat(self.x, self.runs.counts, axis=0), x)

    def knowing(self, x: Array) -> Self:
        """Add to the inputs that the user's metamodel was trained at."""
        if self.mean_inputs is not None:
            x = np.vstack([self.mean_inputs, x[~seen_rows(self.mean_inputs, x)]])
        return replace(self, mean_inputs=x) if len(x) else self

    @cached_property
    def domain(self) -> Domain:
        spanning, base_point = np.isin(self.table.outcomes, (Outcome.USED, Outcome.KNOWN)), self.pattern.base_point
        axes = None if base_point is None else Axes(base_point, spans(self.x))
        return Domain(self.table.x[spanning], self.table.groups[spanning], self.inputs, axes)

    def outside(self, points: Array) -> Mask:
        return self.domain.outside(self.canonical(points))


def _comparable(x: Array, y: Array) -> Array:
    return np.hstack([x, np.where(np.isfinite(y), y, np.inf)])


def _without_duplicates(table: RunTable) -> RunTable:
    """Let one run stand for its exact copies. No other run's output has a say in that."""
    used = np.flatnonzero(table.outcomes == Outcome.USED)
    points = in_order_seen(group_equal_rows(table.x[used]) * len(table) + table.groups[used])
    copies = exact_repeats(points, table.having(Outcome.USED).y)
    counts, outcomes = table.counts.copy(), table.outcomes.copy()
    counts[used[first_rows(points)]] += np.bincount(points, copies).astype(np.intp)
    counts[used[copies]], outcomes[used[copies]] = 0, Outcome.DUPLICATE
    return replace(table, counts=counts, outcomes=outcomes)

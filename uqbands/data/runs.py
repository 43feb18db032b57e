"""The user's runs, row by row, and the checks that they must pass."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np

from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Indices, Mask

from .crash_codes import CrashCodes
from .gradients import joined
from .options import check_choice
from .outputs import LARGEST_VALUE, Response
from .patterns.recognition import DECLARABLE, recognise
from .repeats import in_order_seen, one_of_each
from .table import Table, TextColumn, check_same_order, index_of, listed

MAX_SIZES = {"runs": 200_000, "inputs": 200, "outputs": 5000}
SMALLEST_RANGE = 1e-100  # squares must stay above zero


class Role(IntEnum):
    FREE = 0  # may train or calibrate
    ADAPTIVE = 1  # chosen by looking at earlier outputs, so it only trains
    GIVEN = 2  # one of the user's separate calibration runs
    RESERVED = 3  # drawn from the free runs to calibrate, before any run was proposed


class Outcome(IntEnum):
    USED = 0
    FAILED = 1  # it has NaN or infinite values, or a crash code
    DUPLICATE = 2  # an earlier run has the same inputs and outputs, and stands for it
    KNOWN = 3  # it should calibrate, but the model was trained at its input


@dataclass(frozen=True, eq=False)
class RunTable:
    """Every array has one row for each run. What is observed of a run has a column for each cell of the response."""

    x: Array
    y: Array
    errors: Array  # the standard errors of y, or no column
    gradients: Array  # see `data.gradients`
    rows: Indices  # the user's numbers
    groups: Indices  # equal numbers are held out together
    counts: Indices  # the rows that a run stands for, its duplicates included
    roles: Indices
    outcomes: Indices

    @classmethod
    def of(cls, inputs: Table, outputs: Table, errors: Array, groups: Indices, succeeded: Mask) -> Self:
        counts, roles = np.ones(len(inputs), np.intp), np.full(len(inputs), Role.FREE)
        outcomes = np.where(succeeded, Outcome.USED, Outcome.FAILED)
        observed = inputs.values, outputs.values, errors, np.empty((len(inputs), 0))
        return cls(*observed, inputs.row_numbers(), groups, counts, roles, outcomes)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, kept: Mask | Indices) -> Self:
        return type(self)(**{field.name: getattr(self, field.name)[kept] for field in fields(self)})

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self) if field.name != "gradients"]
        columns = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in names}
        return type(self)(**columns, gradients=joined(self.gradients, other.gradients))

    def input_readings(self) -> tuple[Array, Array]:
        """Return the inputs that may be a sample of a law: those of one run a group, or of every run."""
        drawn = self[np.isfinite(self.x).all(axis=1)]
        return drawn.x[one_of_each(drawn.groups, 0)], drawn.x

    def having(self, outcome: Outcome) -> Self:
        return self if (kept := self.outcomes == outcome).all() else self[kept]  # fields are too large to copy idly


class Batch(NamedTuple):
    """Runs as the user gave them, be they for training, for calibration or for a test."""

    inputs: Table
    outputs: Table
    drop_failed: bool = False
    groups: Any = None
    standard_errors: Any = None
    declared: str = "auto"
    train_only: Any = None

    def checked(self, response: Response, codes: CrashCodes, run_inputs: tuple[int, ...] = ()) -> tuple[RunTable, Any]:
        """Return their table, and what `recognise` makes of their inputs."""
        check_choice("design", self.declared, DECLARABLE)
        inputs, outputs = self.inputs, self.outputs
        succeeded = succeeded_runs(inputs, outputs, response, self.drop_failed, codes.marking(outputs.values))
        errors = response.errors_of(self.standard_errors, inputs, succeeded)
        adaptive, labels = adaptive_runs(self.train_only, inputs), label_numbers(self.groups, inputs)
        found = recognise(inputs.values, inputs.names_or("X"), succeeded, ~adaptive, labels, run_inputs, self.declared)
        roles = np.where(np.bincount(found.groups, adaptive)[found.groups] > 0, Role.ADAPTIVE, Role.FREE)
        return replace(RunTable.of(inputs, outputs, errors, found.groups, succeeded), roles=roles), found


def check_sizes(inputs: Table, outputs: int) -> None:
    sizes = {"runs": len(inputs), "inputs": inputs.values.shape[1], "outputs": outputs}
    for what, size in sizes.items():
        if size > MAX_SIZES[what]:
            raise ValueError(f"uqbands takes at most {MAX_SIZES[what]:,} {what}, and got {size:,}")


def check_paired(inputs: Table, outputs: Table) -> None:
    if len(inputs) != len(outputs):
        raise ValueError(f"{inputs.label} has {len(inputs)} rows but {outputs.label} has {len(outputs)}")
    if not inputs.values.size or not outputs.values.size:
        raise ValueError(f"{(outputs if inputs.values.size else inputs).label} is empty")
    check_same_order(inputs, outputs.index, outputs.label)


def succeeded_runs(inputs: Table, outputs: Table, response: Response, drop_failed: bool, coded: Mask) -> Mask:
    """Check the values of two paired tables, and mark the runs that succeeded. Those `coded` as crashes did not."""
    for table in () if drop_failed else (inputs, outputs):
        if (missing := table.failed() & ~coded).any():
            hint = f". To leave failed runs out, use {option('drop_failed=True')}"
            if table is outputs and response.mesh is not None:
                is_missing = ~np.isfinite(response.shaped(table.values[missing.argmax()])).all(axis=1)
                where = f"the first at node(s) {listed(np.flatnonzero(is_missing), 5)}"
                if response.mesh.resampling is not None:
                    times = response.mesh.vertices[is_missing, 0]
                    where = f"the first from the time {times[0]:.9g} to {times[-1]:.9g}"
                hint = f", {'the first throughout' if is_missing.all() else where}{hint}"
            replace(table, values=np.where(coded[:, None], 0.0, table.values)).finite(hint)
    succeeded = ~(inputs.failed() | outputs.failed() | coded)
    for table in (inputs, outputs):
        if (huge := succeeded & (np.abs(table.values) > LARGEST_VALUE).any(axis=1)).any():
            raise ValueError(
                f"{table.label} has values beyond {LARGEST_VALUE:g} in {table.name_rows(huge)}: "
                f"if they mark failed runs, write NaN there or name the value in {option('failed=')}"
            )
    if not succeeded.any():
        raise ValueError("every run has a missing, NaN or infinite value, or one that marks a crash")
    for table, nodes in ((inputs, 1), (outputs, response.nodes)):
        ranges = np.ptp(table.values[succeeded], axis=0).reshape(nodes, -1).max(axis=0)
        if ((ranges > 0) & (ranges < SMALLEST_RANGE)).any():
            raise ValueError(f"a column of {table.label} varies by less than {SMALLEST_RANGE:g}: change its unit")
    return succeeded


def adaptive_runs(train_only: Any, inputs: Table) -> Mask:
    """Read a flag for each run, or a list of row numbers."""
    given, count = np.asarray([] if train_only is None else list(train_only)), len(inputs)
    if given.shape in ((count,), (count, 1)) and given.dtype.kind in "biuf" and np.isin(given, (0, 1)).all():
        check_same_order(inputs, index_of(train_only), "train_only")
        return given.ravel().astype(bool)
    are_rows = given.dtype.kind in "iu" and given.ndim == 1 and len(np.unique(given)) == len(given)
    if given.size and not (are_rows and 0 <= given.min() <= given.max() < count):
        raise ValueError(
            f"{option('train_only')} must be {count} booleans, one a run, or different row numbers from 0 to "
            f"{count - 1}; got {given.size} value(s)"
        )
    return np.isin(np.arange(count), given)


def label_numbers(groups: Any, inputs: Table) -> Indices | None:
    """Number the user's group labels, which may be numbers or text."""
    if groups is None:
        return None
    labels = np.asarray(groups, object)
    if labels.shape not in ((len(inputs),), (len(inputs), 1)):
        raise ValueError(f"groups must hold one label for each of the {len(inputs)} runs; got the shape {labels.shape}")
    check_same_order(inputs, index_of(groups), "groups")
    if (missing := (numbers := TextColumn.of(labels.ravel()).places) < 0).any():
        raise ValueError(f"the group label is missing in {inputs.name_rows(missing)}")
    return in_order_seen(numbers)

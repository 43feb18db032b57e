"""Which runs belong together, and whether the groups pass for a random sample."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uqbands.data.columns import Column, level_numbers, rounded_level_numbers
from uqbands.data.repeats import first_rows, group_equal_rows, in_order_seen, linked
from uqbands.data.table import Names, listed
from uqbands.numerics.arrays import Array, Indices, Mask

from .copies import near_copies
from .grids import base_point, gridded_inputs, is_grid, is_walk, separate_sweeps
from .histories import optimiser_evidence
from .steps import MIN_GROUPED_RUNS, constant_within, time_steps

DECLARABLE = ("auto", "random", "grid", "adaptive")
_MIN_GROUPS = 20  # a design with no guarantee is not grouped into fewer: level 0.95 needs 19
_SEARCHES = ("sweep", "history", "order")


@dataclass(frozen=True, eq=False)
class Pattern:
    """How a design's runs are laid out. The defaults describe a random sample."""

    grouping: str = "inputs"  # what makes a group: equal "inputs", the user's "labels", "steps", "copies" or "sweeps"
    flaw: str | None = None  # why the groups are no random sample: a key of `guarantee.FLAWS`
    run_inputs: tuple[int, ...] = ()  # the inputs that tell the groups apart, if others vary within one
    gridded: tuple[int, ...] = ()  # the inputs between whose levels the band is widened
    base_point: Array | None = None  # of a one-at-a-time sweep
    declared: str = "auto"  # what the user declared, which decides the flaw

    @property
    def name(self) -> str:
        if self.flaw == "order":
            return "history"
        return self.flaw or ("random" if self.grouping == "inputs" else self.grouping)

    def describe_groups(self, names: Names) -> str:
        same = listed(names[place] for place in self.run_inputs)
        kinds = {
            "inputs": "Runs with equal inputs count as one",
            "labels": "Runs with the same group label count as one",
            "steps": f"Rows with the same {same} are the steps of one run, and count as one",
            "copies": "Runs that are near-copies of one another count as one",
            "sweeps": "Runs that vary one input at a time from a common point count as one",
        }
        return kinds[self.grouping]


class Recognition(NamedTuple):
    groups: Indices
    columns: tuple[Column, ...]
    pattern: Pattern


class _Finding(NamedTuple):
    grouping: str
    units: Indices  # each distinct point's group
    flaw: str | None = None
    base_point: Array | None = None


def recognise(
    x: Array,
    names: Names,
    succeeded: Mask,
    eligible: Mask,
    labels: Indices | None,
    same_run: tuple[int, ...] = (),
    declared: str = "auto",
) -> Recognition:
    """Group all the rows of `x`, and describe those that succeeded and are `eligible` to calibrate.

    The user's `labels` decide the groups. Failing those, `same_run` names inputs that are known to tell runs apart.
    """
    rows = np.flatnonzero(succeeded & eligible if (succeeded & eligible).any() else succeeded)
    points = group_equal_rows(x[rows])
    distinct, counts = x[rows[first_rows(points)]], np.bincount(points)
    levels, (grouping, units, flaw, base) = _levels_and_finding(distinct, counts)
    columns = tuple(map(Column.of, names, distinct.T, levels.T, strict=True))

    if labels is not None:
        grouping, units = "labels", labels[rows[first_rows(points)]]
        if flaw in _SEARCHES and base is None:  # a search within each group is no flaw
            flaw = _flaw_of_runs(distinct, levels, first_rows(units), list(range(len(names))))
    elif same_run and (runs := group_equal_rows(distinct[:, list(same_run)])).max() < len(runs) - 1:
        grouping, units = "steps", runs
    run_inputs = _run_inputs(levels, in_order_seen(units)) if grouping in ("steps", "labels") else ()
    if run_inputs and flaw is None:
        flaw = _flaw_of_runs(distinct, levels, first_rows(units), list(run_inputs))
    if declared != "auto":
        flaw, base = (None, None) if declared == "random" else (declared, base)
    gridded = () if flaw in _SEARCHES else gridded_inputs(columns, levels, flaw == "grid")
    if flaw != "grid":  # a run's parameters are left out with it
        gridded = tuple(place for place in gridded if place not in run_inputs)

    if labels is None:
        labels = np.arange(len(x)) + len(x)
        labels[rows] = units[points]
    groups = _joined(labels, x, succeeded, run_inputs if grouping == "steps" else (), grouping == "labels")
    return Recognition(groups, columns, Pattern(grouping, flaw, run_inputs, gridded, base, declared))


def _levels_and_finding(x: Array, counts: Indices) -> tuple[Indices, _Finding]:
    """Number each input's levels, overlooking their rounding if that reveals a grid."""
    levels = np.column_stack([level_numbers(values) for values in x.T])
    rounded = np.column_stack([rounded_level_numbers(values) for values in x.T])
    if (rounded != levels).any():
        nodes = group_equal_rows(rounded.astype(float))
        grid = rounded[first_rows(nodes)][:, rounded.max(axis=0) > 0]
        if is_grid(grid, np.ones(len(grid), np.intp)):
            return rounded, _Finding("copies" if len(grid) < len(x) else "inputs", nodes, "grid")
    return levels, _find(x, levels, counts)


def _find(x: Array, levels: Indices, counts: Indices) -> _Finding:
    """Try the patterns on distinct points that were run `counts` times each, from the most particular."""
    alone, varying = np.arange(len(x)), levels.max(axis=0) > 0
    if len(x) < 4 or not varying.any():
        return _Finding("inputs", alone)
    varying_x, varying_levels = x[:, varying], levels[:, varying]
    if (base := base_point(x, levels, counts)) is not None:
        return _Finding("inputs", alone, "sweep", base)
    if (runs := time_steps(varying_x, varying_levels, np.mean(counts != np.median(counts)) > 0.1)) is not None:
        # A few values of one parameter are as well the levels of a grid, which can still give a band.
        if runs.max() + 1 < MIN_GROUPED_RUNS and varying_x.shape[1] == 2:
            return _Finding("inputs", alone, "grid")
        return _Finding("steps", runs)
    if is_grid(varying_levels, counts):
        return _Finding("inputs", alone, "grid")

    sweeps = separate_sweeps(varying_levels)
    units = near_copies(varying_x, alone if sweeps is None else sweeps)
    grouping = "sweeps" if sweeps is not None else "copies" if units.max() + 1 < len(x) else "inputs"
    flaw = optimiser_evidence(varying_x, units)
    if flaw is None and (grouping == "inputs" or units.max() > len(x) / 2) and is_walk(varying_levels, counts):
        flaw = "sweep"
    if flaw and units.max() + 1 < _MIN_GROUPS:
        return _Finding("inputs", alone, flaw)
    return _Finding(grouping, units, flaw)


def _run_inputs(levels: Indices, units: Indices) -> tuple[int, ...]:
    """Return the inputs that are fixed within each group, if they tell the groups apart and others vary."""
    fixed = constant_within(levels, units)
    runs = levels[first_rows(units)][:, fixed]
    if fixed.all() or not fixed.any() or len(np.unique(runs, axis=0)) < 0.9 * len(runs):
        return ()
    return tuple(np.flatnonzero(fixed).tolist())


def _flaw_of_runs(x: Array, levels: Indices, runs: Indices, columns: list[int]) -> str | None:
    """The runs whose steps make the rows may themselves be a grid, a sweep or a history."""
    return _find(x[runs][:, columns], levels[runs][:, columns], np.ones(len(runs), np.intp)).flaw


def _joined(labels: Indices, x: Array, succeeded: Mask, run_inputs: tuple[int, ...], are_users: bool) -> Indices:
    """Join the groups that share an input, and number them from the runs that succeeded."""
    keys = x[:, list(run_inputs)] if run_inputs else x
    rows = np.flatnonzero(np.isfinite(keys).all(axis=1) & (np.abs(keys) <= 2 * np.abs(keys[succeeded]).max(0)).all(1))
    labels, points = in_order_seen(labels), group_equal_rows(keys[rows])
    joined = linked(int(labels.max()) + 1, labels[rows], labels[rows[first_rows(points)[points]]])
    # Inputs that most of the user's groups share, such as the times of a stochastic curve, say nothing of the groups.
    if not (are_users and np.bincount(joined).max() > len(joined) / 4):
        labels = joined[labels]
    order = np.argsort(~succeeded, kind="stable")
    groups = np.empty(len(x), np.intp)
    groups[order] = in_order_seen(labels[order])
    return groups

"""Which runs belong together, and whether the groups pass for a random sample."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uqbands.data.columns import Column, level_numbers
from uqbands.data.repeats import first_rows, group_equal_rows, in_order_seen, linked, repeat_by_chance
from uqbands.data.table import Names, listed
from uqbands.numerics.arrays import Array, Indices, Mask

from .copies import near_copies
from .grids import gridded_inputs, is_grid
from .histories import is_history
from .steps import constant_within, time_steps
from .sweeps import base_point, is_walk, separate_sweeps

_FEWEST_GROUPS = 20  # a design with no guarantee is not grouped into fewer: level 0.95 needs 19


@dataclass(frozen=True, eq=False)
class Pattern:
    """How a design's runs are laid out. The defaults describe a random sample."""

    grouping: str = "inputs"  # what makes a group: equal "inputs", the user's "labels", "steps", "copies" or "sweeps"
    flaw: str | None = None  # why the groups are no random sample: "grid", "sweep", "history", "law", "adaptive"
    run_inputs: tuple[int, ...] = ()  # the inputs that tell the groups apart, if others vary within one
    gridded: tuple[int, ...] = ()  # the inputs between whose levels the band is widened
    base_point: Array | None = None  # of a one-at-a-time sweep

    @property
    def name(self) -> str:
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


def recognise(
    x: Array, names: Names, succeeded: Mask, eligible: Mask, labels: Indices | None, same_run: tuple[int, ...] = ()
) -> Recognition:
    """Group all the rows of `x`, and describe those that succeeded and are `eligible` to calibrate.

    The user's `labels` decide the groups. Failing those, `same_run` names inputs that are known to tell runs apart.
    """
    rows = np.flatnonzero(succeeded & eligible if (succeeded & eligible).any() else succeeded)
    points = group_equal_rows(x[rows])
    distinct, counts = x[rows[first_rows(points)]], np.bincount(points)
    columns = tuple(Column.of(name, values) for name, values in zip(names, distinct.T, strict=True))
    levels = np.column_stack([level_numbers(values) for values in distinct.T])

    grouping, units, flaw, base = _find(distinct, levels, counts)
    if labels is not None:
        grouping, units = "labels", labels[rows[first_rows(points)]]
        flaw = None if flaw == "sweep" and base is None else flaw  # a walk within each group is no flaw
    elif same_run and (runs := group_equal_rows(distinct[:, list(same_run)])).max() < len(runs) - 1:
        grouping, units = "steps", runs
    run_inputs = _run_inputs(levels, in_order_seen(units)) if grouping in ("steps", "labels") else ()
    if run_inputs and flaw is None:
        flaw = _flaw_of_runs(distinct, levels, first_rows(units), list(run_inputs))
    gridded = () if flaw in ("sweep", "history") else gridded_inputs(columns, levels, flaw == "grid")

    if labels is None:
        labels = np.arange(len(x)) + len(x)
        labels[rows] = units[points]
    groups = _joined(labels, x, succeeded, run_inputs if grouping == "steps" else (), grouping == "labels")
    return Recognition(groups, columns, Pattern(grouping, flaw, run_inputs, gridded, base))


def _find(x: Array, levels: Indices, counts: Indices) -> tuple[str, Indices, str | None, Array | None]:
    """Return what groups these distinct points, their groups, the design's flaw, and a sweep's base point."""
    alone, varying = np.arange(len(x)), levels.max(axis=0) > 0
    if len(x) < 4 or not varying.any():
        return "inputs", alone, None, None
    own, own_levels, by_chance = x[:, varying], levels[:, varying], repeat_by_chance(counts)
    if (base := base_point(x, levels, counts)) is not None:
        return "inputs", alone, "sweep", base
    if (runs := time_steps(own, own_levels, by_chance)) is not None:
        return "steps", runs, None, None
    if is_grid(own_levels, counts):
        return "inputs", alone, "grid", None

    grouping, units = "copies", near_copies(own)
    if units.max() + 1 == len(x):
        sweeps = separate_sweeps(own_levels)
        grouping, units = ("inputs", alone) if sweeps is None else ("sweeps", sweeps)
    flaw = "history" if is_history(own, units) else None
    if flaw is None and grouping == "inputs" and is_walk(own_levels):
        flaw = "sweep"
    if flaw and units.max() + 1 < _FEWEST_GROUPS:
        return "inputs", alone, flaw, None
    if grouping == "copies" and flaw is None and _is_grid_of(x[first_rows(units)]):
        flaw = "grid"
    return grouping, units, flaw, None


def _is_grid_of(x: Array) -> bool:
    levels = np.column_stack([level_numbers(values) for values in x.T])
    return is_grid(levels[:, levels.max(axis=0) > 0], np.ones(len(x), np.intp))


def _run_inputs(levels: Indices, units: Indices) -> tuple[int, ...]:
    """Return the inputs that are fixed within each group, if they tell the groups apart and others vary."""
    fixed = constant_within(levels, units)
    runs = levels[first_rows(units)][:, fixed]
    if fixed.all() or not fixed.any() or len(np.unique(runs, axis=0)) < 0.9 * len(runs):
        return ()
    return tuple(np.flatnonzero(fixed).tolist())


def _flaw_of_runs(x: Array, levels: Indices, runs: Indices, columns: list[int]) -> str | None:
    """The runs whose steps make the rows may themselves be a grid, a sweep or a history."""
    return _find(x[runs][:, columns], levels[runs][:, columns], np.ones(len(runs), np.intp))[2]


def _joined(labels: Indices, x: Array, succeeded: Mask, run_inputs: tuple[int, ...], are_users: bool) -> Indices:
    """Join the groups that share an input, and number them from the runs that succeeded."""
    keys = x[:, list(run_inputs)] if run_inputs else x
    rows = np.flatnonzero(np.isfinite(keys).all(axis=1) & (np.abs(keys) <= 2 * np.abs(keys[succeeded]).max(0)).all(1))
    labels, points = in_order_seen(labels), group_equal_rows(keys[rows])
    joined = linked(labels.max() + 1, labels[rows], labels[rows[first_rows(points)[points]]])
    # Inputs that most of the user's groups share, such as the times of a stochastic curve, say nothing of the groups.
    if not (are_users and np.bincount(joined).max() > len(joined) / 4):
        labels = joined[labels]
    order = np.argsort(~succeeded, kind="stable")
    groups = np.empty(len(x), np.intp)
    groups[order] = in_order_seen(labels[order])
    return groups

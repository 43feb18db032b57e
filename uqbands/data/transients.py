"""Runs on time steps of their own, put on one grid.

A run that ends early keeps its last value from then on, and the time of its end becomes one more component. So every
run fills the grid, and a band that holds whole runs holds the curve and its end together.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from uqbands.numerics.arrays import Array, Mask

from .table import listed

MAX_STEPS = 50_000_000  # of all the runs
_SLACK = 0.05  # of the time span: the most that solvers start, or stop, a step apart
_NODES_A_STEP, _MIN_NODES, _MAX_NODES = 4, 256, 1024
_BEYOND_THE_RUNS = 0.25  # of the spread of the ends: a new run may outlast them all


class Curve(NamedTuple):
    times: Array  # they never fall. One that is repeated marks a jump
    values: Array  # (steps, components)

    @property
    def is_whole(self) -> bool:
        """Any other is a run that failed."""
        return bool(np.isfinite(self.times).all() and np.isfinite(self.values).all() and len(set(self.times[:3])) > 1)


def _interpolants(times: Array, values: Array) -> list[Callable[[Array], Array]]:
    """A monotone cubic, which never overshoots, then splines of degrees 3 and 5, which suit a solver's long steps."""
    from scipy.interpolate import PchipInterpolator, make_interp_spline

    splines = [make_interp_spline(times, values, min(degree, len(times) - 1)) for degree in (3, 5)]
    return [PchipInterpolator(times, values), *splines]


def _smooth_piece(times: Array, values: Array, at: Array) -> Array:
    """Between two steps, use the interpolant that best predicts the nearby steps from every other one."""
    if len(times) == 1:
        return np.repeat(values, len(at), axis=0)
    centre, errors, unit = values[0], np.zeros((3, *values.shape)), 2.0 ** np.frexp(np.ptp(times))[1]
    times, at, values = times / unit, at / unit, values - centre  # a power of two merges no two steps
    for first in (1, 2) if len(times) > 6 else ():
        held = np.arange(first, len(times) - 1, 2)
        for error, guess in zip(errors, _interpolants(np.delete(times, held), np.delete(values, held, 0)), strict=True):
            error[held] = np.abs(guess(times[held]) - values[held])
    errors[:2] += len(times) <= 6  # so few steps are those of a smooth curve
    padded = np.pad(np.where(np.isnan(errors), np.inf, errors), [(0, 0), (1, 1), (0, 0)])
    best = (padded[:, :-3] + padded[:, 1:-2] + padded[:, 2:-1] + padded[:, 3:]).argmin(axis=0)
    steps = np.searchsorted(times, at, "right").clip(1, len(times) - 1) - 1
    found = np.array([interpolant(at) for interpolant in _interpolants(times, values)])
    return centre + np.take_along_axis(found, best[steps][None], axis=0)[0]


def interpolated(curve: Curve, at: Array) -> Array:
    """Return (times, components). A step's own values are kept exactly, and beyond its ends a curve is level."""
    times, at = curve.times, at.clip(curve.times[0], curve.times[-1])
    nearest = np.searchsorted(times, at, "right") - 1
    found, between = curve.values[nearest], times[nearest] != at
    jumps = np.flatnonzero(np.diff(times) <= 4 * np.spacing(np.abs(times[1:]))) + 1
    for start, end in pairwise([0, *jumps, len(times)]):
        if (inside := between & (start <= nearest) & (nearest < end)).any():
            found[inside] = _smooth_piece(times[start:end], curve.values[start:end], at[inside])
    return found


def check_times(curves: Sequence[Curve]) -> None:
    if (steps := sum(len(curve.times) for curve in curves)) > MAX_STEPS:
        raise ValueError(f"the runs may have {MAX_STEPS:,} time steps in all, and have {steps:,}: write fewer")
    if falling := [place for place, curve in enumerate(curves) if (np.diff(curve.times) < 0).any()]:
        raise ValueError(f"the times go backwards in run(s) {listed(falling)} (counted from 0): sort them")


def ends_of(curves: Sequence[Curve]) -> Array:
    """Return (2, runs): the first and the last times, or NaN for a run that failed."""
    return np.array([curve.times[[0, -1]] if curve.is_whole else [np.nan] * 2 for curve in curves]).T


def _last_step(curve: Curve, span: float) -> float:
    """A solver may stop that far before its last time, or after it."""
    return min(np.diff(curve.times[-3:]).max(initial=0), _SLACK * span)


def ending_early(curves: Sequence[Curve]) -> Mask:
    starts, ends = ends_of(curves)
    steps = np.array([_last_step(curve, np.nanmax(ends) - np.nanmin(starts)) for curve in curves])
    return ends + steps < np.nanmax(ends - steps)


def common_grid(curves: Sequence[Curve], has_end: bool) -> Array:
    """Return the runs' own times if they share them, and else a grid that is fine where their steps are short."""
    whole = [curve for curve, stops in zip(curves, ending_early(curves), strict=True) if has_end or not stops]
    starts, ends = ends_of(whole := [curve for curve in whole if curve.is_whole])
    first, last = starts[starts <= starts.min() + _SLACK * (ends.max() - starts.min())].max(), ends.min()
    if has_end:
        last = ends.max() + _BEYOND_THE_RUNS * np.ptp(ends) * (np.isclose(ends, ends.max(), 1e-9, 0).sum() == 1)
    longest = max(len(curve.times) for curve in whole)
    inner = np.concatenate([curve.times[:-1] for curve in whole])
    inner = inner[(first < inner) & (inner < last)]
    if len(shared := np.unique(inner)) < longest and (not has_end or last == ends.max()):
        return np.hstack([first, shared, last])
    count = int(np.clip(_NODES_A_STEP * np.median([len(curve.times) for curve in whole]), _MIN_NODES, _MAX_NODES))
    # Three quarters of the nodes follow the steps, and the rest are even.
    knots = np.unique(np.hstack([first, np.quantile(inner, np.linspace(0, 1, 65)) if len(inner) else [], last]))
    shares = 0.75 * np.linspace(0, 1, len(knots)) + 0.25 * (knots - first) / (last - first)
    return np.unique(np.interp(np.linspace(0, 1, count), shares, knots))


def on_grid(curves: Sequence[Curve], grid: Array, has_end: bool, limits: Array) -> Array:
    """Return (runs, nodes, components), with NaN where a run has no values. It keeps a run's sign and limits."""
    count, slack = curves[0].values.shape[1], _SLACK * np.ptp(grid)
    fields = np.full((len(curves), len(grid), count + has_end), np.nan)
    for field, curve in zip(fields, curves, strict=True):
        if not curve.is_whole:
            continue
        low, high = curve.values.min(axis=0), curve.values.max(axis=0)
        floor = np.maximum(np.minimum(limits[0, :count], low), np.where(low >= 0, 0, -np.inf))
        field[:, :count] = interpolated(curve, grid).clip(floor, np.maximum(limits[1, :count], high))
        field[:, count:] = np.clip(curve.times[-1], grid[0], grid[-1])
        field[grid < curve.times[0] - slack] = np.nan
        if not has_end and curve.times[-1] + 2 * _last_step(curve, np.ptp(grid)) < grid[-1]:
            field[grid > curve.times[-1]] = np.nan
    return fields


def errors_between_nodes(curves: Sequence[Curve], grid: Array, fields: Array) -> Array:
    """Return (nodes − 1, components): how far the runs' own steps lie from their values at the nodes, interpolated."""
    errors = np.zeros((len(grid) - 1, count := curves[0].values.shape[1]))
    for curve, field in zip(curves, fields, strict=True):
        if np.isfinite(field).all():
            times, values = (part[(grid[0] <= curve.times) & (curve.times <= grid[-1])] for part in curve)
            gaps = np.abs(values - interpolated(Curve(grid, field[:, :count]), times))
            np.maximum.at(errors, np.searchsorted(grid, times).clip(1) - 1, gaps)
    return errors

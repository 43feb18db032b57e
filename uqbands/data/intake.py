"""Matching the results that come back to a study with the runs that it proposed. No row is dropped in silence."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from uqbands.numerics.arrays import Array, Indices, Mask

from .rounding import rounding_steps
from .run_log import Purpose, RunLog, State, how_to_withdraw
from .table import Table

SHARE_OF_SPREAD = 0.025  # the most that rounding may move a point, and leave it the same run
_MIN_SHARE, _SINGLE_PRECISION = 1e-4, 2.0**-23
_NO_RUN = -1
_NOTHING_ADDED = "; no run of this batch was added"


class RunsWarning(UserWarning):
    """Some runs were not taken just as they were given: they repeat earlier ones, or match no proposal."""


class Intake(NamedTuple):
    log: RunLog
    ids: Indices  # of each row given
    taken: Mask  # the rows that changed the table
    remarks: list[str]


def _tolerances(x: Array, spread: Array) -> tuple[Array, Array]:
    """Return how far rounding may have moved each value: judged by its digits, then capped by the input's spread."""
    by_digits = np.maximum(np.maximum(rounding_steps(x), _SINGLE_PRECISION * np.abs(x)), _MIN_SHARE * spread)
    return by_digits, np.minimum(by_digits, SHARE_OF_SPREAD * spread)


def candidates(log: RunLog, x: Array, spread: Array) -> list[Indices]:
    """Return the runs that each point may be a rounding of, from the nearest."""
    tolerances, found = _tolerances(x, spread)[1], []
    nearby = KDTree(log.x / spread).query_ball_point(x / spread, 1.01 * (tolerances / spread).max(axis=1), np.inf)
    for point, tolerance, rows in zip(x, tolerances, nearby, strict=True):
        gaps = (np.abs(log.x[rows := np.sort(np.array(rows, np.intp))] - point) / tolerance).max(axis=1)
        found.append(rows[np.argsort(gaps, kind="stable")][: np.count_nonzero(gaps <= 1)])
    return found


def _check_ids(log: RunLog, inputs: Table, ids: Array, spread: Array) -> Mask:
    """Refuse an id that belongs to other inputs. Mark the rows whose inputs are too rounded to be of use."""
    given, coarse = ~np.isnan(ids), np.zeros(len(ids), bool)
    gaps = np.abs(log.x[log.checked_ids(ids[given])] - inputs.values[given])
    by_digits = _tolerances(inputs.values, spread)[0][given]
    (wrong := coarse.copy())[given] = (gaps > np.maximum(by_digits, SHARE_OF_SPREAD * spread)).any(axis=1)
    if wrong.any():
        raise ValueError(
            f"the inputs in {inputs.name_rows(wrong)} are not those that were proposed under that id. Leave the id out "
            f"for a run of your own{_NOTHING_ADDED}"
        )
    coarse[given] = (gaps > SHARE_OF_SPREAD * spread).any(axis=1)
    return coarse


def _chosen(log: RunLog, rows: Indices, y: Array, tolerance: Array) -> tuple[int, bool]:
    """Return which of these runs an output belongs to, and whether it changes that run."""
    states, is_result = log.states[rows], np.isfinite(y).all()
    repeats = ((np.abs(log.y[rows] - y) <= tolerance) | (np.isnan(log.y[rows]) & np.isnan(y))).all(axis=1)
    preferences = (
        (np.isin(states, (State.QUEUED, State.AWAITED)), True),
        ((states == State.LOST) & (log.roles[rows] != Purpose.WITHDRAWN) & is_result, True),
        (repeats | (not is_result), False),
        (states == State.CRASHED, True),
    )
    return next(((int(rows[fits][0]), is_new) for fits, is_new in preferences if fits.any()), (_NO_RUN, True))


def taken_in(log: RunLog, inputs: Table, y: Array, ids: Array, spread: Array, refusal: str | None = None) -> Intake:
    """Give each row to its run, by its id or else by its inputs. A result replaces a crash or a loss.

    `ids` is NaN where there is none. A row that is no run's is the user's own, unless there is a `refusal` of such.
    """
    y, too_rounded = np.where(np.isfinite(y), y, np.nan), _check_ids(log, inputs, ids, spread)
    tolerances = np.clip(rounding_steps(y) / 2, 1e-9 * np.abs(y), 1e-3 * np.abs(y))
    options = candidates(log, inputs.values, spread)
    new = replace(log, x=log.x.copy(), y=log.y.copy(), states=log.states.copy())
    rows, taken = np.empty(len(y), np.intp), np.empty(len(y), bool)
    for place, run_id in enumerate(ids):
        among = options[place] if np.isnan(run_id) else np.array([int(run_id)])
        row, taken[place] = _chosen(new, among, y[place], tolerances[place])
        rows[place] = row
        if row == _NO_RUN and len(among) and (refusal or not np.isnan(run_id)):
            where = inputs.name_rows(np.arange(len(y)) == place)
            raise ValueError(
                f"the run in {where} was added before with another output: if that one is wrong, first withdraw it "
                f"{how_to_withdraw()}{_NOTHING_ADDED}"
            )
        if row != _NO_RUN and taken[place]:
            is_result = np.isfinite(y[place]).all()
            new.y[row], new.states[row] = y[place], State.DONE if is_result else State.CRASHED
            if is_result and not too_rounded[place]:
                new.x[row] = inputs.values[place]

    if (foreign := rows == _NO_RUN).any() and refusal:
        raise ValueError(f"{refusal.format(rows=inputs.name_rows(foreign))}{_NOTHING_ADDED}")
    rows[foreign] = len(new) + np.arange(np.count_nonzero(foreign))
    new = new.appending(inputs.values[foreign], Purpose.GIVEN, State.DONE)
    new.y[rows[foreign]] = y[foreign]
    remarks = _remarks(new, inputs, spread, rows, taken, too_rounded & taken)
    if (again := foreign & [len(among) > 0 for among in options]).any():
        remarks.append(
            f"The runs in {inputs.name_rows(again)} have the inputs of earlier runs and other outputs, and both are "
            f"kept. If either is wrong, withdraw it {how_to_withdraw()}."
        )
    return Intake(new, rows, taken, remarks)


def _remarks(log: RunLog, inputs: Table, spread: Array, rows: Indices, taken: Mask, too_rounded: Mask) -> list[str]:
    remarks, awaited, ambiguous = [], log.x[log.among(State.AWAITED)], log.roles[rows] == Purpose.GIVEN
    by_digits = _tolerances(inputs.values, spread)[0]
    for place in np.flatnonzero(ambiguous):
        ambiguous[place] = (np.abs(awaited - inputs.values[place]) <= by_digits[place]).all(axis=1).any()
    remedy = "If they are proposed runs, their inputs are too rounded to tell which: give their ids, or more digits"
    if ambiguous.any() and not taken.any():  # a loop that adds them again and again would never end
        raise ValueError(f"The runs in {inputs.name_rows(ambiguous)} were added before, as your own. {remedy}")
    if (ambiguous & taken).any():
        remarks.append(f"The runs in {inputs.name_rows(ambiguous & taken)} were added as your own. {remedy}.")
    if not taken.all():
        remarks.append(f"The runs in {inputs.name_rows(~taken)} were added before, and are kept as they were.")
    if too_rounded.any():
        remarks.append(
            f"The inputs in {inputs.name_rows(too_rounded)} are coarsely rounded, so those proposed under their ids "
            "are kept. If the simulator ran on the rounded ones, add the runs without ids."
        )
    return remarks

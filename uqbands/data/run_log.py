"""A study's one table of runs: each has an id, a role and a state, from its proposal to its result.

The results that come back are matched with the runs that were proposed, and no row is dropped in silence.
"""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Indices, Mask

from .crash_codes import CrashCodes
from .gradients import joined
from .repeats import rounding_steps
from .table import Table, listed

SHARE_OF_SPREAD = 0.025  # the most that rounding may move a point, and leave it the same run
_MIN_SHARE, _SINGLE_PRECISION = 1e-4, 2.0**-23
_NO_RUN = -1
_NOTHING_ADDED = "; no run of this batch was added"


class Purpose(IntEnum):
    FIRST = 0  # of the initial design
    NEAR = 1  # near the limit state
    EXPLORING = 2  # far from all other runs
    CHECK = 3  # drawn at random, to check a frozen model
    GIVEN = 4  # the user's own: it trains, and is not counted in a budget
    PROPOSED = 5  # to narrow a band
    CALIBRATION = 6
    PROBE = 7  # beside a crash, to tell a region from chance
    WITHDRAWN = 8  # a result that the user took back, kept for the record


class State(IntEnum):
    QUEUED = 0  # chosen, and not yet handed out
    AWAITED = 1
    DONE = 2
    CRASHED = 3
    LOST = 4  # no result will come, for a reason that says nothing of the simulator


def names_of(kind: type[IntEnum], codes: Indices) -> list[str]:
    return [kind(code).name.lower() for code in codes]


def how_to_withdraw() -> str:
    return f"with {option('markLost')} and {option('force=True')}"


@dataclass(frozen=True, eq=False)
class RunLog:
    """A run's id is its row, and no row is ever removed. `y` is NaN until a run is done, and keeps a crash's code."""

    x: Array
    y: Array
    roles: Indices
    states: Indices
    gradients: Array  # see `data.gradients`

    @classmethod
    def empty(cls, inputs: int, outputs: int) -> Self:
        none = np.empty(0, np.intp)
        return cls(np.empty((0, inputs)), np.empty((0, outputs)), none, none, np.empty((0, 0)))

    def __len__(self) -> int:
        return len(self.x)

    def among(self, *states: State) -> Mask:
        return np.isin(self.states, states)

    @property
    def finished(self) -> Mask:
        return self.among(State.DONE, State.CRASHED)

    @property
    def outstanding(self) -> Mask:
        return self.among(State.QUEUED, State.AWAITED)

    @property
    def has_gradients(self) -> bool:
        return bool(np.isfinite(self.gradients).any())

    @property
    def asked_for(self) -> int:
        """How many runs count in a budget."""
        return int(np.count_nonzero(~np.isin(self.roles, (Purpose.GIVEN, Purpose.WITHDRAWN))))

    @property
    def results(self) -> Array:
        """The outputs, with NaN for a crash's code too."""
        return np.where(self.among(State.DONE)[:, None], self.y, np.nan)

    def appending(self, x: Array, role: Purpose, state: State = State.QUEUED) -> Self:
        return type(self)(
            np.vstack([self.x, x]),
            np.vstack([self.y, np.full((len(x), self.y.shape[1]), np.nan)]),
            np.append(self.roles, np.full(len(x), role)),
            np.append(self.states, np.full(len(x), state)),
            joined(self.gradients, np.empty((len(x), 0))),
        )

    def with_gradients(self, rows: Indices, gradients: Array) -> Self:
        """Replace these runs'."""
        whole = joined(self.gradients, gradients)
        whole[rows] = whole[len(self) :]
        return replace(self, gradients=whole[: len(self)])

    def marking(self, rows: Mask | Indices, state: State) -> Self:
        states = self.states.copy()
        states[rows] = state
        return replace(self, states=states)

    def crash_codes(self, stated: CrashCodes) -> CrashCodes:
        return stated.with_those_in(self.x[self.finished], self.y[self.finished])

    def with_crashes(self, codes: CrashCodes) -> Self:
        """Tell the finished runs apart again: a value can prove to be a crash's code when it comes a second time."""
        crashed = codes.marking(self.y) | ~np.isfinite(self.y).all(axis=1)
        return replace(self, states=np.where(self.finished, np.where(crashed, State.CRASHED, State.DONE), self.states))

    def checked_ids(self, ids: Array) -> Indices:
        if len(unknown := ids[~np.isin(ids, np.flatnonzero(self.states != State.QUEUED))]):
            raise ValueError(
                f"this study has proposed no run with the id {listed(f'{number:g}' for number in unknown)}: leave the "
                "ids out to add such runs as your own"
            )
        return ids.astype(np.intp)

    def losing(self, ids: Array, withdraw: bool) -> Self:
        """A result that is withdrawn moves to a row of its own, so that its run can take another."""
        rows = np.unique(self.checked_ids(ids))
        if len(done := rows[self.states[rows] == State.DONE]) and not withdraw:
            remedy = f"if it is wrong, withdraw it with {option('force=True')}"
            raise ValueError(f"the run(s) {listed(done)} have a result: {remedy}")
        log = self.appending(self.x[done], Purpose.WITHDRAWN, State.LOST)
        log.y[len(self) :], log.y[done] = self.y[done], np.nan
        return log.marking(rows, State.LOST)


@dataclass(frozen=True, eq=False)
class Additions:
    """What a band keeps of the study that adds runs to it."""

    log: RunLog
    unfitted: Indices = field(default_factory=lambda: np.empty(0, np.intp))  # finished, and not yet in the band
    covered: Mask | None = None  # whether added runs were inside the band that they were added to, and near it
    forced: int = 0  # the runs that were added though they seemed to come from another simulator


class RunsWarning(UserWarning):
    """Some runs were not taken just as they were given: they repeat earlier ones, or match no proposal."""


class Intake(NamedTuple):
    log: RunLog
    ids: Indices  # of each row given
    taken: Mask  # the rows that changed the table
    remarks: list[str]
    completed: bool = False  # whether earlier runs got derivatives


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

"""A study's one table of runs: each has an id, a role and a state, from its proposal to its result."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Self

import numpy as np

from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Indices, Mask

from .table import listed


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

    @classmethod
    def empty(cls, inputs: int, outputs: int) -> Self:
        return cls(np.empty((0, inputs)), np.empty((0, outputs)), np.empty(0, np.intp), np.empty(0, np.intp))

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
        )

    def marking(self, rows: Mask | Indices, state: State) -> Self:
        states = self.states.copy()
        states[rows] = state
        return replace(self, states=states)

    def with_crashes(self, coded: Mask) -> Self:
        """Tell the finished runs apart again: a value can prove to be a crash's code when it comes a second time."""
        crashed = coded | ~np.isfinite(self.y).all(axis=1)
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

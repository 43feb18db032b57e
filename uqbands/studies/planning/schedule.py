"""How a study spends its budget: a first design, chosen batches, and last runs at random, which carry the proof."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from uqbands.conformal.plans import Calibration
from uqbands.conformal.ranking.promise import Promise
from uqbands.data.run_log import Purpose, RunLog, State
from uqbands.numerics.arrays import Array

MAX_BUDGET = 5000
MIN_GUIDING_RUNS = 10  # fewer say too little of where the next ones should go
_FIRST_SHARE, _BATCH_SHARE, _CALIBRATION_SHARE = 0.25, 0.1, 0.2  # of the budget


def calibration_size(runs: int, promise: Promise, least: int) -> int:
    """Return how many of these runs should be drawn at random, to calibrate. The promise needs `least`.

    With the fewest that a level allows, the largest score sets the band, so twice as many are taken if there is room.
    Among nearby counts, the one whose rank wastes the least coverage is best: 19 or 29 at level 0.9.
    """
    if promise.confidence is not None or promise.by is not None:
        return max(least, round(_CALIBRATION_SHARE * runs))
    aim = max(_CALIBRATION_SHARE * runs, 2 * least + 1 if 2 * least + 1 <= 0.4 * runs else least)
    counts = np.array(
        sorted(range(max(ceil(0.8 * aim), least), int(1.2 * aim) + 1), key=lambda count: abs(count - aim))
    )
    return int(counts[np.argmin(np.round(np.ceil(promise.level * (counts + 1) - 1e-9) / (counts + 1), 9))])


@dataclass(frozen=True, eq=False)
class Schedule:
    """The inputs' law is kept as two samples, so a file needs no distribution. No choice ever reads the `draws`."""

    budget: int
    candidates: Array
    draws: Array  # the last runs are the first of these that are new
    last_runs: int  # how many must succeed; none if earlier runs carry the proof, or if it was given up
    width: Array | None = None  # for each output, the typical width at which to stop choosing
    threshold: float | None = None
    output: int | None = None
    calibration: Calibration | None = None
    drop_failed: bool = True

    def room(self, log: RunLog) -> int:
        """A lost job costs nothing."""
        return max(self.budget - int(np.count_nonzero(~log.among(State.LOST))), 0)

    def spent(self, log: RunLog) -> int:
        return self.budget - self.room(log)

    def drawn(self, log: RunLog, *states: State) -> int:
        """Count the last runs that are in these states."""
        return int(np.count_nonzero((log.roles == Purpose.CHECK) & log.among(*states)))

    def has_begun_to_draw(self, log: RunLog) -> bool:
        return bool((log.roles == Purpose.CHECK).any())

    def to_draw(self, log: RunLog, crash_chance: float) -> int:
        """Return how many more to draw at random, for enough of them to succeed."""
        missing = (self.last_runs - self.drawn(log, State.DONE)) / max(1 - crash_chance, 0.5)
        return max(min(round(missing) - self.drawn(log, State.AWAITED), self.room(log)), 0)

    def first_size(self, dimension: int, least: int) -> int:
        """`least` runs are needed for any band."""
        return max(min(round(_FIRST_SHARE * self.budget), 10 * dimension + 10), least + 1)

    @property
    def batch_size(self) -> int:
        return max(round(_BATCH_SHARE * self.budget), 4)

    def sample(self, size: int, seed: int) -> Array:
        return np.random.default_rng(seed).permutation(self.candidates)[:size]

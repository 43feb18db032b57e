"""Points at which a band promises nothing: far from the runs, or where runs crash."""

import warnings
from contextlib import nullcontext
from dataclasses import dataclass

from uqbands.data.table import Table
from uqbands.numerics.arrays import Mask
from uqbands.numerics.parallel import one_blas_thread

from .predictor import Predictor


class ExtrapolationWarning(UserWarning):
    """Some points lie far outside the design or where runs crash, or have an infinite bound."""


@dataclass
class _Tally:
    place: str
    count: int = 0
    first: str = ""
    has_warned: bool = False

    def add(self, points: Table, marked: Mask) -> None:
        if marked.any():
            self.count += int(marked.sum())
            self.first = self.first or points.name_rows(marked)


class DomainWatch:
    """Counts such points, over one table or many, and warns of each kind once."""

    def __init__(self, predictor: Predictor) -> None:
        self._tallies = {
            predictor.design.outside: _Tally("far outside the design, where the band promises nothing"),
            predictor.likely_to_crash: _Tally("where most runs crash, and the band is only for runs that succeed"),
        }

    def check(self, points: Table) -> None:
        for mark, tally in self._tallies.items():
            if not tally.has_warned:
                with one_blas_thread() if len(points) > 1 else nullcontext():
                    tally.add(points, mark(points.values))

    def warn(self) -> None:
        for tally in self._tallies.values():
            if tally.count and not tally.has_warned:
                tally.has_warned = True
                warnings.warn(f"{tally.count:,} point(s) lie {tally.place}: {tally.first}", ExtrapolationWarning, 4)

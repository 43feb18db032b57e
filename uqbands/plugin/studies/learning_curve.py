"""How many runs a narrower band needs."""

from math import ceil, inf

import numpy as np
import openturns as ot

from uqbands.conformal.guarantee import percent
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.typical import typical_widths
from uqbands.data.options import check_size
from uqbands.numerics.arrays import Array
from uqbands.reporting.graphs import learning_graph
from uqbands.studies.planning.convergence import convergence_of

_DOUBT = 2.5  # the factor by which the power may well be off
_MAX_RUNS = 1_000_000  # no curve can be carried so far


class LearningCurve:
    """A band's typical width against its number of runs. It prints as plain sentences, and nothing in it is proven.

    Attributes
    ----------
    runs : int
        The distinct runs so far that gave a result.
    width : float
        Today's typical width, in the output's units: the median at new points.
    floor : float
        The width that noise would leave. It is 0 if the runs show none.
    power : float
        The part of the width that is not noise falls as the number of runs to minus this power.
    """

    def __init__(self, predictor: Predictor, output: int) -> None:
        design = predictor.design
        self.runs, self.width = design.group_count, float(typical_widths(predictor)[output])
        self.power, share, highest = convergence_of(predictor, output)
        self._highest_floor, self._has_crashes = highest * self.width, predictor.band.crashes is not None
        self.floor, self._learns = share * self.width if share else 0.0, predictor.band.recipe.means[0].learns
        self._name, self._level = design.output_names[output], percent(predictor.promise.level)
        if not np.isfinite(self.width):
            raise ValueError("this band is infinite at most points, so it has no learning curve")

    def _runs(self, width: float, power: float, floor: float) -> float:
        check_size("width", width)
        if width >= self.width:
            return self.runs
        if width <= floor or not power:
            return inf
        growth = np.log((self.width**2 - floor**2) / (width**2 - floor**2)) / (2 * power)
        return ceil(self.runs * np.exp(growth)) if growth < np.log(_MAX_RUNS / self.runs) else inf

    def _widths(self, runs: Array, power: float, floor: float) -> Array:
        return np.sqrt(floor**2 + (self.width**2 - floor**2) * (runs / self.runs) ** (-2 * power))

    @property
    def _cases(self) -> list[tuple[float, float]]:
        """Return the power and the floor of the best case, the likely one and the worst."""
        return [(self.power * _DOUBT, self.floor), (self.power, self.floor), (self.power / _DOUBT, self._highest_floor)]

    def runs_for(self, width: float) -> float:
        """Return about how many runs give a width, those so far included.

        Parameters
        ----------
        width : float
            The typical width wanted, in the output's units.

        Returns
        -------
        int or float
            The number of runs. It is infinite if noise puts that width out of reach, or if it passes a million.
        """
        return self._runs(width, self.power, self.floor)

    def range_for(self, width: float) -> tuple[float, float]:
        """Return the range in which that number is likely to lie.

        Parameters
        ----------
        width : float
            The typical width wanted, in the output's units.

        Returns
        -------
        tuple of two numbers
            The fewest and the most runs. The most is infinite if noise may put that width out of reach.
        """
        return self._runs(width, *self._cases[0]), self._runs(width, *self._cases[-1])

    def describe(self, width: float) -> str:
        """Say in plain sentences what a width would take.

        Parameters
        ----------
        width : float
            The typical width wanted, in the output's units.

        Returns
        -------
        str
            The sentences.
        """
        today = f"With {self.runs:,} runs, the {self._level} band of {self._name} is typically {self.width:.3g} wide."
        if not self.width or (runs := self.runs_for(width)) == self.runs:
            return f"{today} That is narrow enough."
        if not self._learns:
            return f"{today} Your metamodel is not refitted, so more runs would hardly narrow it."
        noise = f"The runs look noisy, and noise alone would keep it about {self.floor:.3g} wide."
        if width <= self.floor:
            return (
                f"{today} {noise} If they are, no number of runs gives {width:.3g}: make each run more precise. A "
                "deterministic simulator looks so only if it has a feature that these runs are too few to show."
            )
        fewest, most = (f"{count:,}" if count < inf else "over a million" for count in self.range_for(width))
        needed = f"about {runs:,} runs in all" if runs < inf else "over a million runs"
        if width <= self._highest_floor:
            answer = (
                f"A width of {width:.3g} may be out of reach: the runs scatter as noise would, and that alone would "
                f"keep it about {self._highest_floor:.3g} wide. Repeat a few runs to find out. If the simulator is "
                f"deterministic, it would take {needed}."
            )
        else:
            likely = f", and likely from {fewest} to {most}" * (runs < inf)
            answer = f"{f'{noise} ' * bool(self.floor)}A width of {width:.3g} would take {needed}{likely}."
        crashes = " Crashed runs come on top." * self._has_crashes
        return f"{today} {answer} That is an extrapolation, for runs drawn like those so far.{crashes}"

    def __repr__(self) -> str:
        return self.describe(self.width / 2)

    def draw(self, width: float | None = None) -> ot.Graph:
        """Draw the curve, with its likely range.

        Parameters
        ----------
        width : float, optional
            The typical width wanted. By default, half of today's.

        Returns
        -------
        ot.Graph
            The width against the number of runs.
        """
        if not self.width:
            raise ValueError("this band has no width, so there is no curve to draw")
        width = self.width / 2 if width is None else width
        runs = self.runs * np.geomspace(1, np.clip(2 * self.runs_for(width) / self.runs, 4, 30), 60)
        curves = np.array([self._widths(runs, *case) for case in self._cases])
        return learning_graph(f"{self._level} band of {self._name}", runs, curves, width, self.floor)

"""Sobol' indices, as OpenTURNS objects."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import openturns as ot

from uqbands.conformal.cautions import suspect_rows
from uqbands.conformal.guarantee import percent
from uqbands.conformal.predictor import Predictor
from uqbands.data.options import check_count, check_probability
from uqbands.data.runs import Outcome
from uqbands.data.table import listed
from uqbands.numerics.arrays import Array
from uqbands.plugin.samples import input_law
from uqbands.reporting.graphs import sobol_graph
from uqbands.studies.sensitivity import sobol_indices

_DOMAIN_POINTS = 4000


class SobolIndices:
    """The inputs' shares of an output's variance. It prints as a table.

    Attributes
    ----------
    first_order, total : ot.Point of size d
        The first-order and total indices of the metamodel.
    first_order_interval, total_interval : ot.Interval of dimension d
        Intervals for the simulator's indices, each at `confidence`. They allow for the metamodel's error on held-out
        runs and for the sampling error. Their coverage is measured, and not proven.
    among_successes : tuple of two ot.Point, or None
        If runs crash in a region: the first-order and the total indices outside it. The intervals hold these too.
    confidence : float
        The level of each interval.
    unexplained : float
        An upper estimate of the metamodel's mean squared error, over its variance. Noise counts as error, and so does
        all that the metamodel adds beyond the runs' domain.
    """

    def __init__(
        self, predictor: Predictor, output: int, distribution: Any, confidence: float, size: int, seed: int
    ) -> None:
        check_probability("confidence", confidence)
        check_count("size", size, 256, 2**22)
        check_count("seed", seed, 0, 2**32 - 1)
        design = predictor.design
        law = input_law(distribution, design.input_names, "distribution")
        if len(design.inputs) > 1 and not law.hasIndependentCopula():
            raise ValueError("Sobol' indices need independent inputs, and those of this distribution are dependent")
        marginals = [law.getMarginal(place) for place in range(len(design.inputs))]

        def quantiles(uniform: Array) -> Array:
            columns = [marginal.computeQuantile(uniform[:, at].tolist()) for at, marginal in enumerate(marginals)]
            return design.matched(np.column_stack(columns), "the sample of the distribution").values

        ends = law.getRange().getFiniteLowerBound(), law.getRange().getFiniteUpperBound()
        is_unbounded = ~np.all(ends, axis=0) & [marginal.isContinuous() for marginal in marginals]
        self._found = found = sobol_indices(predictor, output, quantiles, is_unbounded, size, confidence, seed)
        self.among_successes = None if found.among_successes is None else tuple(map(ot.Point, found.among_successes))
        points = quantiles(np.random.default_rng(seed).uniform(size=(_DOMAIN_POINTS, len(marginals))))
        self._outside, self._crashing = design.outside(points).mean(), predictor.crash_chance(points).mean()
        self._crashed, self._outliers = len(design.rows_of(Outcome.FAILED)), len(suspect_rows(predictor.band, output))
        self.first_order, self.total = map(ot.Point, found.values)
        self.first_order_interval, self.total_interval = map(ot.Interval, found.lower, found.upper, strict=True)
        self.confidence, self.unexplained = confidence, found.unexplained
        self._names, self._output = design.input_names, design.output_names[output]

    def __repr__(self) -> str:
        found, width = self._found, max(map(len, [*self._names, "input"]))
        lines = [
            f"Sobol' indices of {self._output}, with {percent(self.confidence)} intervals",
            f"{'input':<{width}}  {'first order':<22}  total",
        ]
        for place in np.argsort(-found.values[1], kind="stable"):
            cells = ("{:.3f} ({:.3f} to {:.3f})".format(*(end[kind, place] for end in found[:3])) for kind in (0, 1))
            lines.append("  ".join([f"{self._names[place]:<{width}}", *cells]))
        error = f"up to {self.unexplained:.2%} of" if self.unexplained < 1 else "which may exceed"
        lines.append(
            f"The intervals allow for the metamodel's error, {error} its variance. They are "
            "not proven: they miss any effect that no run shows."
        )
        return "\n".join([*lines, *self._remarks()])

    def _remarks(self) -> Iterator[str]:
        if self._outliers:
            yield f"The metamodel may discount {self._outliers} outlier(s). The intervals count them as error."
        if self._outside > 0.01 or self._found.extrapolated > 0.001:
            yield (
                f"{self._outside:.1%} of this distribution lies outside the band's domain. No run tests the metamodel "
                f"there, so the {self._found.extrapolated:.1%} of the variance that it adds there counts as error."
            )
        if (successes := self._found.among_successes) is not None:
            each = map("{} {:.3f} and {:.3f}".format, self._names, *successes, strict=True)
            yield (
                f"{self._crashed} run(s) crashed, in a region that holds about {self._crashing:.0%} of this "
                "distribution. The table extends the metamodel into it. Among runs that succeed, the first-order and "
                f"total indices are: {listed(each, 200)}. The intervals hold both sets of indices."
            )
        elif self._crashed:
            yield (
                f"{self._crashed} run(s) crashed, in no region that the runs show. They are taken to occur at random, "
                "which leaves the indices as they are."
            )

    def draw(self) -> ot.Graph:
        """Draw both indices of each input, with their intervals.

        Returns
        -------
        ot.Graph
            The first-order and the total index of each input, side by side.
        """
        return sobol_graph(self._output, self._names, *self._found[:3])

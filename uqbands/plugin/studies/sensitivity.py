"""Sobol' indices, as OpenTURNS objects."""

from typing import Any

import numpy as np
import openturns as ot

from uqbands.conformal.guarantee import percent
from uqbands.conformal.predictor import Predictor
from uqbands.data.options import check_count, check_probability
from uqbands.numerics.arrays import Array
from uqbands.plugin.samples import input_law
from uqbands.reporting.graphs import sobol_graph
from uqbands.studies.sensitivity import sobol_indices


class SobolIndices:
    """The inputs' shares of an output's variance. It prints as a table.

    Attributes
    ----------
    first_order, total : ot.Point
        Those of the metamodel.
    first_order_interval, total_interval : ot.Interval
        For the simulator's own indices, each at `confidence`. They allow for the metamodel's error on held-out runs and
        for the sampling error. Their rate is measured, and not proven.
    confidence : float
    unexplained : float
        An upper estimate of the metamodel's squared error, over its variance. Noise counts as error.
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
            raise ValueError(
                "Sobol' indices need independent inputs, and this distribution's copula is not independent"
            )
        marginals, outside = [law.getMarginal(place) for place in range(len(design.inputs))], []

        def quantiles(uniform: Array) -> Array:
            x = np.column_stack(
                [own.computeQuantile(shares.tolist()) for own, shares in zip(marginals, uniform.T, strict=True)]
            )
            outside.append(predictor.outside(x := design.matched(x, "the sample of the distribution").values).mean())
            return x

        self._found = found = sobol_indices(predictor, output, quantiles, size, confidence, seed)
        self.first_order, self.total = map(ot.Point, found.values)
        self.first_order_interval, self.total_interval = map(ot.Interval, found.lower, found.upper)
        self.confidence, self.unexplained, self._outside = confidence, found.unexplained, float(np.mean(outside))
        self._names, self._output = design.input_names, design.output_names[output]

    def __repr__(self) -> str:
        found, width = self._found, max(map(len, [*self._names, "input"]))
        lines = [
            f"Sobol' indices of {self._output}, with {percent(self.confidence)} intervals",
            f"{'input':<{width}}  {'first order':<22}  total",
        ]
        for place in np.argsort(-found.values[1], kind="stable"):
            cells = ("{:.3f} ({:.3f} to {:.3f})".format(*(own[kind, place] for own in found[:3])) for kind in (0, 1))
            lines.append("  ".join([f"{self._names[place]:<{width}}", *cells]))
        lines.append(
            f"The intervals allow for the metamodel's error, up to {self.unexplained:.2%} of its variance on held-out "
            "runs. They are not proven: they miss any effect that no run shows."
        )
        if self._outside > 0.01:
            lines.append(
                f"{self._outside:.0%} of this distribution lies outside the band's domain, where that error is unknown."
            )
        return "\n".join(lines)

    def draw(self) -> ot.Graph:
        """Draw both indices of each input, with their intervals."""
        return sobol_graph(self._output, self._names, *self._found[:3])

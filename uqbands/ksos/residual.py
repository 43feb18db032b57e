"""The default method: the mean's own deviation, corrected by a kSoS fitted to its out-of-sample residuals."""

from dataclasses import dataclass

import numpy as np

from uqbands.data.options import check_probability, check_size
from uqbands.numerics.arrays import Array
from uqbands.protocols import Facts, FittedMean, Intervals, Mean, Method, Runs, coordinates
from uqbands.storable import storable

from .widths import Widths, WidthSearch


@storable("residual-ksos")
@dataclass(frozen=True, eq=False)
class ResidualModel:
    mean: FittedMean
    unit: float
    widths: Widths

    def predict(self, x: Array) -> Array:
        return self.mean.predict(x)

    def intervals(self, x: Array) -> Intervals:
        prediction = self.mean.with_deviation(x)
        below, above = self.widths(coordinates(x, prediction)) * (self.unit * prediction.deviation)
        return Intervals(prediction.mean, prediction.mean, below, above)

    def describe(self) -> Facts:
        scale = self.widths.lengthscale
        shape = "no correction helps" if scale is None else f"kSoS of lengthscale {scale:g}"
        return self.mean.describe() | {"width": shape, "asymmetry": self.widths.asymmetry}


@storable("ResidualKSoS")
@dataclass(frozen=True)
class ResidualKSoS(Method):
    """The band ``μ ± t·σ·sqrt(f + floor)``, where f is a kernel sum of squares fitted to out-of-sample residuals.

    Parameters
    ----------
    lengthscale : float, optional
        That of f, on standardised coordinates. By default cross-validation chooses it, or no f at all.
    floor : float, optional
        Added to f, whose typical value is 1. Chosen by default.
    asymmetry : float, optional
        From 0, one width for both sides, to 1, separate lower and upper widths. Chosen by default.
    b : float
        The weight of the mean width against the smoothness of f.
    outside : float
        The share of the residuals that may lie outside f before calibration.
    """

    lengthscale: float | None = None
    floor: float | None = None
    asymmetry: float | None = None
    b: float = 300.0
    outside: float = 0.2

    def __post_init__(self) -> None:
        for name in ("lengthscale", "floor", "b"):
            if getattr(self, name) is not None:
                check_size(name, getattr(self, name))
        check_probability("outside", self.outside)
        if self.asymmetry not in (None, 0, 1):
            check_probability("asymmetry, unless it is 0 or 1,", self.asymmetry)

    def fit(self, runs: Runs, mean: Mean, level: float, seed: int) -> ResidualModel:
        def round_mean(fitted: FittedMean) -> tuple[ResidualModel, Array]:
            held_out = mean.held_out(fitted, runs, seed)
            residuals, z = (runs.y - held_out.mean) / held_out.deviation, coordinates(runs.x, held_out)
            unit = float(np.quantile(np.abs(residuals), 1 - self.outside) or np.abs(residuals).max() or 1.0)
            order = runs.shuffled_groups(seed)
            search = WidthSearch(z, residuals / unit, held_out.deviation, order, level, self.b, self.outside)
            widths = search.run(self.lengthscale, self.floor, self.asymmetry)
            return ResidualModel(fitted, unit, widths), (widths(z) ** 2).mean(axis=0)

        family, noise = round_mean(mean.fit(runs, seed))
        better = None if family.widths.roots is None else mean.reweighted(family.mean, runs, noise, seed)
        return family if better is None else round_mean(better)[0]

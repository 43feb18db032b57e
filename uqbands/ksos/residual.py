"""The default method: the mean's standard deviation, corrected by a kSoS fitted to its out-of-sample residuals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from uqbands.baselines.scaled import AroundMean, stack_of_processes
from uqbands.data.options import check_probability, check_size
from uqbands.means.errors import RescaledStack
from uqbands.means.gp.links import AnyStack
from uqbands.numerics.arrays import Array
from uqbands.numerics.scaling import varies
from uqbands.protocols import Facts, Intervals, MeanFit, Method, OneByOne, Prediction, Runs, Stack, coordinates

from .envelope import Envelope
from .stack import WidthStack
from .widths import Widths, WidthSearch

_MIN_NOISE_RATIO = 3.0  # a smaller ratio of the noise's variances would hardly change the mean


@dataclass(frozen=True, eq=False)
class ResidualModel(AroundMean):
    unit: float
    widths: Widths
    envelope: Envelope

    def around(self, x: Array, prediction: Prediction) -> Intervals:
        stacked = Prediction(prediction.mean[None], prediction.std[None])
        return Intervals(*WidthStack([self]).intervals(x, stacked)[:, 0])

    def intervals(self, x: Array, errors: Array | None = None) -> Intervals:
        return self.around(x, self.mean.predict_with_std(x).with_errors(errors))

    def describe(self) -> Facts:
        scale = self.widths.lengthscale
        shape = "the mean's own uncertainty" + (
            "" if scale is None else ", corrected where its errors were larger or smaller"
        )
        return self.mean.describe() | {"width": shape, "width's lengthscale": scale, "asymmetry": self.widths.asymmetry}


@dataclass(frozen=True, eq=False)
class _ResidualStack:
    processes: AnyStack | RescaledStack
    widths: WidthStack

    def intervals(self, x: Array, errors: Array | None = None) -> Intervals:
        return Intervals(*self.widths.intervals(x, self.processes.predict_with_std(x).with_errors(errors)))

    def gradients(self, point: Array, model: int) -> Intervals:
        values, gradients = self.processes.gradients(point, model)
        return Intervals(*self.widths.gradients(point, model, values, gradients))


@dataclass(frozen=True)
class ResidualKSoS(Method):
    """The band ``μ ± t·σ·sqrt(f + floor)``, where f is a kernel sum of squares fitted to out-of-sample residuals.

    This is the default method. The mean gives μ and σ, and calibration gives t. The standardised leave-one-out
    residuals show where σ is too small or too large, and f corrects it there.

    Parameters
    ----------
    lengthscale : float, optional
        That of f, on standardised coordinates. By default 1.
    floor : float, optional
        Added to f, whose typical value is 1. By default 0.03.
    asymmetry : float, optional
        From 0, one f for both sides, to 1, a lower and an upper one. By default it is chosen, and the outer side is
        longer toward the extreme outputs.
    b : float
        The weight of the mean width against the smoothness of f.
    outside : float
        The share of the residuals that may lie outside f before calibration.

    References
    ----------
    Allain, Da Veiga and Staber (2025), Scalable and adaptive prediction bands with kernel sum-of-squares, ETICS.
    """

    lengthscale: float | None = None
    floor: float | None = None
    asymmetry: float | None = None
    b: float = 300.0
    outside: float = 0.2

    is_centred = takes_errors = is_thread_safe = True

    def __post_init__(self) -> None:
        for name in ("lengthscale", "floor", "b"):
            if getattr(self, name) is not None:
                check_size(name, getattr(self, name))
        check_probability("outside", self.outside)
        if self.asymmetry not in (None, 0, 1):
            check_probability("asymmetry, unless it is 0 or 1,", self.asymmetry)

    def fit(self, runs: Runs, base: MeanFit, level: float, seed: int) -> ResidualModel:
        def around(fit: MeanFit) -> tuple[ResidualModel, Prediction]:
            fitted, held_out = fit.mean, fit.cross_validate()
            residuals, z = (runs.y - held_out.mean) / held_out.std, coordinates(runs.x, held_out)
            typical, largest = np.quantile(np.abs(residuals), [1 - self.outside, 1], method="lower")
            unit = float(typical or largest or 1.0)
            process = AroundMean(fitted).process
            relevance = varies(runs.x).astype(float) if process is None else process.relevance(runs.x.shape[1])
            search = WidthSearch(z, residuals / unit, relevance, level, self.b, self.outside)
            widths = search.run(self.lengthscale, self.floor, self.asymmetry)
            envelope = Envelope.of(runs, unit * float(np.median(held_out.std)))
            envelope = replace(envelope, outward=0.0) if self.asymmetry == 0 else envelope
            return ResidualModel(fitted, unit, widths, envelope), held_out

        model, held_out = around(base)
        if model.widths.roots is None or base.reweight is None:
            return model
        intervals = model.around(runs.x, held_out)
        noise = (intervals.below / held_out.std) ** 2 + (intervals.above / held_out.std) ** 2
        if noise.max() < _MIN_NOISE_RATIO * noise.min():
            return model
        return around(base.reweight(noise))[0]

    def stack(self, models: Sequence[ResidualModel]) -> Stack:
        processes = stack_of_processes(models)
        return OneByOne(models) if processes is None else _ResidualStack(processes, WidthStack(models))

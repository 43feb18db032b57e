"""The families that a file of laws may name, from their parameters or from two quantiles."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from inspect import signature
from math import log
from typing import Any

import numpy as np
import openturns as ot
from scipy.optimize import approx_fprime, brentq, least_squares
from scipy.special import gammaincinv, ndtr, ndtri, softmax

from uqbands.data.options import check_finite, check_size
from uqbands.data.table import listed
from uqbands.data.toml_file import check_keys
from uqbands.numerics.arrays import Array

_MAX_WHOLE_RANGE = 100_000
_MAX_PARAMETER, _MAX_SHAPE = 1e100, 1e6
_MAX_ITERATIONS, _LOG_SHAPES = 5000, (-4.0, 25.0)
POSITIVE_LAWS = ("lognormal", "gamma", "weibull", "exponential")
OPENTURNS_ERRORS = (TypeError, RuntimeError, ZeroDivisionError)
_POSITIVE = ("sd", "scale", "shape", "alpha", "beta")


def _whole(low: float, high: float) -> ot.Distribution:
    if low != int(low) or high != int(high) or high - low > _MAX_WHOLE_RANGE:
        raise ValueError(f"low and high must be whole numbers, at most {_MAX_WHOLE_RANGE:,} apart")
    return ot.FiniteDiscreteDistribution(np.arange(low, high + 1)[:, None])


LAWS: dict[str, Callable[..., Any]] = {
    "normal": lambda mean, sd: ot.Normal(mean, sd),
    "lognormal": lambda mean, sd: ot.LogNormalMuSigma(mean, sd).getDistribution(),
    "gumbel": lambda mean, sd: ot.GumbelMuSigma(mean, sd).getDistribution(),
    "gamma": lambda mean, sd: ot.GammaMuSigma(mean, sd).getDistribution(),
    "exponential": lambda mean: ot.Exponential(1 / mean),
    "weibull": lambda scale, shape: ot.WeibullMin(scale, shape),
    "gev": lambda location, scale, shape: ot.GeneralizedExtremeValue(location, scale, shape),
    "uniform": lambda low, high: ot.Uniform(low, high),
    "loguniform": lambda low, high: ot.LogUniform(log(low), log(high)),
    "triangular": lambda low, mode, high: ot.Triangular(low, mode, high),
    "beta": lambda alpha, beta, low, high: ot.Beta(alpha, beta, low, high),
    "whole": _whole,
}


def truncated(law: ot.Distribution, low: float | None, high: float | None) -> ot.Distribution:
    if low is None and high is None:
        return law
    if (1.0 if high is None else law.computeCDF(high)) - (0.0 if low is None else law.computeCDF(low)) < 1e-6:
        raise ValueError("low and high leave next to nothing of this law")
    if low is None or high is None:
        side = ot.TruncatedDistribution.UPPER if low is None else ot.TruncatedDistribution.LOWER
        return ot.TruncatedDistribution(law, high if low is None else low, side)
    return ot.TruncatedDistribution(law, ot.Interval(low, high))


def _with_moments(kind: str, numbers: dict[str, float]) -> ot.Distribution:
    """Return the truncated law that has the stated mean and standard deviation: truncation moves both."""
    low, high, mean = numbers.get("low"), numbers.get("high"), numbers["mean"]
    spread, count = numbers.get("sd", mean), 1 + ("sd" in numbers)
    # OpenTURNS' own moments lose their digits for a tight law far from 0.
    scores = np.linspace(-6.5, 6.5, 131)
    weights = softmax(-(scores**2) / 2)

    def law_at(shifts: Array) -> ot.Distribution:
        parameters = mean + spread * shifts[0], spread * np.exp(shifts[-1])
        return truncated(LAWS[kind](*parameters[-count:]), low, high)

    def misfit(shifts: Array) -> Array:
        try:
            values = (np.ravel(law_at(shifts).computeQuantile(ndtr(scores).tolist())) - mean) / spread
        except (*OPENTURNS_ERRORS, ValueError):
            return np.full(count, 1e3)
        return np.array([weights @ values, np.sqrt(weights @ (values - weights @ values) ** 2) - 1])[:count]

    law_at(np.zeros(count))  # any other fault of the parameters is named first
    slopes = partial(approx_fprime, f=misfit, epsilon=1e-4)
    found = least_squares(misfit, np.zeros(count), slopes, bounds=(-50, 50), xtol=1e-12, max_nfev=200)
    if np.abs(found.fun).max() > 1e-4:
        raise ValueError(
            f"no {kind} law between low and high has this {' and '.join(('mean', 'sd')[:count])}. They are those of "
            "the input itself, after low and high have cut its law"
        )
    return law_at(found.x)


def numbers_in(given: Mapping[str, Any], signed: tuple[str, ...] = ()) -> dict[str, float]:
    for key, value in given.items():
        check_finite(key, str(value).lower() if isinstance(value, bool) else value)
        if key in _POSITIVE and key not in signed:
            check_size(key, value)
        if abs(value) > (_MAX_SHAPE if key in _POSITIVE[2:] else _MAX_PARAMETER):
            raise ValueError(f"{key} is too large")
    if not given.get("low", -np.inf) < given.get("high", np.inf):
        raise ValueError("low must be under high")
    return {key: float(value) for key, value in given.items()}


def in_words(numbers: Mapping[str, float], digits: int = 12) -> str:
    return ", ".join(f"{key} {value:.{digits}g}" for key, value in numbers.items())


def parameters_of(kind: str) -> list[str]:
    return list(signature(LAWS[kind]).parameters)


def from_parameters(kind: str, given: dict[str, Any]) -> tuple[ot.Distribution, str]:
    """Also return the law in words."""
    needed = parameters_of(kind)
    check_keys(given, needed, () if "low" in needed else ("low", "high"))
    numbers = numbers_in(given, ("shape",) if kind == "gev" else ())
    if kind == "gev" and abs(numbers["shape"]) >= 1:
        raise ValueError("shape must lie within ±1")
    words = f"{kind}, {in_words(numbers)}"
    if len(numbers) > len(needed) and "mean" in numbers:
        return _with_moments(kind, numbers), f"{words} (the moments are those of the truncated law)"
    law = LAWS[kind](*(numbers[key] for key in needed))
    return law if len(numbers) == len(needed) else truncated(law, numbers.get("low"), numbers.get("high")), words


def _line_through(standard: Array, values: Array) -> tuple[float, float]:
    """Return a location and a scale."""
    scale = np.ptp(values) / np.ptp(standard)
    return values[0] - scale * standard[0], scale


def _gamma_through(levels: Array, values: Array) -> ot.Distribution:
    def misfit(log_shape: float) -> float:
        return np.ptp(np.log(gammaincinv(np.exp(log_shape), levels) + 1e-300)) - np.ptp(np.log(values))

    if not misfit(_LOG_SHAPES[0]) > 0 > misfit(_LOG_SHAPES[1]):
        raise ValueError("no gamma law has these quantiles")
    shape = np.exp(brentq(misfit, *_LOG_SHAPES))
    return ot.Gamma(shape, gammaincinv(shape, levels[0]) / values[0])


def _weibull_through(levels: Array, values: Array) -> ot.Distribution:
    location, scale = _line_through(np.log(-np.log1p(-levels)), np.log(values))
    return ot.WeibullMin(np.exp(location), 1 / scale)


_THROUGH: dict[str, Callable[[Array, Array], ot.Distribution]] = {
    "normal": lambda levels, values: ot.Normal(*_line_through(ndtri(levels), values)),
    "lognormal": lambda levels, values: ot.LogNormal(*_line_through(ndtri(levels), np.log(values))),
    "gumbel": lambda levels, values: ot.Gumbel(*_line_through(-np.log(-np.log(levels)), values)[::-1]),
    "gamma": _gamma_through,
    "weibull": _weibull_through,
}


def _quantiles_in(entry: Any) -> tuple[Array, Array]:
    matches = [re.fullmatch(r"(\d{1,2}(?:\.\d+)?) ?%", key) for key in entry] if isinstance(entry, dict) else []
    if len(percents := [float(match[1]) for match in matches if match]) != 2 or len(matches) != 2 or 0 in percents:
        raise ValueError('quantiles needs two, as in quantiles = { "5%" = 8, "95%" = 14 }')
    levels, values = np.transpose(sorted(zip(percents, numbers_in(entry).values(), strict=True)))
    if not (levels[0] < levels[1] and values[0] < values[1]):
        raise ValueError("the higher of the two quantiles must have the larger value")
    return levels / 100, values


def from_quantiles(kind: str, given: dict[str, Any]) -> tuple[ot.Distribution, str]:
    """They are those of the input itself, after any truncation."""
    if kind not in _THROUGH:
        raise ValueError(f"quantiles can state a law among {listed(_THROUGH)}")
    check_keys(given, ["quantiles"], ("low", "high"))
    (levels, values), ends = _quantiles_in(given.pop("quantiles")), numbers_in(given)
    low, high = ends.get("low"), ends.get("high")
    if not ends.get("low", -np.inf) < values[0] < values[1] < ends.get("high", np.inf):
        raise ValueError("the quantiles must lie between low and high")
    if kind in POSITIVE_LAWS and values[0] <= 0:
        raise ValueError(f"a {kind} law has no value under 0")
    stated = {f"{100 * level:.6g}% quantile": value for level, value in zip(levels, values, strict=True)}
    uncut = levels
    for _ in range(_MAX_ITERATIONS):  # on the levels that these values have before the law is cut
        law = _THROUGH[kind](uncut, values)
        below, within = 0.0 if low is None else law.computeCDF(low), 1.0 if high is None else law.computeCDF(high)
        uncut, before = below + (within - below) * levels, uncut
        if np.allclose(uncut, before, 1e-10, 0):
            return truncated(law, low, high), f"{kind}, {in_words(stated | ends)}"
        if within - below < 1e-6:
            break
    raise ValueError(f"no {kind} law between low and high has these quantiles")

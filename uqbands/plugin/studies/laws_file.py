"""A TOML file of the inputs' laws. It is data: a law is looked up in a fixed table, and nothing is evaluated."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import signature
from math import log
from pathlib import Path
from typing import Any, Self

import numpy as np
import openturns as ot
from scipy.optimize import approx_fprime, least_squares
from scipy.special import ndtr, softmax

from uqbands.data.categories import MAX_CATEGORIES
from uqbands.data.design import Design
from uqbands.data.options import check_count, check_finite, check_size
from uqbands.data.runs import LIMITS
from uqbands.data.table import Names, listed
from uqbands.numerics.arrays import Array
from uqbands.plugin.samples import seeded

LARGEST_BYTES, MOST_WHOLE = 2**20, 100_000
_LARGEST, _MOST_SHAPE = 1e100, 1e6
_REFUSALS = (TypeError, RuntimeError, ZeroDivisionError)  # OpenTURNS' own
_POSITIVE = ("sd", "scale", "shape", "alpha", "beta")


def _on_values(values: Any, weights: Any = None) -> ot.Distribution:
    return ot.FiniteDiscreteDistribution([[float(value)] for value in values], weights or [1.0] * len(values))


def _whole(low: float, high: float) -> ot.Distribution:
    if low != int(low) or high != int(high) or high - low > MOST_WHOLE:
        raise ValueError(f"low and high must be whole numbers, at most {MOST_WHOLE:,} apart")
    return _on_values(range(int(low), int(high) + 1))


LAWS: dict[str, Callable[..., Any]] = {
    "normal": lambda mean, sd: ot.Normal(mean, sd),
    "lognormal": lambda mean, sd: ot.LogNormalMuSigma(mean, sd).getDistribution(),
    "gumbel": lambda mean, sd: ot.GumbelMuSigma(mean, sd).getDistribution(),
    "gamma": lambda mean, sd: ot.GammaMuSigma(mean, sd).getDistribution(),
    "exponential": lambda mean: ot.Exponential(1 / mean),
    "weibull": lambda scale, shape: ot.WeibullMin(scale, shape),
    "uniform": lambda low, high: ot.Uniform(low, high),
    "loguniform": lambda low, high: ot.LogUniform(log(low), log(high)),
    "triangular": lambda low, mode, high: ot.Triangular(low, mode, high),
    "beta": lambda alpha, beta, low, high: ot.Beta(alpha, beta, low, high),
    "whole": _whole,
}
_CATEGORIES = "categories"


def _check_keys(entry: dict[str, Any], needed: list[str], optional: tuple[str, ...]) -> None:
    if not set(needed) <= set(entry) <= {*needed, *optional}:
        also = f", and may have {listed(optional)}" if optional else ""
        raise ValueError(f"it needs {listed(needed)}{also}; it has {listed(entry) or 'nothing'}")


def _truncated(law: ot.Distribution, low: float | None, high: float | None) -> ot.Distribution:
    if (1.0 if high is None else law.computeCDF(high)) - (0.0 if low is None else law.computeCDF(low)) < 1e-6:
        raise ValueError("low and high leave next to nothing of this law")
    if low is None or high is None:
        side = ot.TruncatedDistribution.UPPER if low is None else ot.TruncatedDistribution.LOWER
        return ot.TruncatedDistribution(law, high if low is None else low, side)
    return ot.TruncatedDistribution(law, ot.Interval(low, high))


def _with_moments(kind: str, numbers: dict[str, float]) -> ot.Distribution:
    """Return the truncated law whose own mean and deviation are those stated: truncation moves both."""
    low, high, mean = numbers.get("low"), numbers.get("high"), numbers["mean"]
    spread, count = numbers.get("sd", mean), 1 + ("sd" in numbers)
    # OpenTURNS' own moments lose their digits for a tight law far from 0.
    scores = np.linspace(-6.5, 6.5, 131)
    weights = softmax(-(scores**2) / 2)

    def law_at(shifts: Array) -> ot.Distribution:
        parameters = mean + spread * shifts[0], spread * np.exp(shifts[-1])
        return _truncated(LAWS[kind](*parameters[-count:]), low, high)

    def misfit(shifts: Array) -> Array:
        try:
            values = (np.ravel(law_at(shifts).computeQuantile(ndtr(scores).tolist())) - mean) / spread
        except (*_REFUSALS, ValueError):
            return np.full(count, 1e3)
        return np.array([weights @ values, np.sqrt(weights @ (values - weights @ values) ** 2) - 1])[:count]

    law_at(np.zeros(count))  # any other fault of the parameters is named first
    slopes = partial(approx_fprime, f=misfit, epsilon=1e-4)
    found = least_squares(misfit, np.zeros(count), slopes, bounds=(-50, 50), xtol=1e-12, max_nfev=200)
    if np.abs(found.fun).max() > 1e-4:
        raise ValueError(
            f"no {kind} law within these limits has this {' and '.join(('mean', 'sd')[:count])}. They are those of "
            "the input itself, after low and high have cut its law"
        )
    return law_at(found.x)


def _parametric(kind: str, given: dict[str, Any]) -> ot.Distribution:
    needed = list(signature(LAWS[kind]).parameters)
    _check_keys(given, needed, () if "low" in needed else ("low", "high"))
    for key, value in given.items():
        check_finite(key, None if isinstance(value, bool) else value)
        if key in _POSITIVE:
            check_size(key, value)
        if abs(value) > (_MOST_SHAPE if key in _POSITIVE[2:] else _LARGEST):
            raise ValueError(f"{key} is too large")
    numbers = {key: float(value) for key, value in given.items()}
    if not numbers.get("low", -np.inf) < numbers.get("high", np.inf):
        raise ValueError("low must be under high")
    try:
        if len(numbers) > len(needed) and "mean" in numbers:
            return _with_moments(kind, numbers)
        law = LAWS[kind](*(numbers[key] for key in needed))
        return law if len(numbers) == len(needed) else _truncated(law, numbers.get("low"), numbers.get("high"))
    except _REFUSALS as error:
        raise ValueError(f"these values give no {kind} law ({str(error).split(':', 1)[-1].strip()})") from error


@dataclass(frozen=True, eq=False)
class _Input:
    law: ot.Distribution
    categories: dict[Any, float]  # with their weights; empty for a number

    @property
    def labels(self) -> Names | None:
        return tuple(sorted(self.categories)) if any(isinstance(own, str) for own in self.categories) else None

    @classmethod
    def of(cls, entry: Any) -> Self:
        if not isinstance(entry, dict) or (kind := str(entry.get("law")).casefold()) not in (*LAWS, _CATEGORIES):
            raise ValueError(f"it needs a law, one of {listed([*LAWS, _CATEGORIES], 20)}")
        given = {key: value for key, value in entry.items() if key != "law"}
        if kind != _CATEGORIES:
            return cls(_parametric(kind, given), {})
        _check_keys(given, ["values"], ("weights",))
        values = given["values"]
        if not isinstance(values, list) or not any(
            all(type(own) in kinds for own in values) for kinds in ((str,), (int, float))
        ):
            raise ValueError("values must list the categories, all as text or all as numbers")
        check_count("the number of values", len(values), 1, MAX_CATEGORIES)
        weights = given.get("weights", [1.0] * len(values))
        if not isinstance(weights, list) or not len(weights) == len(values) == len(set(values)):
            raise ValueError("the values must all differ, and any weights be as many")
        for value, weight in zip(values, weights, strict=True):
            check_size("each weight", weight)
            check_finite("each value", 0 if isinstance(value, str) else value)
        codes = [sorted(values).index(own) if isinstance(own, str) else own for own in values]
        return cls(_on_values(codes, weights), dict(zip(values, weights, strict=True)))


def _rank_correlations(entries: Any, names: Names) -> Array:
    matrix, pairs = np.eye(len(names)), []
    for entry in entries if isinstance(entries, list) else [None]:
        match entry:
            case {"between": [one, other], "rank": float(rank) | int(rank), **rest} if (
                not rest and -1 < rank < 1 and one != other and one in names and other in names
            ):
                if {one, other} in pairs:
                    raise ValueError(f"the correlation between {one!r} and {other!r} is given twice: keep one")
                pairs.append({one, other})
                matrix[names.index(one), names.index(other)] = matrix[names.index(other), names.index(one)] = rank
            case _:
                raise ValueError('each [[correlation]] needs between = ["one input", "another"], and a rank within ±1')
    normal = 2 * np.sin(np.pi / 6 * matrix) + (1 - 2 * np.sin(np.pi / 6)) * np.eye(len(names))
    if np.linalg.eigvalsh(normal)[0] < 1e-9:
        raise ValueError("the correlations contradict each other")
    return normal


@dataclass(frozen=True, eq=False)
class Laws:
    path: Path
    inputs: dict[str, _Input]
    correlations: Array  # of the Gaussian copula

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open(encoding="utf-8-sig") as stream:
                if len(text := stream.read(LARGEST_BYTES + 1)) > LARGEST_BYTES:
                    raise ValueError("it is too large for a file of laws")
            content, inputs = tomllib.loads(text), {}
            _check_keys(content, ["inputs"], ("correlation",))
            entries = content["inputs"] if isinstance(content["inputs"], dict) else {}
            check_count("the number of inputs", len(entries), 1, LIMITS["inputs"])
            for name, entry in entries.items():
                try:
                    inputs[name] = _Input.of(entry)
                except ValueError as error:
                    raise ValueError(f"input {name!r}: {error}") from error
            return cls(path, inputs, _rank_correlations(content.get("correlation", []), tuple(inputs)))
        except (ValueError, RecursionError, OverflowError) as error:
            raise ValueError(f"{path}: {error}") from error

    @property
    def names(self) -> Names:
        return tuple(self.inputs)

    @property
    def labels(self) -> list[Names | None]:
        return [own.labels for own in self.inputs.values()]

    def _joint(self, places: list[int], marginals: list[ot.Distribution], names: Names) -> ot.Distribution:
        matrix = self.correlations[np.ix_(places, places)]
        is_independent = np.count_nonzero(matrix) == len(places)
        copula = ot.IndependentCopula(len(places)) if is_independent else ot.NormalCopula(ot.CorrelationMatrix(matrix))
        joint = ot.JointDistribution(marginals, copula)
        joint.setDescription(list(names))
        return joint

    def distribution(self) -> ot.Distribution:
        return self._joint(list(range(len(self.inputs))), [own.law for own in self.inputs.values()], self.names)

    def distribution_for(self, design: Design) -> ot.Distribution:
        """Return it with a band's order of inputs, and that band's codes."""
        folded, places, marginals = [name.casefold() for name in self.names], [], []
        for column in design.inputs:
            if column.name.casefold() not in folded:
                raise ValueError(f"{self.path} has no law for the input {column.name!r}; it has {listed(self.names)}")
            places.append(
                self.names.index(column.name) if column.name in self.names else folded.index(column.name.casefold())
            )
            own = self.inputs[self.names[places[-1]]]
            if unseen := [label for label in own.labels or () if label not in column.codes]:
                raise ValueError(f"{self.path} gives {column.name!r} categories that no run had: {listed(unseen)}")
            marginals.append(
                _on_values(list(map(column.codes.get, own.categories)), list(own.categories.values()))
                if own.labels
                else own.law
            )
        return self._joint(places, marginals, design.input_names)

    def design(self, count: int, is_latin: bool, seed: int) -> Array:
        check_count("count", count, 1, LIMITS["runs"])
        law = self.distribution()
        if is_latin and not law.hasIndependentCopula():
            raise ValueError("a Latin hypercube needs independent inputs: leave --latin or the correlations out")
        with seeded(seed):
            return np.array(ot.LHSExperiment(law, count).generate() if is_latin else law.getSample(count))

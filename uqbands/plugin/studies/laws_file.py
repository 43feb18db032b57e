"""A TOML file of the inputs' laws. It is data: a law is looked up in a fixed table, and nothing is evaluated."""

import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from inspect import signature
from math import log
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import openturns as ot
from scipy.optimize import approx_fprime, least_squares
from scipy.special import ndtr, softmax

from uqbands.data.categories import MAX_CATEGORIES
from uqbands.data.design import Design
from uqbands.data.options import check_count, check_finite, check_size
from uqbands.data.runs import MAX_SIZES
from uqbands.data.table import Names, listed, place_of
from uqbands.numerics.arrays import Array
from uqbands.plugin.samples import seeded

_MAX_BYTES, _MAX_WHOLE_RANGE = 2**20, 100_000
_MAX_PARAMETER, _MAX_SHAPE = 1e100, 1e6
_OPENTURNS_ERRORS = (TypeError, RuntimeError, ZeroDivisionError)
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
    """Return the truncated law that has the stated mean and standard deviation: truncation moves both."""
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
        except (*_OPENTURNS_ERRORS, ValueError):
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


def _parametric(kind: str, given: dict[str, Any]) -> ot.Distribution:
    needed = list(signature(LAWS[kind]).parameters)
    _check_keys(given, needed, () if "low" in needed else ("low", "high"))
    for key, value in given.items():
        check_finite(key, None if isinstance(value, bool) else value)
        if key in _POSITIVE:
            check_size(key, value)
        if abs(value) > (_MAX_SHAPE if key in _POSITIVE[2:] else _MAX_PARAMETER):
            raise ValueError(f"{key} is too large")
    numbers = {key: float(value) for key, value in given.items()}
    if not numbers.get("low", -np.inf) < numbers.get("high", np.inf):
        raise ValueError("low must be under high")
    try:
        if len(numbers) > len(needed) and "mean" in numbers:
            return _with_moments(kind, numbers)
        law = LAWS[kind](*(numbers[key] for key in needed))
        return law if len(numbers) == len(needed) else _truncated(law, numbers.get("low"), numbers.get("high"))
    except _OPENTURNS_ERRORS as error:
        raise ValueError(f"these values give no {kind} law ({str(error).split(':', 1)[-1].strip()})") from error


def _coded(categories: dict[Any, float], codes: Mapping[Any, float]) -> ot.Distribution:
    """Return the law of weighted categories. One that has no code is a number, and stands for itself."""
    values = [[float(codes.get(category, category))] for category in categories]
    return ot.FiniteDiscreteDistribution(values, list(categories.values()))


class _Input(NamedTuple):
    law: ot.Distribution
    categories: dict[Any, float]  # with their weights; empty for a parametric law
    labels: Names | None = None  # the categories in the order of their codes, if they are text


def _categorical(given: dict[str, Any]) -> _Input:
    _check_keys(given, ["values"], ("weights",))
    kinds = set(map(type, values)) if isinstance(values := given["values"], list) else {None}
    if not (kinds == {str} or kinds <= {int, float}):
        raise ValueError("values must list the categories, all as text or all as numbers")
    check_count("the number of values", len(values), 1, MAX_CATEGORIES)
    weights = given.get("weights", [1.0] * len(values))
    if not isinstance(weights, list) or not len(weights) == len(values) == len(set(values)):
        raise ValueError("the values must all differ, and any weights be as many")
    for value, weight in zip(values, weights, strict=True):
        check_size("each weight", weight)
        check_finite("each value", 0 if isinstance(value, str) else value)
    categories, labels = dict(zip(values, weights, strict=True)), tuple(sorted(values)) if str in kinds else None
    return _Input(_coded(categories, {label: code for code, label in enumerate(labels or ())}), categories, labels)


def _input_of(name: str, entry: Any) -> _Input:
    try:
        if not isinstance(entry, dict) or (kind := str(entry.pop("law", None)).casefold()) not in (*LAWS, _CATEGORIES):
            raise ValueError(f"it needs a law, one of {listed([*LAWS, _CATEGORIES], 20)}")
        return _categorical(entry) if kind == _CATEGORIES else _Input(_parametric(kind, entry), {})
    except ValueError as error:
        raise ValueError(f"input {name!r}: {error}") from error


def _copula_correlations(entries: Any, names: Names) -> Array:
    """Return the correlations of the Gaussian copula that has these Spearman correlations."""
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
    try:
        return np.array(ot.NormalCopula.GetCorrelationFromSpearmanCorrelation(ot.CorrelationMatrix(matrix)))
    except RuntimeError as error:  # the matrix is not positive definite
        raise ValueError("the correlations contradict each other") from error


@dataclass(frozen=True, eq=False)
class Laws:
    path: Path
    inputs: dict[str, _Input]
    correlations: Array  # of the Gaussian copula

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open(encoding="utf-8-sig") as stream:
                if len(text := stream.read(_MAX_BYTES + 1)) > _MAX_BYTES:
                    raise ValueError("it is too large for a file of laws")
            _check_keys(content := tomllib.loads(text), ["inputs"], ("correlation",))
            entries = content["inputs"] if isinstance(content["inputs"], dict) else {}
            check_count("the number of inputs", len(entries), 1, MAX_SIZES["inputs"])
            inputs = {name: _input_of(name, entry) for name, entry in entries.items()}
            return cls(path, inputs, _copula_correlations(content.get("correlation", []), tuple(inputs)))
        except (ValueError, RecursionError, OverflowError) as error:
            raise ValueError(f"{path}: {error}") from error

    @property
    def names(self) -> Names:
        return tuple(self.inputs)

    @property
    def labels(self) -> list[Names | None]:
        return [given.labels for given in self.inputs.values()]

    def _joint(self, places: list[int], marginals: list[ot.Distribution], names: Names) -> ot.Distribution:
        matrix = self.correlations[np.ix_(places, places)]
        is_independent = np.count_nonzero(matrix) == len(places)
        copula = ot.IndependentCopula(len(places)) if is_independent else ot.NormalCopula(ot.CorrelationMatrix(matrix))
        joint = ot.JointDistribution(marginals, copula)
        joint.setDescription(list(names))
        return joint

    def distribution(self) -> ot.Distribution:
        return self._joint(list(range(len(self.inputs))), [given.law for given in self.inputs.values()], self.names)

    def distribution_for(self, design: Design) -> ot.Distribution:
        """Return it with a band's order of inputs, and that band's codes."""
        places, marginals = [], []
        for column in design.inputs:
            if (place := place_of(column.name, self.names)) is None:
                raise ValueError(f"{self.path} has no law for the input {column.name!r}; it has {listed(self.names)}")
            given = self.inputs[self.names[place]]
            if unseen := [label for label in given.labels or () if label not in column.codes]:
                raise ValueError(f"{self.path} gives {column.name!r} categories that no run had: {listed(unseen)}")
            places.append(place)
            marginals.append(_coded(given.categories, column.codes) if given.labels else given.law)
        return self._joint(places, marginals, design.input_names)

    def design(self, count: int, is_latin: bool, seed: int) -> Array:
        check_count("count", count, 1, MAX_SIZES["runs"])
        law = self.distribution()
        if is_latin and not law.hasIndependentCopula():
            raise ValueError("a Latin hypercube needs independent inputs: leave --latin or the correlations out")
        with seeded(seed):
            return np.array(ot.LHSExperiment(law, count).generate() if is_latin else law.getSample(count))

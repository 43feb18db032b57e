"""A TOML file of the inputs' laws. It is data: a law is looked up in a fixed table, and nothing is evaluated."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openturns as ot

from uqbands.data.categories import MAX_CATEGORIES
from uqbands.data.columns import Column
from uqbands.data.options import check_count, check_finite, check_size
from uqbands.data.runs import MAX_SIZES
from uqbands.data.table import MISSING, Names, listed, place_of
from uqbands.data.toml_file import about, check_keys, check_names, reading, text_in
from uqbands.numerics.arrays import Array
from uqbands.plugin.adapters.fitted import framed
from uqbands.plugin.samples import discrete_law, seeded
from uqbands.storage.guard import PathLike

from .measured import empirical, fitted
from .parametric import LAWS, OPENTURNS_ERRORS, from_parameters, from_quantiles, numbers_in
from .transform import is_constant

INDEPENDENT = "The inputs are independent."
_KINDS = (*LAWS, "categories", "constant", "empirical", "best")


def _coded(categories: Mapping[Any, float], codes: Mapping[Any, float]) -> ot.Distribution:
    """Return the law of weighted categories. One that has no code is a number, and stands for itself."""
    values = [float(codes.get(category, category)) for category in categories]
    return discrete_law(np.array(values), np.array(list(categories.values()), float))


class _Input(NamedTuple):
    law: ot.Distribution
    words: Callable[[], str]  # testing a fit takes a second, so it waits until it is asked for
    categories: Mapping[Any, float] = {}  # with their weights
    labels: Names | None = None  # the categories in the order of their codes, if they are text
    unit: str = ""


def _categorical(given: dict[str, Any]) -> _Input:
    check_keys(given, ["values"], ("weights",))
    kinds = set(map(type, values)) if isinstance(values := given["values"], list) else {None}
    if not (kinds == {str} or kinds <= {int, float}):
        raise ValueError("values must list the categories, all as text or all as numbers")
    check_count("the number of values", len(values), 1, MAX_CATEGORIES)
    weights = given.get("weights", [1.0] * len(values))
    if not isinstance(weights, list) or not len(weights) == len(values) == len(set(values)):
        raise ValueError("the values must all differ, and any weights be as many")
    for value, weight in zip(values, weights, strict=True):
        check_size("each weight", weight)
        if isinstance(value, str) and (value in MISSING or value != value.strip() or not value.isprintable()):
            raise ValueError(f"a table could not hold the category {value!r}, or would read it as missing: rename it")
        check_finite("each value", 0 if isinstance(value, str) else value)
    categories, labels = dict(zip(values, weights, strict=True)), tuple(sorted(values)) if str in kinds else None
    shares = (f"{value!r} ({100 * weight / sum(weights):.3g}%)" for value, weight in categories.items())
    law, words = _coded(categories, {label: code for code, label in enumerate(labels or ())}), listed(shares, 100)
    return _Input(law, lambda: f"categories: {words}", categories, labels)


def _constant(given: dict[str, Any]) -> _Input:
    check_keys(given, ["value"])
    if isinstance(value := given["value"], str):
        return _categorical({"values": [value]})._replace(words=lambda: f"constant, {value}")
    return _Input(discrete_law(np.array([numbers_in(given)["value"]]), np.ones(1)), lambda: f"constant, {value}")


def _law_of(kind: str, given: dict[str, Any], home: Path) -> _Input:
    if kind in ("categories", "constant"):
        return _categorical(given) if kind == "categories" else _constant(given)
    if kind == "best" or ("data" in given and kind != "empirical"):
        law, tested = fitted(kind, given, home)
        return _Input(law, cache(tested))
    if kind == "empirical":
        law, words = empirical(given, home)
    else:
        law, words = (from_quantiles if "quantiles" in given else from_parameters)(kind, given)
    return _Input(law, lambda: words)


def _input_of(name: str, entry: Any, home: Path) -> _Input:
    with about(f"input {name!r}"):
        if not isinstance(entry, dict) or (kind := str(entry.pop("law", None)).casefold()) not in _KINDS:
            raise ValueError(f'it needs a law, as in {{ law = "constant", value = 1 }}: one of {listed(_KINDS, 20)}')
        if "units" in entry:
            raise ValueError("write unit, not units")
        unit, given = text_in(entry, "unit"), {key: value for key, value in entry.items() if key != "unit"}
        try:
            return _law_of(kind, given, home)._replace(unit=unit)
        except OPENTURNS_ERRORS as error:
            raise ValueError(f"these values give no {kind} law ({str(error).split(':', 1)[-1].strip()})") from error


def _rank_correlations(entries: Any, inputs: Mapping[str, _Input]) -> Array:
    names, matrix, pairs = tuple(inputs), np.eye(len(inputs)), []
    for entry in entries if isinstance(entries, list) else [None]:
        match entry:
            case {"between": [one, other], "rank": float(rank) | int(rank), **rest} if (
                not rest and -1 < rank < 1 and one != other and one in names and other in names
            ):
                if {one, other} in pairs:
                    raise ValueError(f"the correlation between {one!r} and {other!r} is given twice: keep one")
                if constants := [name for name in (one, other) if is_constant(inputs[name].law)]:
                    raise ValueError(f"{constants[0]!r} is constant, so it can have no correlation")
                pairs.append({one, other})
                matrix[names.index(one), names.index(other)] = matrix[names.index(other), names.index(one)] = rank
            case _:
                raise ValueError('each [[correlation]] needs between = ["one input", "another"], and a rank within ±1')
    return matrix


def _copula_correlations(ranks: Array) -> Array:
    """Return the correlations of the Gaussian copula that has these Spearman correlations."""
    try:
        return np.array(ot.NormalCopula.GetCorrelationFromSpearmanCorrelation(ot.CorrelationMatrix(ranks)))
    except RuntimeError as error:  # the matrix is not positive definite
        raise ValueError("the correlations contradict each other") from error


class Laws:
    """The inputs' laws, from a TOML file. It prints each in words, with the quality of any fit.

    A study takes it in place of an `ot.Distribution`, and then also knows the units and the categories' text.

    Parameters
    ----------
    path : str or path
        The file of laws. A table of measurements that it names is looked for beside it.

    Raises
    ------
    ValueError
        If the file is damaged. The message names the input and the cause.

    Examples
    --------
    >>> from pathlib import Path
    >>> import uqbands
    >>> _ = Path("laws.toml").write_text('inputs.load = { law = "gumbel", mean = 10, sd = 2, unit = "kN" }')
    >>> uqbands.Laws("laws.toml")
    load (kN): gumbel, mean 10, sd 2
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        with reading(self.path) as content:
            check_keys(content, ["inputs"], ("correlation",))
            entries = content["inputs"] if isinstance(content["inputs"], dict) else {}
            check_count("the number of inputs", len(entries), 1, MAX_SIZES["inputs"])
            check_names(names := tuple(entries))
            self.inputs = {name: _input_of(name, entry, self.path.parent) for name, entry in entries.items()}
            self._ranks = _rank_correlations(content.get("correlation", []), self.inputs)
            self._correlations = _copula_correlations(self._ranks)
        self.names, self.labels = names, [given.labels for given in self.inputs.values()]

    def __repr__(self) -> str:
        lines = [
            f"{name}{f' ({given.unit})' * bool(given.unit)}: {given.words()}" for name, given in self.inputs.items()
        ]
        return "\n".join([*lines, self.dependence(self.names)] if np.tril(self._ranks, -1).any() else lines)

    @property
    def categories(self) -> dict[str, Names | None]:
        """The categorical inputs, with their labels if those are text."""
        return {name: given.labels for name, given in self.inputs.items() if given.categories}

    def _places(self, names: Names) -> list[int]:
        places = [place_of(name, self.names) for name in names]
        if None in places:
            missing = names[places.index(None)]
            raise ValueError(f"{self.path} has no law for the input {missing!r}; it has {listed(self.names)}")
        return [place for place in places if place is not None]

    def of(self, names: Names) -> list[_Input]:
        return [self.inputs[self.names[place]] for place in self._places(names)]

    def dependence(self, names: Names) -> str:
        ranks = {pair: self._ranks[pair] for pair in combinations(self._places(names), 2)}
        pairs = [f"{self.names[one]} and {self.names[other]}, {rank:g}" for (one, other), rank in ranks.items() if rank]
        return f"Rank correlations, in a Gaussian copula: {'; '.join(pairs)}." if pairs else INDEPENDENT

    def _joint(self, names: Names, marginals: list[ot.Distribution]) -> ot.Distribution:
        matrix = self._correlations[np.ix_(places := self._places(names), places)]
        is_independent = np.count_nonzero(matrix) == len(places)
        copula = ot.IndependentCopula(len(places)) if is_independent else ot.NormalCopula(ot.CorrelationMatrix(matrix))
        joint = ot.JointDistribution(marginals, copula)
        joint.setDescription(list(names))
        return joint

    def getDistribution(self, result: Any = None) -> ot.Distribution:
        """Return the joint law.

        Parameters
        ----------
        result : BandResult or FieldBandResult, optional
            A band whose order of inputs and whose codes of categories to follow.

        Returns
        -------
        ot.Distribution
            By default, a category that is text has its place in sorted order as its code.
        """
        if result is not None:
            return self.distribution_over(result.predictor.design.inputs)
        return self._joint(self.names, [given.law for given in self.inputs.values()])

    def distribution_over(self, columns: Sequence[Column]) -> ot.Distribution:
        marginals, names = [], tuple(column.name for column in columns)
        for column, given in zip(columns, self.of(names), strict=True):
            if unseen := [label for label in given.labels or () if label not in column.codes]:
                raise ValueError(f"{self.path} gives {column.name!r} categories that no run had: {listed(unseen)}")
            marginals.append(_coded(given.categories, column.codes) if given.labels else given.law)
        return self._joint(names, marginals)

    def getSample(self, size: int, seed: int = 0) -> Any:
        """Draw inputs at random, as test runs need.

        Parameters
        ----------
        size : int
            How many points.
        seed : int
            Fixes the draw.

        Returns
        -------
        pandas.DataFrame
            A column for each input, with the categories as text.
        """
        check_count("seed", seed, 0, 2**32 - 1)
        return framed(self.design(size, False, seed), self.names, self.labels)

    def design(self, count: int, is_latin: bool, seed: int) -> Array:
        check_count("count", count, 1, MAX_SIZES["runs"])
        law = self.getDistribution()
        if is_latin and not law.hasIndependentCopula():
            raise ValueError("a Latin hypercube needs independent inputs: leave --latin or the correlations out")
        with seeded(seed):
            return np.array(ot.LHSExperiment(law, count).generate() if is_latin else law.getSample(count))

"""A greedy search over structures, each fitted from its parent's parameters, and the average of the best."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from uqbands.means.gp.average import Average, Training
from uqbands.means.gp.structure import NOISE, OWN_WEIGHT, RATE, RIDGE, ROWS, Candidate, Structure
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import map_tasks
from uqbands.numerics.scoring import scaled_interval_scores
from uqbands.protocols import Prediction

from .conditioning import Conditioned, condition
from .likelihood import Likelihood
from .optimiser import maximise
from .views import Views

# A step's cost is cubic in the sites. Structures are compared on a subsample, and the winners refined on a larger one.
SEARCH_SITES, SEARCH_STEPS = 300, 100
REFINE_SITES, REFINE_STEPS = 1200, 8
MOST_ACTIVE = 10  # each input with a kernel of its own costs an exponential for every pair of runs
MOST_MEMBERS = 4
LEAST_WEIGHT = 0.1  # beside the heaviest member's: a lighter one costs as much, and changes little
OCCAM = 1.2  # log-likelihood units charged for each parameter, since the mode's height flatters those with many
# On runs left out, a candidate's interval score and root mean squared error may be this many times the first one's.
# Less would reject sound candidates by chance.
TOLERATED = np.array([1.2, 1.5])
_SLOPE_POINTS = 100  # enough to rank the inputs
_LEAST_FIRST_NOISE = -21.0  # under it the noise has no gradient, and the likelihood is too rough to leave a poor start


def _charge(parameters: int, runs: int) -> float:
    """As in the corrected AIC (Hurvich and Tsai, 1989), each parameter costs more as they approach the runs in number.

    Many are held by their priors, so half of them count there.
    """
    return OCCAM * parameters + parameters * (parameters + 1) / max(runs - parameters / 2, runs / 4)


def penalised_loss(candidate: Candidate) -> float:
    return candidate.loss + _charge(candidate.size, candidate.runs)


def _temperature(sites: int, views: Views) -> float:
    """No candidate is the true law, so the plain posterior is far too sure: more so with more runs, or a plateau."""
    return (4 + sites / 20) * (1 + 4 * views.plateau)


class StructureSearch:
    """`constrain` turns a proposed structure into the nearest that the user allows."""

    def __init__(self, views: Views, constrain: Callable[[Structure], Structure], fixed: Array | None) -> None:
        self.views, self.constrain, self.fixed = views, constrain, fixed
        self.data = views.of(Structure(), SEARCH_SITES)
        self.found: dict[Structure, Candidate] = {}
        self._matrices = np.empty((3, self.data.site_count**2))
        self._fits: dict[Candidate, tuple[Conditioned, Array]] = {}
        self.plain = self._root(constrain(Structure()))

    def explore(self) -> None:
        inputs, output = self.views.inputs_span_decades, self.views.output_spans_decades
        for log_inputs, log_output in ((inputs, output), (inputs, False), (False, output)):
            self._root(self.constrain(Structure(log_inputs=log_inputs, log_output=log_output)))
        root = self._best()
        self._branch(root, {"warps_output": True}, {"warps_output": True, "bends_inputs": True, "linear": True})
        if root is not self.plain:  # a power law
            self._branch(root, {"linear": True})
        self._branch(self._best(), {"kernel": "gaussian"}, {"kernel": "matern32"})
        self._branch(root, {"kernel": "gaussian"})
        if self.data.dimension > 1:
            for parent in dict.fromkeys([root, self._best()]):
                kernel = "gaussian" if parent is root else parent.structure.kernel
                forms = {"additive": True, "kernel": kernel}, {"product": True, "kernel": kernel}
                self._branch(parent, {"oblique": True}, *forms)
            self._branch(self._best(), {"additive": True}, {"oblique": True}, {"warps_output": True})
        self._branch(self._best(), {"kernel": "gaussian"}, {"kernel": "matern32"}, {"kernel": "matern12"})

    def fit_of(self, candidate: Candidate) -> tuple[Conditioned, Array]:
        """Also return its interval score and its error on runs left out, in the output's own units."""
        if candidate not in self._fits:
            data = self.views.of(candidate.structure, SEARCH_SITES)
            fit = condition(candidate, data, self.views.seed, _fixes_noise(self.fixed))
            errors, deviations = data.averages(data.unscaled) - fit.left_out[0], fit.left_out[1]
            score = scaled_interval_scores(errors, deviations, deviations, 0.9)
            self._fits[candidate] = fit, np.array([score, np.linalg.norm(errors)])
        return self._fits[candidate]

    def ranked(self) -> Iterator[Candidate]:
        """Yield the likeliest first. A likelihood is blind to errors that a warp hides, so those are checked too."""
        for candidate in sorted(self.found.values(), key=penalised_loss):
            if candidate is self.plain or (
                candidate.loss < np.inf and (self.fit_of(candidate)[1] <= TOLERATED * self.fit_of(self.plain)[1]).all()
            ):
                yield candidate

    def _best(self) -> Candidate:
        return next(self.ranked())

    def _maximise(self, structure: Structure, start: Array, to_beat: float = np.inf) -> Candidate:
        likelihood = Likelihood(structure, self.views.of(structure, SEARCH_SITES), self._matrices)
        charge = _charge(len(likelihood.layout.priors), len(self.data.y))
        return maximise(likelihood, start, self.fixed, SEARCH_STEPS, to_beat - charge)

    def _root(self, structure: Structure) -> Candidate:
        if structure not in self.found:
            start = np.full((len(ROWS), self.data.dimension), np.nan)
            start[NOISE], start[RATE] = -6.0, -np.log(np.sqrt(self.data.dimension))  # where the likelihood is smooth
            radial = self._maximise(replace(structure, oblique=False, additive=False, product=False), start)
            self.found[structure] = radial if radial.structure == structure else self._grow(radial, structure)
        return self.found[structure]

    def _branch(self, parent: Candidate, *changes: dict[str, Any]) -> None:
        for change in changes:
            structure = self.constrain(replace(parent.structure, active=(), **change))
            if structure.exists and structure not in self.found:
                to_beat = penalised_loss(self._best()) + _temperature(self.data.site_count, self.views)
                self.found[structure] = self._grow(parent, structure, to_beat)

    def _grow(self, parent: Candidate, structure: Structure, to_beat: float = np.inf) -> Candidate:
        old, start = parent.structure, parent.parameters.copy()
        structure = replace(structure, active=old.active)
        if (structure.product or structure.additive) and not old.active:
            influences = np.linalg.norm(self.fit_of(parent)[0].posterior.slopes(_SLOPE_POINTS), axis=0)
            leading = np.argsort(-influences)[:MOST_ACTIVE]
            active = np.sort(leading[influences[leading] >= 1e-4 * influences.max()])
            structure = replace(structure, active=tuple(active.tolist()))
            if structure.product:  # a slow input's share of the variance goes as its rate squared
                start[OWN_WEIGHT] = np.clip(2 * start[RATE] + 1, -14, 1)
        if (
            structure.oblique and not old.oblique
        ):  # the direction in which the slopes vary most takes over from the axes
            slopes = self.fit_of(parent)[0].posterior.slopes(_SLOPE_POINTS)
            bending = np.linalg.svd(slopes - slopes.mean(axis=0), full_matrices=False)[2][0]
            start[RIDGE], start[RATE] = bending * np.exp(start[RATE].max()), start[RATE] - 0.5
        start[NOISE, 0] = max(start[NOISE, 0], _LEAST_FIRST_NOISE)
        return self._maximise(structure, start, to_beat)


def _fixes_noise(fixed: Array | None) -> bool:
    return fixed is not None and not np.isnan(fixed[NOISE, 0])


def choose(views: Views, constrain: Callable[[Structure], Structure], fixed: Array | None) -> Average:
    search = StructureSearch(views, constrain, fixed)
    search.explore()
    candidates, weights = _weigh(search.ranked(), _temperature(search.data.site_count, views))
    if search.data.site_count < views.of(Structure()).site_count:
        return refine(candidates, views, fixed)
    return _average(candidates, [search.fit_of(candidate)[0] for candidate in candidates], weights, views)


def refine(candidates: Sequence[Candidate], views: Views, fixed: Array | None) -> Average:
    """Adjust the parameters and the weights of candidates that were chosen on fewer, or unweighted, runs."""

    def adjust(candidate: Candidate) -> Candidate:
        likelihood = Likelihood(candidate.structure, views.of(candidate.structure, REFINE_SITES))
        return maximise(likelihood, candidate.parameters, fixed, REFINE_STEPS)

    ranked = sorted(map_tasks(adjust, candidates, "Refining kernels"), key=penalised_loss)
    kept, weights = _weigh(ranked, _temperature(views.of(Structure(), REFINE_SITES).site_count, views))
    fits = [condition(own, views.of(own.structure), views.seed, _fixes_noise(fixed)) for own in kept]
    return _average(kept, fits, weights, views)


def _weigh(ranked: Iterable[Candidate], temperature: float) -> tuple[list[Candidate], Array]:
    """Return the candidates worth averaging, heaviest first, and their weights by tempered evidence."""
    kept: list[Candidate] = []
    weights: list[float] = []
    for candidate in islice(ranked, MOST_MEMBERS):
        kept.append(candidate)
        weight = np.exp((penalised_loss(kept[0]) - penalised_loss(candidate)) / temperature) if weights else 1.0
        if not weight > LEAST_WEIGHT:
            break
        weights.append(weight)
    return kept[: len(weights)], np.array(weights) / sum(weights)


def _average(candidates: list[Candidate], fits: list[Conditioned], weights: Array, views: Views) -> Average:
    """The heaviest member's variance stands for the others': it scores within 1% of theirs, from one factor."""
    data, means = views.of(Structure()), np.array([fit.left_out[0] for fit in fits])
    mean = weights @ means
    deviation = np.sqrt(fits[0].left_out[1] ** 2 + weights @ (means - mean) ** 2)
    return Average(
        columns=data.columns,
        members=tuple(fit.posterior for fit in fits),
        weights=weights,
        variance_weights=np.eye(len(fits))[0],
        noise_deviation=fits[0].noise_deviation,
        training=Training(Prediction(mean[data.sites], deviation[data.sites]), candidates),
    )

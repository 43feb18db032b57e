"""A greedy search over structures, each fitted from its parent's parameters, and the average of the best."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from uqbands.means.gp.average import Average
from uqbands.means.gp.structure import BEND, NOISE, OWN_RATE, OWN_WEIGHT, RATE, RIDGE, ROWS, Candidate, Structure
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import map_tasks
from uqbands.numerics.scoring import scaled_interval_scores

from .conditioning import Conditioned, condition
from .likelihood import Likelihood
from .optimiser import maximise
from .poles import SAFE_BEND, false_poles
from .views import Views
from .weighing import LARGE, averaged, temperature

# A step's cost is cubic in the sites. Structures are compared on a subsample, and the winners refined on a larger one.
SEARCH_SITES, SEARCH_STEPS = 300, 100
REFINE_SITES, REFINE_STEPS = 1200, 8
# Each input with a kernel of its own costs an exponential for every pair of runs.
MOST_ACTIVE, MOST_LARGE_ACTIVE = 16, 10
# On runs left out, a candidate's interval score and root mean squared error may be this many times the first one's.
# Less would reject sound candidates by chance.
TOLERATED = np.array([1.2, 1.5])
_PROOF_OF_A_POLE = 0.5  # of evidence for each site: without the pole, errors are two thirds larger
_SITES_A_SLANT = 3  # for each input: with fewer, an oblique direction is slow to fit and gains nothing
_SITES_TO_INTERACT = 8  # likewise, for a weak interaction
_SLOPE_POINTS = 100  # enough to rank the inputs
_LEAST_FIRST_NOISE = -21.0  # under it the noise has no gradient, and the likelihood is too rough to leave a poor start
_SAFE_BENDS = np.arctanh([[-SAFE_BEND], [SAFE_BEND]])
_BY_LOSS = attrgetter("loss")


class StructureSearch:
    """`constrain` turns a proposed structure into the nearest that the user allows. They set the table `fixed`."""

    def __init__(self, views: Views, constrain: Callable[[Structure], Structure], fixed: Array) -> None:
        self.views, self.constrain, self._limits = views, constrain, np.array([fixed, fixed])
        if views.plateau:  # a strong bend would squeeze it into a point, and be wild on the other side
            self._limits[:, BEND] = _SAFE_BENDS
        self.data = views.of(Structure(), SEARCH_SITES)
        self.temperature = temperature(self.data.site_count, views)
        self._most_active = MOST_ACTIVE if self.data.site_count <= LARGE else MOST_LARGE_ACTIVE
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
            is_outclassed = self._best().loss < root.loss - 3 * self.temperature
            for parent in dict.fromkeys([self._best()] if is_outclassed else [root, self._best()]):
                kernel = "gaussian" if parent is root else parent.structure.kernel
                forms = {"additive": True, "kernel": kernel}, {"product": True, "kernel": kernel}
                self._branch(parent, {"oblique": True}, *forms)
            self._branch(self._best(), {"additive": True}, {"oblique": True}, {"warps_output": True})
            self._seek_interactions(self._best())
        best = self._best()
        self._branch(best, {"kernel": "matern12" if best.structure.kernel == "matern32" else "gaussian"})

    def fit_of(self, candidate: Candidate) -> tuple[Conditioned, Array]:
        """Also return its interval score and its error on runs left out, in the output's own units."""
        if candidate not in self._fits:
            data = self.views.of(candidate.structure, SEARCH_SITES)
            fit = condition(candidate, data, self.views.seed)
            errors, stds = data.averages(data.unscaled) - fit.left_out[0], fit.left_out[1]
            score = scaled_interval_scores(errors, stds, stds, 0.9)
            self._fits[candidate] = fit, np.array([score, np.linalg.norm(errors)])
        return self._fits[candidate]

    def ranked(self) -> Iterator[Candidate]:
        """Yield the likeliest first. A likelihood is blind to errors that a warp hides, so those are checked too."""
        for candidate in sorted(self.found.values(), key=_BY_LOSS):
            if candidate is self.plain or (
                candidate.loss < np.inf and (self.fit_of(candidate)[1] <= TOLERATED * self.fit_of(self.plain)[1]).all()
            ):
                yield candidate

    @cached_property
    def _plain_process(self) -> Average:
        return Average.alone(self.fit_of(self.plain)[0].posterior, self.data.columns)

    def _best(self) -> Candidate:
        return next(self.ranked())

    def _maximise(self, structure: Structure, start: Array, limits: Array, to_beat: float = np.inf) -> Candidate:
        """If a candidate that may count has a false pole, fit it again without."""
        likelihood = Likelihood(structure, self.views.of(structure, SEARCH_SITES), self._matrices)
        candidate = maximise(likelihood, start, limits, SEARCH_STEPS, to_beat)
        if not (structure.bends_inputs and self.found and candidate.loss < to_beat + 3 * self.temperature):
            return candidate
        if not (wild := false_poles(self.fit_of(candidate)[0].posterior, self._plain_process, self.views.runs.x)).any():
            return candidate
        limits = limits.copy()
        limits[:, BEND, wild] = _SAFE_BENDS
        tamed = self._maximise(structure, candidate.parameters, limits)
        return tamed if tamed.loss < candidate.loss + _PROOF_OF_A_POLE * self.data.site_count else candidate

    def _root(self, structure: Structure) -> Candidate:
        if structure not in self.found:
            start = np.full((len(ROWS), self.data.dimension), np.nan)
            start[NOISE], start[RATE] = -6.0, -np.log(np.sqrt(self.data.dimension))  # where the likelihood is smooth
            simplest = replace(structure, oblique=False, additive=False, product=False)
            radial = self._maximise(simplest, start, self._limits)
            self.found[structure] = radial if radial.structure == structure else self._grow(radial, structure)
        return self.found[structure]

    def _branch(self, parent: Candidate, *changes: dict[str, Any]) -> None:
        for change in changes:
            structure = self.constrain(replace(parent.structure, active=(), **change))
            is_hopeless = "oblique" in change and self.data.site_count < _SITES_A_SLANT * self.data.dimension
            if structure.exists and structure not in self.found and not is_hopeless:
                to_beat = self._best().loss + self.temperature
                self.found[structure] = self._grow(parent, structure, to_beat)

    def _seek_interactions(self, best: Candidate) -> None:
        """Strong main effects can set the radial rates, so that an interaction passes for noise.

        So start again with the main effects in additive terms, and with even rates.
        """
        structure = self.constrain(replace(best.structure, active=(), additive=True, product=False, oblique=False))
        if structure.additive and self.data.dimension <= min(
            self._most_active, self.data.site_count / _SITES_TO_INTERACT
        ):
            start = best.parameters.copy()
            start[RATE], start[OWN_RATE], start[OWN_WEIGHT], start[NOISE] = -0.7, np.nan, 1.0, -5.0
            structure = replace(structure, active=tuple(range(self.data.dimension)))
            self.found[structure] = self._maximise(structure, start, best.limits, best.loss + self.temperature)

    def _grow(self, parent: Candidate, structure: Structure, to_beat: float = np.inf) -> Candidate:
        old, start = parent.structure, parent.parameters.copy()
        structure = replace(structure, active=old.active)
        if (structure.product or structure.additive) and not old.active:
            influences = np.linalg.norm(self.fit_of(parent)[0].posterior.slopes(_SLOPE_POINTS), axis=0)
            leading = np.argsort(-influences)[: self._most_active]
            active = np.sort(leading[influences[leading] >= 1e-4 * influences.max()])
            structure = replace(structure, active=tuple(active.tolist()))
            if structure.product:  # a slow input's share of the variance goes as its rate squared
                start[OWN_WEIGHT] = np.clip(2 * start[RATE] + 1, -14, 1)
        if structure.oblique and not old.oblique:  # the direction in which the slopes vary most takes over
            slopes = self.fit_of(parent)[0].posterior.slopes(_SLOPE_POINTS)
            bending = np.linalg.svd(slopes - slopes.mean(axis=0), full_matrices=False)[2][0]
            start[RIDGE], start[RATE] = bending * np.exp(start[RATE].max()), start[RATE] - 0.5
        start[NOISE, 0] = max(start[NOISE, 0], _LEAST_FIRST_NOISE)
        return self._maximise(structure, start, parent.limits, to_beat)


def choose(views: Views, constrain: Callable[[Structure], Structure], fixed: Array) -> Average:
    search = StructureSearch(views, constrain, fixed)
    search.explore()
    sites = search.data.site_count
    average = averaged(search.ranked(), lambda candidate: search.fit_of(candidate)[0], sites, views)
    assert average.training is not None
    return average if sites == views.of(Structure()).site_count else refine(average.training.candidates, views)


def refine(candidates: Sequence[Candidate], views: Views) -> Average:
    """Adjust the parameters and the weights of candidates that were chosen on fewer, or unweighted, runs."""

    def adjust(candidate: Candidate) -> Candidate:
        likelihood = Likelihood(candidate.structure, views.of(candidate.structure, REFINE_SITES))
        return maximise(likelihood, candidate.parameters, candidate.limits, REFINE_STEPS)

    ranked = sorted(map_tasks(adjust, candidates, "Refining kernels"), key=_BY_LOSS)
    sites = views.of(Structure(), REFINE_SITES).site_count
    return averaged(ranked, lambda own: condition(own, views.of(own.structure), views.seed), sites, views)

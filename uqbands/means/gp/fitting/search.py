"""A greedy search over structures, each fitted from its parent's parameters, and the average of the best."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from uqbands.means.gp.average import Average, Training
from uqbands.means.gp.structure import Structure
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import map_tasks
from uqbands.numerics.scoring import scaled_interval_scores

from .averaging import averaged, temperature
from .conditioning import Conditioned, condition
from .logarithms import TrainingData
from .optimiser import maximise
from .parameters import PROBES, ROW, Candidate
from .poles import SAFE_CURVATURE, spurious_poles

# A step's cost is cubic in the sites. Structures are compared on a subsample, and the winners refined on a larger one.
SEARCH_SITES, REFINE_SITES = 300, 1200
MAX_TERMS = 12  # each one-input term costs an exponential for every pair of runs
VETO = np.array([1.25, 1.5])  # a candidate's leave-one-out interval score and error, over the plain process's
_SITES_AN_INPUT = 8  # with fewer, a weak interaction cannot be found
_FIRST_NOISE = -6.0  # the likelihood is smooth there
_BY_LOSS = attrgetter("loss")


class StructureSearch:
    """`constrain` turns a proposed structure into the nearest that the user allows. They set the table `fixed`."""

    def __init__(self, data: TrainingData, constrain: Callable[[Structure], Structure], fixed: Array) -> None:
        self._data, self._constrain, self._bounds = data, constrain, np.array([fixed, fixed])
        self.sites, self._dimension = data.of(Structure(), SEARCH_SITES).site_count, fixed.shape[1]
        self._temperature = temperature(self.sites, data.plateau)
        self._found: dict[Structure, Candidate] = {}
        self._fits: dict[Candidate, tuple[Conditioned, Array]] = {}
        self._slopes: dict[Candidate, Array] = {}
        self.plain = self._root(constrain(Structure()))

    def explore(self) -> None:
        self._try_warps(root := self._try_logarithms())
        self._try_kernels(root)
        if self._dimension > 1:
            self._try_forms(root)
            self._try_forms_again()
            self._try_interactions()
        best = self._best()
        self._branch(best, {"kernel": "matern12" if best.structure.kernel == "matern32" else "gaussian"})
        for candidate in self._data.runs.head_start:
            self._try_again(candidate.structure, candidate.parameters)

    def _try_again(self, structure: Structure, start: Array) -> None:
        """Go on from what another search found. These runs may vary along other inputs, or forbid a warp."""
        if start.shape == self._bounds[0].shape and self._constrain(structure) == structure:
            found = self._maximise(structure, start, self._bounds, self._best().loss + self._temperature)
            self._found[structure] = min(self._found.get(structure, found), found, key=_BY_LOSS)

    def _try_logarithms(self) -> Candidate:
        inputs, output = self._data.spans_decades
        for log_inputs, log_output in ((inputs, output), (inputs, False), (False, output)):
            self._root(self._constrain(Structure(log_inputs=log_inputs, log_output=log_output)))
        return self._best()

    def _try_warps(self, root: Candidate) -> None:
        self._branch(root, {"warps_output": True}, {"warps_output": True, "warps_inputs": True, "linear": True})
        if root is not self.plain:  # a power law
            self._branch(root, {"linear": True})

    def _try_kernels(self, root: Candidate) -> None:
        self._branch(self._best(), {"kernel": "gaussian"}, {"kernel": "matern32"})
        self._branch(root, {"kernel": "gaussian"})

    def _try_forms(self, root: Candidate) -> None:
        for parent in dict.fromkeys([root, self._best()]):
            kernel = {"kernel": "gaussian"} if parent is root else {}
            self._branch(parent, {"oblique": True}, {"additive": True} | kernel, {"product": True} | kernel)

    def _try_forms_again(self) -> None:
        self._branch(self._best(), {"additive": True}, {"oblique": True}, {"warps_output": True})

    def _try_interactions(self) -> None:
        """Strong main effects can set the radial lengthscales, so that an interaction passes for noise.

        So start afresh, with the main effects in additive terms.
        """
        best = self._best()
        structure = self._constrain(replace(best.structure, additive=True, product=False, oblique=False))
        if structure.additive and self._dimension <= min(MAX_TERMS, self.sites / _SITES_AN_INPUT):
            start, structure = best.parameters.copy(), replace(structure, active=tuple(range(self._dimension)))
            start[[ROW.inverse_lengthscale, ROW.term_inverse_lengthscale]] = np.nan
            start[ROW.term_weight], start[ROW.noise] = 1.0, _FIRST_NOISE
            self._found[structure] = self._maximise(structure, start, best.bounds, best.loss + self._temperature)

    def conditioned(self, candidate: Candidate) -> tuple[Conditioned, Array]:
        """Also return its leave-one-out interval score and error, in the output's units."""
        if candidate not in self._fits:
            observed = self._data.of(candidate.structure, SEARCH_SITES)
            fit = condition(candidate, observed, self._data.seed)
            residuals, stds = observed.unscaled_averages - fit.left_out[0], fit.left_out[1]
            errors = scaled_interval_scores(residuals, stds, stds, 0.9), np.linalg.norm(residuals)
            self._fits[candidate] = fit, np.array(errors)
        return self._fits[candidate]

    def ranked(self) -> Iterator[Candidate]:
        """Yield the likeliest first. A likelihood is blind to errors that a warp hides, so those are checked too."""
        allowed = VETO * self.conditioned(self.plain)[1]
        for candidate in sorted(self._found.values(), key=_BY_LOSS):
            if candidate is self.plain or (candidate.loss < np.inf and all(self.conditioned(candidate)[1] <= allowed)):
                yield candidate

    def _best(self) -> Candidate:
        return next(self.ranked())

    def _maximise(self, structure: Structure, start: Array, bounds: Array, to_beat: float = np.inf) -> Candidate:
        """If a candidate that may count has a spurious pole, fit it again with that warp restrained."""
        candidate = maximise(structure, self._data.of(structure, SEARCH_SITES).packed, start, bounds, to_beat)
        if not (structure.warps_inputs and self._found and candidate.loss < to_beat + 2 * self._temperature):
            return candidate
        spurious = spurious_poles(self.conditioned(candidate)[0].posterior, self._plain_process, self._data.runs.x)
        if not (spurious := spurious & np.isnan(bounds[0, ROW.input_curvature])).any():
            return candidate
        bounds = bounds.copy()
        bounds[:, ROW.input_curvature, spurious] = np.arctanh([[-SAFE_CURVATURE], [SAFE_CURVATURE]])
        restrained = self._maximise(structure, candidate.parameters, bounds)
        # With half a unit of evidence a run, errors are two thirds larger without the pole: it is then a true one.
        return restrained if restrained.loss < candidate.loss + self.sites / 2 else candidate

    @cached_property
    def _plain_process(self) -> Average:
        return Average.alone(self.conditioned(self.plain)[0].posterior, self._data.of(Structure()).columns)

    def _root(self, structure: Structure) -> Candidate:
        if structure not in self._found:
            start = np.full(self._bounds[0].shape, np.nan)
            start[ROW.noise] = _FIRST_NOISE
            radial = self._maximise(
                replace(structure, oblique=False, additive=False, product=False), start, self._bounds
            )
            self._found[structure] = radial if radial.structure == structure else self._grow(radial, structure)
        return self._found[structure]

    def _branch(self, parent: Candidate, *changes: dict[str, Any]) -> None:
        for change in changes:
            structure = self._constrain(replace(parent.structure, active=(), **change))
            if structure.exists and structure not in self._found:
                self._found[structure] = self._grow(parent, structure, self._best().loss + self._temperature)

    def _slopes_of(self, candidate: Candidate) -> Array:
        if candidate not in self._slopes:
            self._slopes[candidate] = self.conditioned(candidate)[0].posterior.slopes(PROBES)
        return self._slopes[candidate]

    def _grow(self, parent: Candidate, structure: Structure, to_beat: float = np.inf) -> Candidate:
        start, active = parent.parameters.copy(), parent.structure.active
        if (structure.product or structure.additive) and not active:
            influences = np.linalg.norm(self._slopes_of(parent), axis=0)
            active = tuple(sorted(np.argsort(-influences)[:MAX_TERMS].tolist()))
        if structure.oblique and not parent.structure.oblique:  # start along the direction in which slopes vary most
            centred = self._slopes_of(parent) - self._slopes_of(parent).mean(axis=0)
            direction = np.linalg.eigh(centred.T @ centred)[1][:, -1]
            start[ROW.direction] = direction * np.exp(start[ROW.inverse_lengthscale].max())
        return self._maximise(replace(structure, active=active), start, parent.bounds, to_beat)


def search(data: TrainingData, constrain: Callable[[Structure], Structure], fixed: Array) -> Average:
    found = StructureSearch(data, constrain, fixed)
    found.explore()
    average = averaged(
        found.ranked(), lambda candidate: found.conditioned(candidate)[0], found.sites, data, found.plain
    )
    assert average.training is not None
    return average if found.sites == data.of(Structure()).site_count else refine(average.training, data)


def refine(training: Training, data: TrainingData) -> Average:
    """Adjust the parameters and the weights of candidates that were chosen on other, fewer or unweighted runs."""

    def adjust(candidate: Candidate) -> Candidate:
        sites = data.of(candidate.structure, REFINE_SITES).packed
        return maximise(candidate.structure, sites, candidate.parameters, candidate.bounds)

    ranked = sorted(map_tasks(adjust, training.candidates, "Refining kernels"), key=_BY_LOSS)
    sites = data.of(Structure(), REFINE_SITES).site_count
    return averaged(ranked, lambda fit: condition(fit, data.of(fit.structure), data.seed), sites, data, training.plain)

"""A greedy search over structures, each fitted from its parent's parameters, and the weights that average them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import map_tasks

from .covariance import Covariance, Parameters, Structure
from .likelihood import Candidate, maximise
from .observations import Observations
from .posterior import condition

SEARCH_GROUPS = 300  # structures are compared on a subsample of this size
REFINE_GROUPS = 1200  # and the winners' parameters refined on one of this size
MOST_ACTIVE = 10
MOST_MEMBERS = 4
CALLS = 100
OCCAM = 1.2  # log-likelihood units charged for each parameter


@dataclass
class Search:
    """`constrain` turns a proposed structure into the nearest that the user allows."""

    data: Observations
    constrain: Callable[[Structure], Structure]
    fixed: Parameters
    found: dict[Structure, Candidate] = field(default_factory=dict)

    def explore(self) -> list[Candidate]:
        plain = self._first()
        self._branch(plain, {"warps_output": True}, {"warps_output": True, "bends_inputs": True, "linear": True})
        warped = self._best()
        self._branch(warped, {"kernel": "gaussian"}, {"kernel": "matern32"})
        self._branch(plain, {"kernel": "gaussian"})
        if self.data.u.shape[1] > 1:
            leader = self._best()
            for parent in (plain,) if leader is plain else (plain, leader):
                smooth = "gaussian" if parent is plain else parent.covariance.structure.kernel
                self._branch(
                    parent,
                    {"ridges": 1},
                    {"additive": True, "kernel": smooth},
                    {"product": True, "kernel": smooth},
                )
            self._branch(self._best(), {"additive": True}, {"ridges": 1}, {"warps_output": True})
        self._branch(self._best(), {"kernel": "gaussian"}, {"kernel": "matern32"}, {"kernel": "matern12"})
        return list(self.found.values())

    def _first(self) -> Candidate:
        structure = self.constrain(Structure())
        dimension = self.data.u.shape[1]
        start = {"noise": np.array([-6.0]), "rates": np.full(dimension, -np.log(np.sqrt(dimension)))}
        radial = replace(structure, ridges=0, additive=False, product=False)
        first = maximise(radial, self.data, start, self.fixed, CALLS)
        if radial != structure:
            first = self._grow((first, structure))
        self.found[structure] = first
        return first

    def _best(self) -> Candidate:
        return min(self.found.values(), key=penalised_loss)

    def _branch(self, parent: Candidate, *changes: dict[str, Any]) -> None:
        proposals = [self.constrain(replace(parent.covariance.structure, active=(), **change)) for change in changes]
        new = [structure for structure in dict.fromkeys(proposals) if structure.exists and structure not in self.found]
        children = map_tasks(self._grow, [(parent, structure) for structure in new], "Comparing kernels")
        self.found.update(zip(new, children, strict=True))

    def _grow(self, task: tuple[Candidate, Structure]) -> Candidate:
        parent, structure = task
        old, start = parent.covariance.structure, dict(parent.covariance.parameters)
        structure = replace(structure, active=old.active)
        if (structure.product or structure.additive) and not old.active:
            slopes = np.sqrt((_gradients(parent.covariance, self.data) ** 2).mean(axis=0))
            leading = np.argsort(-slopes)[:MOST_ACTIVE]
            active = np.sort(leading[slopes[leading] >= 1e-4 * slopes.max()])
            structure = replace(structure, active=tuple(active.tolist()))
            start["shares"] = np.clip(2 * start["rates"][active] + 1, -14, 1)
        if structure.ridges and not old.ridges:
            gradients = _gradients(parent.covariance, self.data)
            bending = np.linalg.svd(gradients - gradients.mean(axis=0), full_matrices=False)[2][0]
            start["ridges"] = bending * np.exp(start["rates"].max())
            start["rates"] = start["rates"] - 0.5
        # Where the noise has vanished so has its gradient, and the likelihood is too rough to leave a poor start.
        start["noise"] = np.maximum(start["noise"], -16)
        return maximise(structure, self.data, start, self.fixed, CALLS)


def _gradients(covariance: Covariance, data: Observations) -> Array:
    """Return the mean's slope along each input, at each run."""
    posterior = condition(covariance, data, 0)[0]
    steps = 0.02 * np.eye(data.u.shape[1])
    return np.column_stack([posterior.mean(data.u + step) - posterior.mean(data.u - step) for step in steps])


def penalised_loss(candidate: Candidate) -> float:
    """The mode's height flatters a candidate for each parameter that it tunes."""
    return candidate.loss + OCCAM * sum(map(len, candidate.covariance.parameters.values()))


def choose(
    data: Observations, constrain: Callable[[Structure], Structure], fixed: Parameters, seed: int
) -> tuple[list[Covariance], Array]:
    """Return the covariances worth averaging, heaviest first, and their weights."""
    sample = data.subsample(SEARCH_GROUPS, seed)
    covariances, weights = _weigh(Search(sample, constrain, fixed).explore(), len(sample.u))
    return (covariances, weights) if sample is data else refine(covariances, data, fixed, seed)


def refine(
    covariances: list[Covariance], data: Observations, fixed: Parameters, seed: int
) -> tuple[list[Covariance], Array]:
    """Adjust the parameters and the weights of covariances that were chosen on fewer, or unweighted, runs."""
    sample = data.subsample(REFINE_GROUPS, seed)

    def adjust(covariance: Covariance) -> Candidate:
        return maximise(covariance.structure, sample, covariance.parameters, fixed, CALLS // 4)

    return _weigh(map_tasks(adjust, covariances, "Refining kernels"), len(sample.u))


def _weigh(candidates: list[Candidate], groups: int) -> tuple[list[Covariance], Array]:
    """Weigh by tempered evidence: no candidate is the true law, so the plain posterior is far too sure."""
    ranked = sorted(candidates, key=penalised_loss)[:MOST_MEMBERS]
    losses = np.array([penalised_loss(candidate) for candidate in ranked])
    weights = np.exp((losses[0] - losses) / (4 + groups / 20))
    weights = weights[weights > 0.1]
    return [candidate.covariance for candidate in ranked[: len(weights)]], weights / weights.sum()

"""From ranked candidates to their Bayesian model average."""

from collections.abc import Callable, Iterable

import numpy as np

from uqbands.means.gp.average import Average, Training
from uqbands.means.gp.structure import Structure
from uqbands.means.gp.thinning import BUDGET, thinned
from uqbands.protocols import Prediction

from .conditioning import Conditioned
from .logarithms import TrainingData
from .parameters import Candidate

MIN_WEIGHT = 0.03  # beside the heaviest candidate's


def temperature(sites: int, plateau: float = 0.0) -> float:
    """No candidate is the true law, so the plain posterior is far too sure: more so with more runs, or ties."""
    return (3 + sites / 16) * (1 + 4 * plateau)


def averaged(
    ranked: Iterable[Candidate],
    condition: Callable[[Candidate], Conditioned],
    sites: int,
    data: TrainingData,
    plain: Candidate,
) -> Average:
    """Weigh candidates by their tempered evidence on this many sites.

    The likeliest one's variance stands for the others': it scores within 1% of theirs, from one factor.
    """
    candidates, odds = list[Candidate](), list[float]()
    for candidate in ranked:
        ratio = np.exp((candidates[0].loss - candidate.loss) / temperature(sites, data.plateau)) if candidates else 1.0
        if not ratio > MIN_WEIGHT:
            break
        candidates.append(candidate)
        odds.append(ratio)
    fits = [condition(candidate) for candidate in candidates]
    means, std = np.array([fit.left_out[0] for fit in fits]), fits[0].left_out[1]
    costs = np.array([candidate.structure.cost for candidate in candidates])
    kept, weights = list(range(len(odds))), np.array(odds) / sum(odds)
    if costs.sum() > BUDGET:
        kept, weights = thinned((means - weights @ means) / std, costs, BUDGET)

    mean, observed = weights @ means[kept], data.of(Structure(), len(std))
    std = np.sqrt(std**2 + weights @ (means[kept] - mean) ** 2)
    left_out, survivors = Prediction(mean[observed.sites], std[observed.sites]), [candidates[place] for place in kept]
    return Average(
        columns=observed.columns,
        members=tuple(fits[place].posterior for place in kept),
        weights=weights,
        variance_weights=np.eye(len(kept))[0],
        noise_std=fits[0].noise_std,
        training=Training(left_out, means[0, observed.sites], survivors, candidates[0].loss, plain),
    )

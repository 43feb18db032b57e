"""From ranked candidates to their average."""

from collections.abc import Callable, Iterable

import numpy as np

from uqbands.means.gp.average import Average, Training
from uqbands.means.gp.structure import Candidate, Structure
from uqbands.means.gp.thinning import thinned
from uqbands.protocols import Prediction

from .conditioning import Conditioned
from .views import Views

LEAST_WEIGHT = 0.03  # beside the heaviest candidate's
BUDGET, LARGE_BUDGET, LARGE = 12.0, 8.0, 150  # of a prediction: with more sites, each member gains less and costs more


def temperature(sites: int, views: Views) -> float:
    """No candidate is the true law, so the plain posterior is far too sure: more so with more runs, or a plateau."""
    return (3 + sites / 16) * (1 + 4 * views.plateau)


def averaged(
    ranked: Iterable[Candidate], fit_of: Callable[[Candidate], Conditioned], sites: int, views: Views
) -> Average:
    """Weigh candidates by their tempered evidence on this many sites.

    The likeliest one's variance stands for the others': it scores within 1% of theirs, from one factor.
    """
    candidates: list[Candidate] = []
    odds: list[float] = []
    for candidate in ranked:
        own = np.exp((candidates[0].loss - candidate.loss) / temperature(sites, views)) if candidates else 1.0
        if not own > LEAST_WEIGHT:
            break
        candidates.append(candidate)
        odds.append(own)
    fits = [fit_of(candidate) for candidate in candidates]
    means, std = np.array([fit.left_out[0] for fit in fits]), fits[0].left_out[1]
    costs, budget = np.array([own.structure.cost for own in candidates]), BUDGET if sites <= LARGE else LARGE_BUDGET
    kept, weights = list(range(len(odds))), np.array(odds) / sum(odds)
    if costs.sum() > budget:
        kept, weights = thinned((means - weights @ means) / std, costs, budget)

    mean = weights @ means[kept]
    data = views.of(Structure(), len(mean))
    std = np.sqrt(std**2 + weights @ (means[kept] - mean) ** 2)
    left_out = Prediction(mean[data.sites], std[data.sites])
    return Average(
        columns=data.columns,
        members=tuple(fits[place].posterior for place in kept),
        weights=weights,
        variance_weights=np.eye(len(kept))[0],
        noise_std=fits[0].noise_std,
        training=Training(left_out, means[0, data.sites], [candidates[place] for place in kept]),
    )

"""Where runs fail: a process of the labels ±1, turned into a probability on runs left out.

This is the probabilistic least-squares classifier of Rasmussen and Williams (2006, section 6.5).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, log_expit, logit

from uqbands.data.repeats import first_rows, group_equal_rows
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.protocols import Runs

from .gp.average import Average
from .gp.process import GaussianProcess

# A smooth kernel overshoots at the labels' jump, and dips behind it: deep in a region, it would promise success.
_ROUGH = GaussianProcess(kernel="matern12", trend="linear", warp=False)
_SEARCHED = GaussianProcess(warp=False)  # for a study, whose runs crowd the region's edge
_SUREST = 7.0  # in log-odds: a few hundred runs cannot show a chance under one in a thousand
_SLOPE_SPREAD = 3.0  # of its prior, which keeps a clean separation from giving certainty
_FARTHEST = 3.0  # in deviations: one held-out run on which a fold is absurdly sure must not flatten the slope
_FOLDS, _ENOUGH_HELD_OUT = 5, 1000


def _logistic_fit(margins: Array, crashed: Mask) -> tuple[float, float, float]:
    """Return the slope, the offset, and the gain in log-likelihood over a constant chance."""
    terms, precision = np.column_stack([margins, np.ones(len(margins))]), np.diag([_SLOPE_SPREAD**-2, 0.01])
    weights, signs = np.zeros(2), np.where(crashed, 1, -1)
    for _ in range(25):  # Newton's steps
        chance = expit(terms @ weights)
        curvature = terms.T * (chance * (1 - chance)) @ terms + precision
        weights += np.linalg.solve(curvature, terms.T @ (crashed - chance) - precision @ weights).clip(-2, 2)
    gain = log_expit(signs * (terms @ weights)).sum() - log_expit(signs * logit(crashed.mean())).sum()
    return float(weights[0]), float(weights[1]), float(gain)


def _cross_validated(runs: Runs, seed: int) -> tuple[Array, Mask]:
    """Return μ/σ at held-out runs, by processes whose very lengthscales never saw them, and mark those runs."""
    crashes = np.bincount(runs.groups, runs.y > 0) > 0
    order = np.lexsort((runs.shuffled_groups(seed)[first_rows(runs.groups)], crashes))
    folds, margins = (np.argsort(order) % _FOLDS)[runs.groups], np.full(len(runs.y), np.nan)  # crashes are dealt evenly
    for fold in np.unique(folds):
        if np.count_nonzero(np.isfinite(margins)) < _ENOUGH_HELD_OUT and (folds != fold).any():
            mean, std = _ROUGH.regress(runs.subset(folds != fold), seed).predict_with_std(runs.x[folds == fold])
            margins[folds == fold] = mean / std
    return margins[np.isfinite(margins)].clip(-_FARTHEST, _FARTHEST), np.isfinite(margins)


@dataclass(frozen=True, eq=False)
class CrashModel:
    """The chance is the region's with the weight `trust`, and else a constant `rate`."""

    process: Average
    slope: float
    offset: float
    trust: float = 1.0
    rate: float = 0.0

    @classmethod
    def constant(cls, chance: float) -> Self:
        return cls(Average.constant(0.0), 0.0, float(logit(chance)))

    @classmethod
    def of(cls, features: Array, inside: Mask, seed: int) -> Self:
        """Learn a region that is known to be one, however few runs lie in it."""
        runs = Runs(features, np.where(inside, 1.0, -1.0), group_equal_rows(features))
        process = _SEARCHED.regress(runs, seed)
        mean, std = process.leave_one_out(runs.x)
        slope, offset, _ = _logistic_fit(mean / std, inside)
        # Left out, a run's own label lowers its prediction, so scattered labels give a negative slope.
        return cls(process, slope, offset) if slope > 0 else cls.constant(inside.mean())

    @classmethod
    def earned(cls, features: Array, crashed: Mask, groups: Indices, seed: int, share_seen: float = 1.0) -> Self:
        """Learn a region only if it predicts held-out runs better than a constant chance, by Schwarz's criterion.

        One that only just does is trusted little. `share_seen` is that of the successful runs which are among these.
        """
        runs = Runs(features, np.where(crashed, 1.0, -1.0), np.unique(groups, return_inverse=True)[1])
        margins, held_out = _cross_validated(runs, seed)
        rate = float(expit(logit(crashed.mean()) + np.log(share_seen)))
        if crashed[held_out].any() and not crashed[held_out].all():
            slope, offset, gain = _logistic_fit(margins, crashed[held_out])
            if slope > 0 and (evidence := gain * runs.group_count / len(crashed) - np.log(runs.group_count)) > 0:
                return cls(
                    _ROUGH.regress(runs, seed), slope, offset + np.log(share_seen), -np.expm1(-evidence / 2), rate
                )
        return cls.constant(rate)

    @property
    def has_region(self) -> bool:
        return self.slope > 0

    def log_odds(self, features: Array) -> Array:
        mean, std = self.process.predict_with_std(features)
        return self.offset + self.slope * mean / std

    def chance(self, features: Array) -> Array:
        return self.trust * expit(self.log_odds(features).clip(-_SUREST, _SUREST)) + (1 - self.trust) * self.rate

    def relevance(self, features: int) -> Array:
        return self.process.relevance(features)

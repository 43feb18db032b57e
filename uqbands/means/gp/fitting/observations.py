"""Runs as a Gaussian process sees them: scaled to [−1, 1], with one site for each set of equal inputs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.lanes import padded
from uqbands.numerics.scaling import snapped, varies
from uqbands.numerics.warps import asinh_transform
from uqbands.protocols import Runs

_MAX_NOISE_RATIO = 1e5  # the ratio of two runs' noise variances: a larger one would only strain the factor


class Scaling(NamedTuple):
    """`(asinh_transform(values, asinh_scale) − centre)/scale` lies in [−1, 1]. Each field has one value a column."""

    asinh_scale: Array
    centre: Array
    scale: Array

    @classmethod
    def of(cls, values: Array, asinh_scale: Array) -> tuple[Self, Array]:
        values = asinh_transform(values, asinh_scale) if asinh_scale.any() else values
        low, scale = values.min(axis=0), np.ptp(values, axis=0) / 2
        return cls(asinh_scale, low + scale, scale), snapped((values - (low + scale)) / scale)


class Sites(NamedTuple):
    """What compiled code reads of `Observations`."""

    u: Array  # padded
    falling: Indices  # for each input, the sites in falling order
    raised: Indices  # and how many of them lie above the lowest
    y: Array
    of_runs: Indices
    precisions: Array
    sizes: Array
    below: Indices  # for each distinct output, a run with the next lower one
    above: Indices
    min_noise: float
    fixed_loss: float  # the part that no parameter changes, and which makes likelihoods comparable


@dataclass(frozen=True, eq=False)
class Observations:
    columns: Indices  # the inputs that vary
    inputs: Scaling
    output: Scaling
    u: Array  # (inputs, sites)
    y: Array  # one value a run
    unscaled: Array  # the same, in the user's units
    sites: Indices  # one a run
    groups: Indices  # one a site
    precisions: Array  # of each run's noise, relative to the others'
    min_noise: float = 0.0  # the variance, in the units of y, that a run of precision 1 is known to have
    stated_noise: float = 0.0  # the part of it that is the run's own standard error

    @classmethod
    def of(cls, runs: Runs, input_scales: Array | None = None, output_scale: float = 0.0) -> Self:
        columns = np.flatnonzero(varies(runs.x))
        inputs, u = Scaling.of(
            runs.x[:, columns], np.zeros(len(columns)) if input_scales is None else input_scales[columns]
        )
        output, y = Scaling.of(runs.y[:, None], np.array([output_scale]))
        first = sites = np.arange(len(y))
        if runs.group_count < len(y):
            labels = np.column_stack([runs.groups, runs.x])
            _, first, sites = np.unique(labels, axis=0, return_index=True, return_inverse=True)
        return cls(
            columns=columns,
            inputs=inputs,
            output=output,
            u=u[first].T.copy(),
            y=y[:, 0],
            unscaled=runs.y,
            sites=sites.ravel(),
            groups=runs.groups[first],
            precisions=np.ones(len(y)),
        )

    def with_errors(self, errors: Array, common: float) -> Self:
        """Weigh the runs by their standard errors, and by a `common` standard deviation that all have besides."""
        asinh_scale, _, scale = (float(field[0]) for field in self.output)
        slopes = 1 / (scale * np.hypot(self.unscaled, asinh_scale)) if asinh_scale else 1 / scale
        stated = snapped(errors * slopes) ** 2
        variances = stated + snapped(np.full(len(errors), common) * slopes) ** 2 + stated.max() / _MAX_NOISE_RATIO
        if not (least := float(variances.min())):
            return self
        return replace(self, precisions=least / variances, min_noise=least, stated_noise=float(stated.min()))

    @property
    def dimension(self) -> int:
        return len(self.u)

    @property
    def site_count(self) -> int:
        return self.u.shape[1]

    @cached_property
    def sizes(self) -> Array:
        """How many runs of typical noise each site is worth."""
        return np.asarray(np.bincount(self.sites, self.precisions), float)

    @cached_property
    def packed(self) -> Sites:
        distinct, rising = np.unique(self.y, return_index=True)
        steps = np.concatenate([rising[:1], rising[:-1]]), np.concatenate([rising[1:], rising[-1:]])
        asinh_scale, centre, scale = (float(field[0]) for field in self.output)
        log_stretch = np.log(scale)  # from `y` to the user's output
        if asinh_scale:
            log_stretch = np.log(scale * asinh_scale) + np.log(np.cosh(centre + scale * distinct)).mean()
        # A logarithm changes the replicates' precisions.
        replicates = (np.log(self.sizes).sum() - np.log(self.precisions).sum()) / 2 if self.min_noise else 0.0
        loss = float((len(self.y) - 1) * log_stretch + replicates)
        order = (
            np.ascontiguousarray(np.argsort(-self.u, kind="stable")),
            (self.u > self.u.min(axis=1, keepdims=True)).sum(axis=1),
        )
        return Sites(
            padded(self.u), *order, self.y, self.sites, self.precisions, self.sizes, *steps, self.min_noise, loss
        )

    @cached_property
    def extremes(self) -> tuple[float, float]:
        return float(self.unscaled.min()), float(self.unscaled.max())

    @cached_property
    def unscaled_averages(self) -> Array:
        return self.averages(self.unscaled)

    def averages(self, values: Array) -> Array:
        return np.bincount(self.sites, self.precisions * values) / self.sizes

    def subsample(self, count: int, seed: int) -> Self:
        if count >= self.site_count:
            return self
        kept = np.sort(np.random.default_rng(seed).permutation(self.site_count)[:count])
        rows = np.isin(self.sites, kept)
        return replace(
            self,
            u=self.u[:, kept].copy(),
            y=self.y[rows],
            unscaled=self.unscaled[rows],
            sites=np.searchsorted(kept, self.sites[rows]),
            groups=self.groups[kept],
            precisions=self.precisions[rows],
        )

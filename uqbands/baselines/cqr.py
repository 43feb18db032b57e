"""Conformalised quantile regression (Romano, Patterson and Candès, 2019) on scikit-learn's boosted trees."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from uqbands.data.options import check_count, check_size
from uqbands.numerics.arrays import Array, Indices, cached_rows, in_blocks
from uqbands.numerics.imports import imported
from uqbands.numerics.parallel import map_tasks
from uqbands.numerics.scaling import InputScaling, snapped
from uqbands.protocols import Facts, Intervals, Mean, Method, Runs


@dataclass(frozen=True, eq=False)
class Trees:
    """A boosted ensemble as flat arrays, so that it is saved without pickle. A leaf is its own child."""

    start: float
    roots: Indices
    features: Indices
    thresholds: Array
    children: Indices  # left and right, interleaved
    values: Array
    depth: int

    @classmethod
    def of(cls, model: Any) -> Self:
        trees = [stage[0].tree_ for stage in model.estimators_]
        roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
        children = []
        for root, tree in zip(roots, trees, strict=True):
            pairs = np.column_stack([tree.children_left, tree.children_right])
            children.append(root + np.where(pairs < 0, np.arange(tree.node_count)[:, None], pairs).ravel())
        return cls(
            float(model.init_.constant_[0, 0]),
            roots,
            np.concatenate([np.maximum(tree.feature, 0) for tree in trees]),
            np.concatenate([tree.threshold for tree in trees]),
            np.concatenate(children),
            model.learning_rate * np.concatenate([tree.value[:, 0, 0] for tree in trees]),
            int(max(tree.max_depth for tree in trees)),
        )

    def __call__(self, z: Array) -> Array:
        def block_sum(block: Array) -> Array:
            cells, rows = block.astype(np.float32).ravel(), block.shape[1] * np.arange(len(block))[:, None]
            nodes = np.broadcast_to(self.roots, (len(block), len(self.roots)))
            for _ in range(self.depth):
                right = cells.take(rows + self.features.take(nodes)) > self.thresholds.take(nodes)
                nodes = self.children.take(2 * nodes + right)
            return self.values.take(nodes).sum(axis=1)

        return self.start + in_blocks(block_sum, z, cached_rows(len(self.roots)))


@dataclass(frozen=True, eq=False)
class QuantileModel:
    scaling: InputScaling
    centre: float
    scale: float
    slope: float
    quantiles: tuple[Trees, ...]  # low, median, high

    def predict(self, x: Array) -> Array:
        return self.centre + self.scale * self.quantiles[1](self.scaling(x))

    def intervals(self, x: Array, errors: Array | None = None) -> Intervals:
        z, slope = self.scaling(x), np.full(len(x), self.slope)
        low, high = self.centre + self.scale * np.sort([self.quantiles[0](z), self.quantiles[2](z)], axis=0)
        return Intervals(low, high, slope, slope)

    def describe(self) -> Facts:
        depth = self.quantiles[1].depth
        return {"mean": "the median of boosted trees", "width": f"between two quantiles, by trees of depth {depth}"}


@dataclass(frozen=True)
class CQR(Method):
    """The band ``[low − t, high + t]`` around two boosted quantiles. It learns its own mean, and has no derivatives.

    Parameters
    ----------
    trees : int
        The number of trees for each quantile.
    depth : int, optional
        The depth of each tree. By default from 2 to 6, growing with the number of runs.
    learning_rate : float
        The weight of each tree.

    References
    ----------
    Romano, Patterson and Candès (2019), Conformalized quantile regression, NeurIPS 32.
    """

    trees: int = 150
    depth: int | None = None
    learning_rate: float = 0.08

    uses_mean = False
    differentiable: ClassVar[bool] = False
    cross_validates_up_to: ClassVar[int] = 500

    def __post_init__(self) -> None:
        check_count("trees", self.trees, 1, 10_000)
        check_size("learning_rate", self.learning_rate)
        if self.depth is not None:
            check_count("depth", self.depth, 1, 16)

    def resolve_mean(self, mean: Mean | None, default: Mean) -> Mean:
        if mean is not None:
            raise ValueError("CQR learns its own median: leave mean= out, or use ResidualKSoS() around this mean")
        return default

    def fit(self, runs: Runs, base: None, level: float, seed: int) -> QuantileModel:
        scaling, centre, scale = InputScaling.standard(runs.x), float(np.median(runs.y)), float(np.ptp(runs.y))
        z = scaling(runs.x) if len(scaling.columns) else np.zeros((len(runs.x), 1))
        y, count = snapped((runs.y - centre) / (scale or 1.0)), len(runs.y)

        def boost(quantile: float) -> Trees:
            model = imported("sklearn.ensemble").GradientBoostingRegressor(
                loss="quantile",
                alpha=quantile,
                n_estimators=self.trees,
                learning_rate=self.learning_rate,
                # Deeper trees and larger leaves as the runs allow: a tail quantile needs several runs in each leaf.
                max_depth=self.depth or int(np.clip(np.log2(count) / 1.5 - 2, 2, 6)),
                min_samples_leaf=int(np.clip(count // 15, 1, 20)),
                subsample=min(0.7, 8000 / count),  # bounds the cost of a tree
                random_state=seed,
            )
            return Trees.of(model.fit(z, y))

        quantiles = map_tasks(boost, [(1 - level) / 2, 0.5, (1 + level) / 2], "Boosting quantiles")
        slope = scale / 10 or 1.0  # any would give the same band; with this one, scores are about 1
        return QuantileModel(scaling, centre, scale, slope, tuple(quantiles))

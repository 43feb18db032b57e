"""uqbands as a scikit-learn regressor."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .conformal.plans import CVPlus, Split
from .data.table import Table, as_table, index_of
from .numerics.arrays import Array
from .plugin.algorithm import BandAlgorithm
from .protocols import Method


class BandRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A regressor with a calibrated prediction interval. The parameters are those of `uqbands.BandAlgorithm`.

    A step before it in a Pipeline sees the calibration runs, so it must not learn from y. Put such a step in a Pipeline
    given as `mean`, which is refitted in each fold. `clone` forgets a fitted `mean` unless it is a `FrozenEstimator`.

    Attributes
    ----------
    result_ : uqbands.BandResult
    """

    def __init__(
        self,
        level: float = 0.9,
        *,
        method: Method | None = None,
        mean: Any = None,
        calibration: Split | CVPlus | None = None,
        side: str = "both",
        confidence: float | None = None,
        simultaneous: bool = False,
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.level = level
        self.method = method
        self.mean = mean
        self.calibration = calibration
        self.side = side
        self.confidence = confidence
        self.simultaneous = simultaneous
        self.seed = seed
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit and calibrate on X of shape (n, d), y of shape (n,) or (n, outputs), and any `groups` of shape (n,)."""
        checks = {"dtype": float, "ensure_all_finite": False}  # ours name the rows
        x, targets = validate_data(
            self, X, y, validate_separately=(checks | {"ensure_min_samples": 2}, checks | {"ensure_2d": False})
        )
        inputs = Table(x, tuple(getattr(self, "feature_names_in_", ())) or None, "X", index=index_of(X))
        outputs = as_table(y if hasattr(y, "iloc") else targets, "y")
        algorithm = BandAlgorithm(inputs.finite(), outputs.finite(), groups=groups, **self.get_params(deep=False))
        algorithm.run()
        self.result_, self._single = algorithm.getResult(), targets.ndim == 1
        return self

    def _points(self, X: Any) -> Array:
        check_is_fitted(self)
        return (
            Table(validate_data(self, X, reset=False, dtype=float, ensure_all_finite=False), None, "X").finite().values
        )

    def predict(self, X: Any, return_interval: bool = False) -> Array | tuple[Array, Array]:
        """Return the mean and, with `return_interval`, which a Pipeline passes on, the intervals too."""
        x = self._points(X)
        mean = self.result_.predictor.mean(x)
        mean = mean[:, 0] if self._single else mean
        return (mean, self.predict_interval(X)) if return_interval else mean

    def predict_interval(self, X: Any, level: float | None = None) -> Array:
        """Return the lower and upper bounds along the last axis: (n, 2), or (n, outputs, 2)."""
        x = self._points(X)
        bounds = np.stack([np.array(side) for side in self.result_.computeBounds(x, level)], axis=-1)
        return bounds[:, 0] if self._single else bounds

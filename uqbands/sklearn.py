"""uqbands as a scikit-learn regressor."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from .conformal.plans import CVPlus, Split
from .data.table import Table, as_table, with_text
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
        categorical: Any = None,
        by: int | str | None = None,
        limits: Any = None,
        design: str = "auto",
        failed: Any = None,
        drop_failed: bool = False,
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
        self.categorical = categorical
        self.by = by
        self.limits = limits
        self.design = design
        self.failed = failed
        self.drop_failed = drop_failed
        self.seed = seed
        self.n_jobs = n_jobs

    def _inputs(self, X: Any, reset: bool) -> Table:
        """scikit-learn checks the columns, and the cells too unless they may be text. Our errors name the rows."""
        may_be_text = hasattr(X, "iloc") or self.categorical is not None or np.asarray(X).dtype.kind == "U"
        checks = {"dtype": float, "ensure_all_finite": False, "ensure_min_samples": 1 + reset}
        table = with_text(validate_data(self, X, reset=reset, skip_check_array=may_be_text, **checks), "X")
        return replace(table, names=tuple(getattr(self, "feature_names_in_", ())) or None)

    def fit(self, X: Any, y: Any, groups: Any = None, standard_errors: Any = None) -> Self:
        """Fit and calibrate on X of shape (n, d) and y of shape (n,) or (n, outputs), with any groups and errors."""
        targets = validate_data(self, y=y, skip_check_array=True)
        targets = check_array(targets, dtype=float, ensure_all_finite=False, ensure_2d=False, input_name="y")
        inputs, outputs = self._inputs(X, reset=True), as_table(y if hasattr(y, "iloc") else targets, "y")
        options = self.get_params(deep=False)
        algorithm = BandAlgorithm(inputs, outputs, groups=groups, standard_errors=standard_errors, **options)
        algorithm.run()
        self.result_, self._single = algorithm.getResult(), targets.ndim == 1
        return self

    def predict(self, X: Any, return_interval: bool = False) -> Array | tuple[Array, Array]:
        """Return the mean and, with `return_interval`, which a Pipeline passes on, the intervals too."""
        check_is_fitted(self)
        predictor = self.result_.predictor
        mean = predictor.mean(predictor.points(self._inputs(X, reset=False)).values)
        mean = mean[:, 0] if self._single else mean
        return (mean, self.predict_interval(X)) if return_interval else mean

    def predict_interval(self, X: Any, level: float | None = None, standard_errors: Any = None) -> Array:
        """Return the lower and upper bounds along the last axis: (n, 2), or (n, outputs, 2)."""
        check_is_fitted(self)
        sides = self.result_.computeBounds(self._inputs(X, reset=False), level, standard_errors)
        bounds = np.stack([np.array(side) for side in sides], axis=-1)
        return bounds[:, 0] if self._single else bounds

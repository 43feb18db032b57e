"""uqbands as a scikit-learn regressor."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from .conformal.plans import CVPlus, Split
from .data.table import Table, as_table, with_text
from .numerics.arrays import Array
from .plugin.algorithm import BandAlgorithm
from .protocols import Method


@dataclass(eq=False, repr=False)
class BandRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A regressor with a calibrated prediction interval.

    A step before it in a Pipeline sees the calibration runs, so it must not learn from y. Put such a step in a Pipeline
    given as `mean`, which is refitted in each fold. `clone` forgets a fitted `mean` unless it is a `FrozenEstimator`.

    Parameters
    ----------
    level : float
        The coverage.
    method, mean, calibration : object, optional
        How the band's shape is learned, what it is centred on, and how it is calibrated, as in `uqbands.BandAlgorithm`.
    side : {"both", "lower", "upper"}
        Which bounds the level applies to.
    confidence : float, optional
        The probability that this very band covers the level.
    simultaneous : bool
        Cover all outputs at once.
    design_distribution, service_distribution : ot.Distribution, optional
        The law that the runs were drawn from, and that under which the band must hold.
    categorical : sequence of str or int, optional
        The inputs whose numbers are categories.
    by : str or int, optional
        A categorical input, within each of whose categories the level holds.
    limits : (low, high), or a dict of these by output, optional
        The outputs' physical limits.
    design : {"auto", "random", "grid", "adaptive"}
        How the runs were chosen.
    failed : float or sequence of float, optional
        The outputs that mark a crashed run.
    drop_failed : bool
        Leave out runs with NaN or infinite values.
    seed : int
        Fixes every random choice.
    n_jobs : int, optional
        The number of worker processes. By default, threads share the work.

    Attributes
    ----------
    result_ : uqbands.BandResult
        The fitted band.

    Examples
    --------
    >>> import numpy as np
    >>> from uqbands import Split
    >>> from uqbands.sklearn import BandRegressor
    >>> X = np.random.default_rng(0).uniform(size=(40, 1))
    >>> BandRegressor(calibration=Split()).fit(X, np.sin(5 * X[:, 0])).predict_interval([[0.3]]).round(2)
    array([[1., 1.]])
    """

    level: float = 0.9
    _: KW_ONLY
    method: Method | None = None
    mean: Any = None
    calibration: Split | CVPlus | None = None
    side: str = "both"
    confidence: float | None = None
    simultaneous: bool = False
    design_distribution: Any = None
    service_distribution: Any = None
    categorical: Any = None
    by: int | str | None = None
    limits: Any = None
    design: str = "auto"
    failed: Any = None
    drop_failed: bool = False
    seed: int = 0
    n_jobs: int | None = None

    def _inputs(self, X: Any, reset: bool) -> Table:
        """scikit-learn checks the columns, and the cells too unless they may be text. Our errors name the rows."""
        may_be_text = hasattr(X, "iloc") or self.categorical is not None or np.asarray(X).dtype.kind == "U"
        checks = {"dtype": float, "ensure_all_finite": False, "ensure_min_samples": 1 + reset}
        table = with_text(validate_data(self, X, reset=reset, skip_check_array=may_be_text, **checks), "X")
        return replace(table, names=tuple(getattr(self, "feature_names_in_", ())) or None)

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        standard_errors: Any = None,
        train_only: Any = None,
        gradients: Any = None,
    ) -> Self:
        """Fit and calibrate.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, d)
            The runs' inputs.
        y : array_like of shape (n,) or (n, outputs)
            Their outputs.
        groups, standard_errors, train_only : array_like of shape (n,), optional
            As in `uqbands.BandAlgorithm`.
        gradients : array_like of shape (n, d) or (n, d, outputs), optional
            Likewise. They are along the columns of this X, so a Pipeline must not transform those.

        Returns
        -------
        BandRegressor
            This regressor.
        """
        targets = validate_data(self, y=y, skip_check_array=True)
        targets = check_array(targets, dtype=float, ensure_all_finite=False, ensure_2d=False, input_name="y")
        inputs, outputs = self._inputs(X, reset=True), as_table(y if hasattr(y, "iloc") else targets, "y")
        options = self.get_params(deep=False) | {"train_only": train_only, "gradients": gradients}
        algorithm = BandAlgorithm(inputs, outputs, groups=groups, standard_errors=standard_errors, **options)
        algorithm.run()
        self.result_, self._single = algorithm.getResult(), targets.ndim == 1
        return self

    def predict(self, X: Any, return_interval: bool = False) -> Array | tuple[Array, Array]:
        """Predict the mean.

        Parameters
        ----------
        X : array_like or DataFrame of shape (m, d)
            The points.
        return_interval : bool
            Also return the intervals. A Pipeline passes this option on.

        Returns
        -------
        ndarray of shape (m,) or (m, outputs)
            The mean or, with `return_interval`, a pair of it and what `predict_interval` returns.
        """
        check_is_fitted(self)
        predictor = self.result_.predictor
        mean = predictor.mean(predictor.points(self._inputs(X, reset=False)).values)
        mean = mean[:, 0] if self._single else mean
        return (mean, self.predict_interval(X)) if return_interval else mean

    def predict_interval(self, X: Any, level: float | None = None, standard_errors: Any = None) -> Array:
        """Predict the lower and the upper bounds.

        Parameters
        ----------
        X : array_like or DataFrame of shape (m, d)
            The points.
        level : float, optional
            The coverage. By default the regressor's.
        standard_errors : float or array_like of shape (m,) or (m, outputs), optional
            Those of the new runs, if the training runs had some.

        Returns
        -------
        ndarray of shape (m, 2) or (m, outputs, 2)
            The two bounds lie along the last axis.
        """
        check_is_fitted(self)
        sides = self.result_.computeBounds(self._inputs(X, reset=False), level, standard_errors)
        bounds = np.stack([np.array(side) for side in sides], axis=-1)
        return bounds[:, 0] if self._single else bounds

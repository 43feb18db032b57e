"""SMT's mixed-integer and multi-fidelity kriging, under MAPIE's 10-fold CV+ with both of its scores."""

import contextlib
import io
import warnings

import numpy as np
from mapie.regression import CrossConformalRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.model_selection import KFold

from .peers import mapie_bounds

CATEGORY_KERNELS = ("GOWER", "CONT_RELAX", "HOMO_HSPHERE")
CORRELATIONS = ("squar_exp", "matern52")
SCORES = {"absolute": "absolute", "scaled": "std_normalized"}
_COMMON = {"n_start": 2, "print_global": False}


class _Kriging(RegressorMixin, BaseEstimator):
    """`train` makes SMT's model. MAPIE refits for each score, so it is cached."""

    def __init__(self, train=None):
        self.train = train

    def fit(self, x, y):
        self.model_ = self.train(x, y)
        return self

    def predict(self, x, return_std=False):
        mean = self.model_.predict_values(x).ravel()
        if not return_std:
            return mean
        return mean, np.sqrt(np.abs(self.model_.predict_variances(x).ravel()) + 1e-12 * mean.var() + 1e-300)


def cv_plus_bands(label, train, draw, level, seed, scores=SCORES):
    models, bands = {}, {}

    def once(x, y):
        if x.tobytes() not in models:
            models[x.tobytes()] = train(x, y)
        return models[x.tobytes()]

    folds = KFold(10, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        for name in scores:
            model = CrossConformalRegressor(_Kriging(once), level, SCORES[name], cv=folds)
            model.fit_conformalize(draw.x, draw.y)
            bands[f"{label}, {name}"] = mapie_bounds(model, draw.x_test)
    return bands


def mixed_integer_bands(kernel, draw, places, level, seed):
    from smt.applications.mixed_integer import MixedIntegerKrigingModel
    from smt.design_space import CategoricalVariable, DesignSpace, FloatVariable
    from smt.surrogate_models import KRG, MixIntKernelType

    space = DesignSpace(
        [
            CategoricalVariable([str(own) for own in range(int(values.max()) + 1)])
            if place in places
            else FloatVariable(values.min(), values.max())
            for place, values in enumerate(np.vstack([draw.x, draw.x_test]).T)
        ]
    )

    def train(x, y):
        kriging = KRG(design_space=space, categorical_kernel=MixIntKernelType[kernel], hyper_opt="Cobyla", **_COMMON)
        model = MixedIntegerKrigingModel(surrogate=kriging)
        model.set_training_values(x, y)
        model.train()
        return model

    return cv_plus_bands(kernel, train, draw, level, seed)


def multi_fidelity_bands(correlation, draw, x_coarse, y_coarse, level, seed):
    from smt.applications.mfk import MFK

    def train(x, y):
        model = MFK(corr=correlation, theta0=[0.1] * x.shape[1], **_COMMON)
        model.set_training_values(x_coarse, y_coarse, name=0)
        model.set_training_values(x, y)
        model.train()
        return model

    return cv_plus_bands(correlation, train, draw, level, seed)

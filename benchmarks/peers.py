"""The peers, as a skilled user sets them up: standardised data, anisotropic kernels, a noise term.

SMT and BoTorch keep their Gaussian kernel and the others take Matérn 5/2, so the best peer has the better of the two.
"""

import contextlib
import io
import logging
import os
import pickle
import subprocess
import time
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import openturns as ot
import psutil
from mapie.regression import ConformalizedQuantileRegressor, CrossConformalRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel
from sklearn.metrics import make_scorer, mean_pinball_loss
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.preprocessing import StandardScaler
from uv import find_uv_bin


def sklearn_gp(x, y, gaussian=False):
    scales = np.full(x.shape[1], np.sqrt(x.shape[1])), (1e-2, 1e4)
    kernel = ConstantKernel(1.0, (1e-3, 1e6)) * (RBF(*scales) if gaussian else Matern(*scales, nu=2.5))
    model = GaussianProcessRegressor(kernel + WhiteKernel(1e-3, (1e-10, 1.0))).fit(x, y)
    return lambda points, std: model.predict(points, return_std=std)


def smt_gp(x, y):
    from smt.surrogate_models import KRG

    model = KRG(corr="squar_exp", eval_noise=True, noise0=[1e-4], n_start=2, print_global=False)
    model.set_training_values(x, y)
    model.train()
    noise = float(np.ravel(model.optimal_noise)[0] * np.ravel(model.optimal_par["sigma2"])[0])

    def predict(points, std):
        mean = model.predict_values(points).ravel()
        return (mean, np.sqrt(model.predict_variances(points).ravel() + noise)) if std else mean

    return predict


def openturns_gp(x, y):
    dimension = x.shape[1]
    ot.TBB.Disable()
    ot.Log.Show(ot.Log.NONE)
    covariance = ot.MaternModel([2 * np.sqrt(dimension)] * dimension, [1.0], 2.5)
    covariance.setNuggetFactor(1e-4)
    covariance.activateNuggetFactor(True)
    fitter = ot.GaussianProcessFitter(x, y[:, None], covariance, ot.ConstantBasisFactory(dimension).build())
    # Its default bounds stop at twice the range, far short of a smooth simulator's lengthscales.
    likelihood = fitter.getReducedLogLikelihoodFunction()
    names = [f"p{index}" for index in range(dimension + 1)]
    from_logs = ot.SymbolicFunction(names, [f"exp({name})" for name in names])
    problem = ot.OptimizationProblem(ot.ComposedFunction(likelihood, from_logs))
    problem.setMinimization(False)
    problem.setBounds(ot.Interval(np.log([1e-2] * dimension + [1e-12]), np.log([1e4] * dimension + [10.0])))
    search = ot.NLopt(problem, "LN_BOBYQA")
    search.setStartingPoint(np.log([*covariance.getScale(), 1e-4]))
    search.setMaximumCallsNumber(200 + 30 * dimension)
    search.setMaximumAbsoluteError(1e-2)
    search.setCheckStatus(False)
    search.run()
    *scales, nugget = np.exp(search.getResult().getOptimalPoint())
    covariance.setScale(scales)
    covariance.setNuggetFactor(1e-12)
    covariance.activateNuggetFactor(False)
    fitter = ot.GaussianProcessFitter(x, y[:, None], covariance, ot.ConstantBasisFactory(dimension).build())
    fitter.setOptimizeParameters(False)
    fitter.setNoise([nugget] * len(x))  # its nugget interpolates; this is the noise of the textbook GP
    fitter.run()
    regression = ot.GaussianProcessRegression(fitter.getResult())
    regression.run()
    result = regression.getResult()
    variances = ot.GaussianProcessConditionalCovariance(result)
    amplitude = np.ravel(result.getCovarianceCoefficients()) @ y / (len(y) - 1)  # the variance that was profiled out

    def predict(points, std):
        mean = np.ravel(result.getMetaModel()(points))
        if not std:
            return mean
        variance = np.abs(np.ravel(variances.getConditionalMarginalVariance(points))) + nugget
        return mean, np.sqrt(amplitude * variance)

    return predict


def hetgpy_gp(x, y):
    from hetgpy import hetGP

    model = hetGP()
    with contextlib.redirect_stdout(io.StringIO()):
        model.mle(x, y, lower=np.full(x.shape[1], 0.1), upper=np.full(x.shape[1], 100.0), covtype="Matern5_2")

    def predict(points, std):
        answer = model.predict(points)
        return (answer["mean"], np.sqrt(answer["sd2"] + answer["nugs"])) if std else answer["mean"]

    return predict


@cache
def _libkriging_worker():
    command = [find_uv_bin(), "run", "--quiet", "--script", Path(__file__).with_name("libkriging_worker.py")]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=one_thread)


def _ask_libkriging(*call):
    worker = _libkriging_worker()
    pickle.dump(call, worker.stdin)
    worker.stdin.flush()
    return pickle.load(worker.stdout)


def cpu_time():
    """Return the CPU seconds of this process and of those that it started, libKriging's among them."""
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def libkriging_gp(x, y):
    """The robust marginal posterior of Gu, Wang and Berger. It interpolates."""
    model = _ask_libkriging("fit", x, y)

    def predict(points, std):
        # It allocates a matrix of points × points, even when no covariance is asked for.
        blocks = [_ask_libkriging("predict", model, block, std) for block in _blocks(points)]
        means, stds = (np.concatenate([block[part] for block in blocks]) for part in (0, 1))
        return (means, stds) if std else means

    return predict


def botorch_model(x, y):
    """`SingleTaskGP` with its own kernel and priors, which expect inputs on the unit cube."""
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.models.transforms import Normalize
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = SingleTaskGP(torch.tensor(x), torch.tensor(y)[:, None], input_transform=Normalize(x.shape[1]))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def botorch_gp(x, y):
    import torch

    model = botorch_model(x, y)

    @torch.no_grad()
    def predict(points, std):
        blocks = [model.posterior(torch.tensor(block), observation_noise=True) for block in _blocks(points)]
        mean = torch.cat([block.mean for block in blocks]).numpy().ravel()
        return (mean, torch.cat([block.variance for block in blocks]).sqrt().numpy().ravel()) if std else mean

    return predict


def sparse_chaos(x, y):
    """Legendre polynomials chosen by LARS, of the degree whose corrected leave-one-out error is least."""
    ot.TBB.Disable()
    ot.Log.Show(ot.Log.NONE)
    laws = [ot.Uniform(low - 1e-9, high + 1e-9) for low, high in zip(x.min(axis=0), x.max(axis=0), strict=True)]
    order = ot.HyperbolicAnisotropicEnumerateFunction(len(laws), 0.75)
    order.setUpperBound([len(np.unique(column)) - 1 for column in x.T])  # an input of few levels has few polynomials
    basis = ot.OrthogonalProductPolynomialFactory([ot.LegendreFactory()] * len(laws), order)
    selection = ot.LeastSquaresMetaModelSelectionFactory(ot.LARS(), ot.CorrectedLeaveOneOut())
    least, model = np.inf, None
    for degree in (1, 2, 3, 4, 6, 9):
        if degree > 2 and order.getBasisSizeFromTotalDegree(degree) > 700:
            break
        terms = ot.FixedStrategy(basis, order.getBasisSizeFromTotalDegree(degree))
        chaos = ot.FunctionalChaosAlgorithm(
            x, y[:, None], ot.JointDistribution(laws), terms, ot.LeastSquaresStrategy(selection)
        )
        try:
            chaos.run()
        except TypeError:  # OpenTURNS' error when tied inputs make the terms dependent
            continue
        if (error := min(chaos.getResult().getErrorHistory())) > 1.5 * least:
            break
        if error < least:
            least, model = error, chaos.getResult().getComposedMetaModel()
    centre, half = (x.min(axis=0) + x.max(axis=0)) / 2, np.ptp(x, axis=0) / 2 + 1e-9
    return lambda points, std: np.ravel(model((points - centre) / half))


def _blocks(points, rows=500):
    return np.split(points, range(rows, len(points), rows))


GPS = {
    "scikit-learn": sklearn_gp,
    "scikit-learn, Gaussian": partial(sklearn_gp, gaussian=True),
    "sparse chaos": sparse_chaos,
    "SMT": smt_gp,
    "OpenTURNS": openturns_gp,
    "hetGPy": hetgpy_gp,
    "libKriging": libkriging_gp,
    "BoTorch": botorch_gp,
}
_fits = {}


class PeerGP(RegressorMixin, BaseEstimator):
    """One of `GPS` on standardised data. MAPIE refits for each score, so equal fits are made once."""

    def __init__(self, library="scikit-learn"):
        self.library = library

    def fit(self, x, y):
        self.scaler_, self.centre_, self.scale_ = StandardScaler().fit(x), y.mean(), y.std()
        key = (self.library, x.tobytes(), y.tobytes())
        if key not in _fits:
            with warnings.catch_warnings(action="ignore"):
                _fits[key] = GPS[self.library](self.scaler_.transform(x), (y - self.centre_) / self.scale_)
        self.predict_ = _fits[key]
        return self

    def predict(self, x, return_std=False):
        with warnings.catch_warnings(action="ignore"):
            answer = self.predict_((x - self.scaler_.mean_) / self.scaler_.scale_, return_std)
        if return_std:
            return self.centre_ + self.scale_ * answer[0], self.scale_ * answer[1]
        return self.centre_ + self.scale_ * answer


def mapie_cv_plus(library, score, x, y, level, seed):
    folds = KFold(10, shuffle=True, random_state=seed)
    return CrossConformalRegressor(PeerGP(library), level, score, cv=folds).fit_conformalize(x, y)


def mapie_bounds(model, x):
    with warnings.catch_warnings(action="ignore"):
        return model.predict_interval(x)[1][:, :, 0].T


def forget_fits():
    _fits.clear()


def gp_bands(library, draw, level, seed):
    """Return the seconds to fit, and MAPIE's CV+ bounds under each score that the model allows."""
    start = time.perf_counter()
    models = {"absolute": mapie_cv_plus(library, "absolute", draw.x, draw.y, level, seed)}
    seconds = time.perf_counter() - start
    if library != "sparse chaos":
        models["scaled"] = mapie_cv_plus(library, "std_normalized", draw.x, draw.y, level, seed)
    forget_fits()
    return seconds, {f"{library}, {score}": mapie_bounds(model, draw.x_test) for score, model in models.items()}


def logarithmic_bands(logs, draw, level, seed):
    """The same for scikit-learn on the logarithm of "x", "y" or both. Only what is always positive has one."""
    positive = (draw.x.min(axis=0) > 0) & (draw.x_test.min(axis=0) > 0) & ("x" in logs)
    if ("x" in logs and not positive.any()) or ("y" in logs and draw.y.min() <= 0):
        return 0.0, {}
    x, x_test = (np.log(own, out=own.copy(), where=positive) for own in (draw.x, draw.x_test))
    logged = draw._replace(x=x, x_test=x_test, y=np.log(draw.y) if "y" in logs else draw.y)
    seconds, bands = gp_bands("scikit-learn", logged, level, seed)
    return seconds, {f"{name}, log {logs}": np.exp(own) if "y" in logs else own for name, own in bands.items()}


def cqr_bands(draw, level, seed, calibration=0.3):
    """Return the seconds to fit, and the bounds of MAPIE's CQR on boosted trees tuned for the pinball loss."""
    logging.disable(logging.INFO)  # MAPIE reports each crossing of the quantiles, which the sort below undoes
    start = time.perf_counter()
    x, x_held, y, y_held = train_test_split(draw.x, draw.y, test_size=calibration, random_state=seed)
    models = []
    for quantile in ((1 - level) / 2, (1 + level) / 2, 0.5):
        trees = GradientBoostingRegressor(loss="quantile", alpha=quantile, subsample=0.7, random_state=seed)
        if quantile != 0.5:
            loss = make_scorer(mean_pinball_loss, alpha=quantile, greater_is_better=False)
            grid = {"max_depth": [2, 4], "min_samples_leaf": [5, 20], "n_estimators": [60, 200]}
            trees.set_params(**GridSearchCV(trees, grid, scoring=loss, cv=3).fit(x[:1500], y[:1500]).best_params_)
        models.append(trees.fit(x, y))
    model = ConformalizedQuantileRegressor(models, level, prefit=True).conformalize(x_held, y_held)
    bounds = model.predict_interval(draw.x_test, symmetric_correction=True)[1][:, :, 0].T
    return time.perf_counter() - start, {"CQR": np.sort(bounds, axis=0)}

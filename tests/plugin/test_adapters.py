"""Every kind of object that `mean=` takes."""

import gc
import pickle
import random
import weakref

import joblib
import numpy as np
import openturns as ot
import pandas as pd
import pytest
import sklearn
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler

import uqbands
from tests.helpers import bounds, fit, noisy
from uqbands.means.user import Surrogate
from uqbands.numerics.parallel import map_tasks, workers
from uqbands.plugin.adapters.fitted import adapted

EPSILON = "Distribution-DefaultQuantileEpsilon"
NAMES = ("a", "b")
X, Y = noisy(30)
NEW = noisy(20, seed=1)[0]
TRAINING_X, TRAINING_Y = noisy(25, seed=5)
CONSTANT = {"method": uqbands.ConstantWidth(), "calibration": uqbands.CVPlus(2)}


def finished(algorithm):
    algorithm.run()
    return algorithm.getResult()


def process():
    return GaussianProcessRegressor(alpha=0.1, optimizer=None)


class Line:
    """Follows no convention of scikit-learn's: `fit` returns nothing, and no name ends in an underscore."""

    def fit(self, x, y):
        self.weights = np.linalg.lstsq(np.c_[x, np.ones(len(x))], y)[0]

    def predict(self, x):
        return np.c_[x, np.ones(len(x))] @ self.weights


def test_a_plain_object_is_refitted_or_kept_as_it_was_given(tmp_path):
    refitted = fit(X, Y, mean=Line(), **CONSTANT)
    np.testing.assert_allclose(bounds(refitted, NEW), bounds(fit(X, Y, mean=LinearRegression(), **CONSTANT), NEW))
    refitted.save(tmp_path / "band.uqb")
    np.testing.assert_allclose(bounds(uqbands.load(tmp_path / "band.uqb", mean=Line()), NEW), bounds(refitted, NEW))
    (line := Line()).fit(TRAINING_X, TRAINING_Y)
    np.testing.assert_allclose(np.ravel(fit(X, Y, mean=line, **CONSTANT).getMetaModel()(NEW)), line.predict(NEW))


@pytest.mark.parametrize(
    "picker",
    [
        ColumnTransformer([("kept", "passthrough", ["b"])]),
        FunctionTransformer(lambda table: table[["b"]]),
        FunctionTransformer(lambda array: array[:, 1:]),
    ],
    ids=["by name", "by its own code", "by place"],
)
def test_a_pipeline_may_pick_its_columns(picker):
    result = fit(pd.DataFrame(X, columns=NAMES), Y, mean=make_pipeline(picker, LinearRegression()), **CONSTANT)
    np.testing.assert_allclose(np.ravel(result.getMetaModel()(NEW)), np.polyval(np.polyfit(X[:, 1], Y, 1), NEW[:, 1]))


def kriging_and_std():
    basis = ot.ConstantBasisFactory(2).build()
    result = finished(ot.KrigingAlgorithm(TRAINING_X, TRAINING_Y[:, None], ot.MaternModel([0.5, 0.5], 2.5), basis))
    return result, np.sqrt([result.getConditionalCovariance(point)[0, 0] for point in NEW])


def pipeline_and_std():
    model = make_pipeline(StandardScaler(), process()).fit(TRAINING_X, TRAINING_Y)
    return model, model[-1].predict(model[0].transform(NEW), return_std=True)[1]


@pytest.mark.parametrize("make", [kriging_and_std, pipeline_and_std])
def test_any_process_gives_its_standard_deviation(make):
    model, std = make()
    widths = np.diff(bounds(fit(X, Y, mean=model, method=uqbands.GPScaled()), NEW), axis=0)[0]
    np.testing.assert_allclose(widths / widths.mean(), std / std.mean(), rtol=1e-6)


KEEPERS = {
    "known trend": lambda x, y: finished(
        ot.GaussianProcessRegression(x, y[:, None], ot.MaternModel([0.5] * 2, 2.5), ot.SymbolicFunction(NAMES, ["a"]))
    ),
    "reordered": lambda x, y: process().fit(pd.DataFrame(x[:, ::-1], columns=NAMES[::-1]), y),
    "scaled": lambda x, y: make_pipeline(StandardScaler(), make_pipeline("passthrough", process())).fit(x, y),
    "searched": lambda x, y: GridSearchCV(KernelRidge(), {"alpha": [0.1, 1]}, cv=2).fit(x, y),
    "target": lambda x, y: TransformedTargetRegressor(process(), transformer=StandardScaler()).fit(x, y),
    "neighbours": lambda x, y: KNeighborsRegressor().fit(x, y),
    "no inverse": lambda x, y: make_pipeline(PolynomialFeatures(), process()).fit(x, y),
    "lossy inverse": lambda x, y: make_pipeline(PCA(1), process()).fit(x, y),
}


@pytest.mark.parametrize("kind", KEEPERS)
def test_a_models_training_inputs_are_known(kind):
    model, mixed = adapted(KEEPERS[kind](TRAINING_X, TRAINING_Y), NAMES, ("y",)), np.vstack([NEW, TRAINING_X[:4]])
    np.testing.assert_array_equal(model.trained_on(mixed), np.arange(24) >= 20)
    np.testing.assert_allclose(model.training_inputs(mixed), TRAINING_X[:4] if "inverse" in kind else TRAINING_X)


def test_a_model_that_keeps_no_runs_says_so():
    model = adapted(LinearRegression().fit(TRAINING_X, TRAINING_Y), NAMES, ("y",))
    assert model.trained_on(TRAINING_X) is None
    assert model.training_inputs(TRAINING_X) is None


@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading"])
@pytest.mark.sweep
def test_a_learner_meets_the_callers_settings_and_seeds_on_any_backend(backend):
    def learner(x, y):
        draws = ot.RandomGenerator.Generate() + random.random() + np.random.rand()  # noqa: NPY002
        slope = ot.ResourceMap.GetAsScalar("Mine-Slope") + ot.ResourceMap.GetAsScalar(EPSILON)
        return ot.SymbolicFunction(NAMES, [f"{slope} * a + {draws}"])

    epsilon = ot.ResourceMap.GetAsScalar(EPSILON)
    ot.ResourceMap.AddAsScalar("Mine-Slope", 3.0)
    ot.ResourceMap.SetAsScalar(EPSILON, 0.25)
    try:
        alone = fit(X, Y, mean=learner, **CONSTANT)
        with joblib.parallel_config(backend=backend):
            shared = fit(X, Y, mean=learner, n_jobs=2, **CONSTANT)
    finally:
        ot.ResourceMap.RemoveKey("Mine-Slope")
        ot.ResourceMap.SetAsScalar(EPSILON, epsilon)
    np.testing.assert_allclose(bounds(shared, NEW), bounds(alone, NEW))
    with workers(2, False):
        assert not any(map_tasks(lambda _: ot.ResourceMap.HasKey("Mine-Slope"), range(4), ""))


@pytest.mark.slow
def test_workers_get_scikit_learns_configuration():
    learner = make_pipeline(StandardScaler(), FunctionTransformer(lambda table: table.iloc[:, :1]), LinearRegression())
    with sklearn.config_context(transform_output="pandas"):
        alone, shared = (bounds(fit(X, Y, mean=learner, n_jobs=jobs, **CONSTANT), NEW) for jobs in (1, 2))
    np.testing.assert_allclose(shared, alone)


def test_copies_from_workers_are_one_model_and_nothing_outlives_it():
    surrogate = Surrogate(adapted(LinearRegression().fit(X, Y), NAMES, ("y",)), X)
    values, sent, alive = surrogate(NEW), pickle.dumps(surrogate), weakref.ref(surrogate)
    assert pickle.loads(sent) is surrogate
    del surrogate
    gc.collect()
    assert alive() is None
    np.testing.assert_array_equal(pickle.loads(sent)(NEW), values)


def test_a_learner_that_raises_at_loading_is_named_as_the_cause(tmp_path):
    def broken(x, y):
        raise RuntimeError("no licence")

    fit(X, Y, mean=LinearRegression(), **CONSTANT).save(tmp_path / "band.uqb")
    with pytest.raises(ValueError, match="no licence") as caught:
        uqbands.load(tmp_path / "band.uqb", mean=broken)
    assert "damaged" not in str(caught.value)


def test_a_covariance_models_fixed_nugget_is_the_noise():
    def band(kernel, **options):
        mean = uqbands.GaussianProcess(kernel=kernel, trend="constant", warp=False, **options)
        return bounds(fit(X, Y, mean=mean, **CONSTANT), NEW)

    model = ot.MaternModel([1.0, 1.0], 2.5)
    np.testing.assert_array_equal(band(model), band("matern52"))
    model.setNuggetFactor(0.5)
    np.testing.assert_array_equal(band(model), band("matern52", noise=0.5))
    with pytest.raises(ValueError, match="fixes the noise already"):
        band(model, noise=0.1)
    model.activateNuggetFactor(True)
    np.testing.assert_array_equal(band(model), band("matern52"))

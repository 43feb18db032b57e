from dataclasses import replace

import numpy as np
import openturns as ot
import pytest
from scipy.optimize import approx_fprime

import uqbands
from tests.helpers import fit, noisy, runs_of, smooth
from tests.means.gp.likelihood import Likelihood
from uqbands.means.gp.fitting import conditioning
from uqbands.means.gp.fitting.observations import Observations
from uqbands.means.gp.process import PLAIN
from uqbands.means.gp.structure import Structure
from uqbands.protocols import Runs

SCALES = [0.4, 0.9]
MODELS = {
    "gaussian": ot.SquaredExponential(SCALES, [1.0]),
    "matern52": ot.MaternModel(SCALES, [1.0], 2.5),
    "matern32": ot.MaternModel(SCALES, [1.0], 1.5),
    "matern12": ot.ExponentialModel(SCALES, [1.0]),
}
STRUCTURES = [
    Structure("matern52"),
    Structure("matern12", oblique=True, linear=True, warps_output=True),
    Structure("matern32", additive=True, oblique=True, warps_inputs=True, active=(0, 2)),
    Structure("gaussian", product=True, linear=True, warps_inputs=True, warps_output=True, active=(0, 1, 2)),
]


@pytest.mark.parametrize("kernel", MODELS)
def test_agrees_with_openturns_at_fixed_hyperparameters(kernel):
    (x, y), (new, _) = noisy(40), noisy(20, seed=1)
    fitter = ot.GaussianProcessFitter(x, y[:, None], MODELS[kernel], ot.ConstantBasisFactory(2).build())
    fitter.setOptimizeParameters(False)
    fitter.setNoise([0.05] * len(x))
    fitter.run()
    regression = ot.GaussianProcessRegression(fitter.getResult())
    regression.run()
    theirs = regression.getResult()
    variance = np.ravel(ot.GaussianProcessConditionalCovariance(theirs).getConditionalMarginalVariance(new))

    ours = replace(PLAIN, kernel=kernel, lengthscales=SCALES, noise=0.05).regress(runs_of(x, y), 0)
    mean, std = ours.predict_with_std(new)
    tolerance = 3e-4 if kernel == "matern12" else 1e-5  # its tip is rounded
    np.testing.assert_allclose(mean, np.ravel(theirs.getMetaModel()(new)), atol=tolerance)
    np.testing.assert_allclose(0.05 * (std / ours.noise_std) ** 2, variance + 0.05, atol=tolerance)


@pytest.mark.parametrize("structure", STRUCTURES, ids=str)
@pytest.mark.parametrize("sites", [3, 16, 29])
def test_likelihood_gradient_matches_differences(structure, sites):
    generator = np.random.default_rng(0)
    x, groups = generator.uniform(size=(sites, 3)), np.r_[0:sites, 0:3]
    x[:, 1] = np.arange(sites) % 20 == 1  # a rare category's indicator
    y = np.exp(x[groups].sum(axis=1)) + generator.normal(size=len(groups))
    data = replace(Observations.of(Runs(x[groups], y, groups)), precisions=generator.uniform(0.5, 2, len(groups)))
    likelihood = Likelihood(structure, data)
    theta = 0.4 * generator.normal(size=likelihood.size)
    np.testing.assert_allclose(likelihood.derivatives(theta)[0], approx_fprime(theta, likelihood, 1e-6), atol=1e-4)


def test_the_average_information_is_close_to_the_curvature_at_the_true_parameters():
    generator = np.random.default_rng(0)
    x = generator.uniform(-1, 1, size=(400, 2))
    covariance = np.array(ot.MaternModel([0.5, 1.0], [1.0], 2.5).discretize(x)) + 0.01 * np.eye(400)
    likelihood = Likelihood(
        Structure(), Observations.of(runs_of(x, np.linalg.cholesky(covariance) @ generator.normal(size=400)))
    )
    truth = np.log([2.0, 1.0, 0.01])
    curvature = approx_fprime(truth, lambda theta: likelihood.derivatives(theta)[0], 1e-5)
    np.testing.assert_allclose(likelihood.derivatives(truth)[1], curvature.diagonal(), rtol=0.4)


@pytest.mark.parametrize("replicates", [True, False], ids=["equal inputs", "other inputs"])
def test_leave_one_out_leaves_whole_groups_out_as_refitting_does(replicates):
    x, y = noisy(30)
    groups = np.r_[0:24, 0:6]
    runs, process = Runs(x[groups] if replicates else x, y, groups), replace(PLAIN, lengthscales=SCALES, noise=0.1)
    fitted = process.regress(runs, 0)
    mean, std = fitted.leave_one_out(runs.x)
    for group in (0, 3, 20):
        without = process.regress(runs.subset(groups != group), 0)
        expected = without.predict_with_std(x[[group]])
        assert mean[group] == pytest.approx(expected.mean[0], abs=1e-5)
        assert std[group] / fitted.noise_std == pytest.approx(expected.std[0] / without.noise_std, 1e-5)


def test_estimates_the_noise_and_finds_the_inert_input():
    generator = np.random.default_rng(0)
    x = generator.uniform(size=(200, 2))
    fitted = PLAIN.regress(runs_of(x, np.sin(6 * x[:, 0]) + 0.1 * generator.normal(size=200)), 0)
    assert fitted.noise_std == pytest.approx(0.1, rel=0.15)
    assert fitted.lengthscales()[1] > 10 * fitted.lengthscales()[0]


@pytest.mark.parametrize(
    ("function", "word"),
    [
        (lambda x: (0.3 + x[:, 0]) ** 3 * (0.5 + x[:, 1]) / (0.2 + x[:, 2]), "warped"),
        (lambda x: np.abs(x[:, 0] + x[:, 1] - x[:, 2] - 0.5), "oblique"),
        (lambda x: np.sin(9 * x).sum(axis=1), "additive|ANOVA"),
    ],
)
def test_the_search_finds_structure_that_the_plain_process_lacks(function, word):
    x, new = np.random.default_rng(0).uniform(size=(2, 70, 3))
    chosen, plain = (process.regress(runs_of(x, function(x)), 0) for process in (uqbands.GaussianProcess(), PLAIN))
    assert np.std(chosen.predict(new) - function(new)) < 0.4 * np.std(plain.predict(new) - function(new))
    assert any(option in chosen.describe()["kernels"] for option in word.split("|"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"kernel": "matern52", "trend": "constant", "warp": False}, "matern52 (100%)"),
        ({"kernel": "gaussian", "trend": "linear", "warp": "output"}, "gaussian, linear trend, warped output (100%)"),
        (
            {"kernel": "matern32", "trend": "constant", "warp": False, "form": "anova"},
            "matern32, as an ANOVA product (100%)",
        ),
        ({"kernel": MODELS["matern32"], "trend": "constant", "warp": "inputs"}, "matern32, warped inputs (100%)"),
    ],
)
def test_each_choice_can_be_fixed(options, expected):
    result = fit(*smooth(30), mean=uqbands.GaussianProcess(**options), calibration=uqbands.Split())
    assert result.getChoices()["kernels"] == expected


def test_inactive_scales_of_a_covariance_model_are_kept():
    model = ot.MaternModel(SCALES, [1.0], 2.5)
    model.setActiveParameter([])
    result = fit(*smooth(30), mean=uqbands.GaussianProcess(kernel=model), calibration=uqbands.Split())
    assert result.getChoices()["lengthscales"] == pytest.approx(SCALES)


@pytest.mark.parametrize("model", [ot.AbsoluteExponential([1.0, 1.0]), ot.MaternModel([1.0, 1.0], [1.0], 2.0)])
def test_other_covariance_models_are_refused(model):
    with pytest.raises(ValueError, match="SquaredExponential"):
        uqbands.BandAlgorithm(*smooth(30), mean=uqbands.GaussianProcess(kernel=model))


@pytest.mark.parametrize("size", [1, 5])
def test_the_sparse_process_is_close_to_the_exact_one(size, monkeypatch):
    runs, new = Runs(*noisy(400), np.arange(400) // size), noisy(50, seed=1)[0]
    exact = PLAIN.regress(runs, 0)
    monkeypatch.setattr(conditioning, "EXACT_SITES", 200)
    monkeypatch.setattr(conditioning, "INDUCING_POINTS", 80)
    sparse = PLAIN.regress(runs, 0)
    assert sparse.describe()["inducing points"] <= 80
    np.testing.assert_allclose(sparse.predict_with_std(new), exact.predict_with_std(new), atol=0.01)
    np.testing.assert_allclose(sparse.training.left_out, exact.training.left_out, atol=0.02)


@pytest.mark.parametrize("seed", [4, 5, 6])
def test_a_nearly_exact_sparse_process_has_the_exact_ones_amplitude(seed, monkeypatch):
    """Rounding could make it negative, and the fit of 8,000 smooth runs fail."""
    x = np.random.default_rng(seed).uniform(size=(400, 2))
    runs, process = runs_of(x, np.exp(x.prod(axis=1))), replace(PLAIN, kernel="gaussian", trend="linear")
    exact = process.regress(runs, 0).members[0].amplitude
    monkeypatch.setattr(conditioning, "EXACT_SITES", 300)
    assert process.regress(runs, 0).members[0].amplitude == pytest.approx(exact, rel=0.2)

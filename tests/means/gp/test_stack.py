"""The compiled pass over several folds, against each fold alone and against differences."""

import numpy as np
import pytest

import uqbands
from tests.helpers import fit, fit_method, noisy, runs_of
from uqbands.means.gp.process import PLAIN
from uqbands.means.gp.stack import _ALL, _NO_FACTORS
from uqbands.protocols import OneByOne

PROCESSES = [
    uqbands.GaussianProcess(),
    uqbands.GaussianProcess(kernel="matern32", form="anova", trend="linear", warp=True, noise=1e-4),
    uqbands.GaussianProcess(kernel="gaussian", form="additive", warp=True, noise=1e-4),
    uqbands.GaussianProcess(kernel="matern12", form="oblique"),
]
METHODS = [uqbands.ResidualKSoS(lengthscale=1.0, asymmetry=0.5), uqbands.GPScaled(), uqbands.ConstantWidth()]


@pytest.mark.parametrize("method", METHODS, ids=lambda method: type(method).__name__)
def test_folds_of_other_sizes_inputs_and_kernels_stack_to_their_own_values(method):
    (x, y), new = noisy(70, inputs=3), noisy(150, 1, inputs=3)[0]
    folds = [runs_of(x, y), runs_of(x[:20] * [1, 0, 1], y[:20]), runs_of(x[:9], np.ones(9)), runs_of(x[:45], y[:45])]
    models = [fit_method(method, process, runs) for runs, process in zip(folds, PROCESSES, strict=True)]
    for points in (new, new[:1]):
        found, expected = method.stack(models).intervals(points), OneByOne(models).intervals(points)
        np.testing.assert_allclose(
            [found.lower(2.0), found.upper(2.0)], [expected.lower(2.0), expected.upper(2.0)], 1e-7
        )


@pytest.mark.parametrize("decades", [False, True])
@pytest.mark.parametrize("process", PROCESSES, ids=lambda process: f"{process.kernel}-{process.form}")
def test_gradients_are_those_of_the_values(process, decades):
    (x, y), points = noisy(50, inputs=3), 1.4 * noisy(8, 1, inputs=3)[0] - 0.2
    x, y, points = (np.exp(9 * x), np.exp(4 * y), np.exp(9 * points)) if decades else (x, np.exp(y), points)
    stack = METHODS[0].stack([fit_method(METHODS[0], process, runs_of(x, y))])
    for point in points:
        steps = 1e-5 * (point if decades else np.ones(3))
        ahead, behind = (stack.intervals(point + sign * np.diag(steps)).table()[:, 0] for sign in (1, -1))
        changes = stack.gradients(point, 0).table() * steps
        for found, expected in zip(changes, (ahead - behind) / 2, strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max() + 1e-10 * np.ptp(y))


def test_a_bound_on_its_envelope_has_the_envelopes_gradient():
    x, points = np.split(np.random.default_rng(0).uniform(size=(240, 2)), [40])
    y = np.minimum(np.sin(9 * x).sum(axis=1), 0)
    result = fit(x, y, mean=PLAIN, calibration=uqbands.Split())
    upper = result.getUpperBound()
    under = np.ravel(result.getMetaModel()(points)) < 0
    on_it = points[under & (np.ravel(upper(points)) > np.ravel(upper(points))[under].max() - 1e-12)]
    assert len(on_it) > 5
    assert 0 < upper(on_it[0])[0] < 0.05 * np.ptp(y)
    assert not np.any([np.array(upper.gradient(point)) for point in on_it])


def test_rounding_in_a_nearly_exact_mean_does_not_reach_the_gradient_of_its_standard_deviation():
    """One member has no disagreement with itself, whatever mean it is told."""
    stack = PLAIN.regress(runs_of(*noisy(20)), 0)._stack
    assert not stack._gradients(_ALL, _NO_FACTORS, np.array([0.3, 0.4]), 1.0)[1].round(12).any()

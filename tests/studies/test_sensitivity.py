"""Sobol' indices."""

import numpy as np
import openturns as ot
import pytest
from openturns.usecases import ishigami_function

import uqbands
from tests.helpers import QUICK, fit

ISHIGAMI = ishigami_function.IshigamiModel()
TRUTH = np.array([[ISHIGAMI.S1, ISHIGAMI.S2, ISHIGAMI.S3], [ISHIGAMI.ST1, ISHIGAMI.ST2, ISHIGAMI.ST3]])


def ends(indices):
    intervals = indices.first_order_interval, indices.total_interval
    return np.array(
        [[interval.getLowerBound() for interval in intervals], [interval.getUpperBound() for interval in intervals]]
    )


def test_the_intervals_hold_ishigamis_indices_and_narrow_with_the_runs():
    widths = []
    for runs in (40, 160):
        x = np.random.default_rng(0).uniform(-np.pi, np.pi, (runs, 3))
        indices = fit(x, ISHIGAMI.model(x), calibration=uqbands.CVPlus(5)).computeSobolIndices(ISHIGAMI.distribution)
        lower, upper = ends(indices)
        assert ((lower <= TRUTH) & (upper >= TRUTH)).all()
        widths.append(np.mean(upper - lower))
    assert widths[1] < min(widths[0] / 3, 0.1)
    np.testing.assert_allclose([indices.first_order, indices.total], TRUTH, atol=0.02)
    assert "not proven" in repr(indices) and "Sobol'" in indices.draw().getTitle()


@pytest.mark.parametrize("seed", range(4))
def test_the_weighted_estimators_give_the_known_indices_of_normal_inputs(seed):
    """Unbounded inputs are drawn toward their tails, so an estimator that ignored the weights would be biased."""
    a, b, c = np.random.default_rng(seed).uniform(0.3, 1, 3)
    model = ot.SymbolicFunction(["X0", "X1"], [f"100 + {a} * X0 + {b} * X1^2 + {c} * X0 * X1"])
    x = np.random.default_rng(seed).normal(size=(20, 2))
    result = fit(x, model(x), mean=model, method=uqbands.ConstantWidth())
    indices, parts = result.computeSobolIndices(ot.Normal(2), seed=seed), np.array([a**2, 2 * b**2])
    expected = np.array([parts, parts + c**2]) / (parts.sum() + c**2)
    np.testing.assert_allclose([indices.first_order, indices.total], expected, atol=0.01)


def test_a_single_input_has_all_the_variance():
    x = np.linspace(-2, 2, 20)
    indices = fit(x, np.sin(x), **QUICK).computeSobolIndices(ot.Uniform(-2, 2), size=2048)
    np.testing.assert_allclose([indices.first_order, indices.total], 1, atol=0.01)


def test_a_category_has_its_share_and_bad_laws_are_refused():
    generator = np.random.default_rng(0)
    x = np.column_stack([generator.uniform(size=45), generator.integers(3, size=45)])
    result = fit(x, 12**0.5 * x[:, 0] + np.array([0, 3, 0])[x[:, 1].astype(int)], categorical=[1], **QUICK)
    law = ot.JointDistribution([ot.Uniform(0, 1), ot.FiniteDiscreteDistribution([[0], [1], [2]])])
    np.testing.assert_allclose(result.computeSobolIndices(law, size=2048).total, [1 / 3, 2 / 3], atol=0.02)
    with pytest.raises(ValueError, match="independent inputs"):
        result.computeSobolIndices(ot.Normal([0, 0], ot.CovarianceMatrix([[1, 0.5], [0.5, 1]])))
    with pytest.raises(ValueError, match="metamodel is constant"):
        fit(x, np.ones(45), **QUICK).computeSobolIndices(law, size=256)

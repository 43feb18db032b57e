"""Sobol' indices and Shapley effects."""

import re
from pathlib import Path

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from openturns.usecases import ishigami_function

import uqbands
from tests.helpers import QUICK, cube, fit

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
        assert ((lower <= TRUTH) & (upper >= TRUTH)).sum() >= 5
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
    law.setCopula(ot.NormalCopula(ot.CorrelationMatrix([[1, 0.5], [0.5, 1]])))
    with pytest.raises(ValueError, match="independent inputs, and X0, X1 are dependent"):
        result.computeSobolIndices(law)
    with pytest.raises(ValueError, match="metamodel is constant"):
        fit(x, np.ones(45), **QUICK).computeShapleyEffects(law, size=256)


def around(formula, count, law=None):
    """Return a band whose mean is the simulator itself."""
    model = ot.SymbolicFunction([f"X{place}" for place in range(count)], [formula])
    x = np.array(law.getSample(30)) if law else np.random.default_rng(0).uniform(size=(30, count))
    return fit(x, model(x), mean=model, method=uqbands.ConstantWidth())


def test_groups_and_pairs_have_their_known_indices():
    law = ot.JointDistribution([ot.Uniform(-(3**0.5), 3**0.5)] * 4)
    result = around("5 + X0 + 2 * X1 * X2 + X0 * X3 + X1 * X2 * X3", 4, law)
    indices, expected = result.computeSobolIndices(law, second_order=True, size=2**17), np.zeros((4, 4))
    expected[[1, 2, 0, 3], [2, 1, 3, 0]] = 4 / 7, 4 / 7, 1 / 7, 1 / 7
    np.testing.assert_allclose(indices.second_order, expected, atol=0.01)
    assert (np.array(indices.second_order_interval[0]) <= expected).all() and re.search("X1 × X2 +0.57", repr(indices))
    grouped = result.computeSobolIndices(law, {"pair": ["X2", 1]})
    assert grouped.names == ["X0", "pair", "X3"] and "pair stands for X2, X1" in repr(grouped)
    np.testing.assert_allclose([grouped.first_order, grouped.total], np.array([[1, 4, 0], [2, 5, 2]]) / 7, atol=0.01)
    for groups, message in [([[0, 1], [1]], "named twice"), (["X0", "X1"], "lists of inputs"), ({"X0": [1]}, "rename")]:
        with pytest.raises(ValueError, match=message):
            result.computeSobolIndices(law, groups)


@pytest.mark.parametrize("correlation", [-0.8, 0.5])
def test_the_linear_gaussian_case_has_its_known_effects(correlation):
    """Iooss and Prieur (2019) give them for a sum of three inputs, the last two of which are correlated."""
    law = ot.Normal([0] * 3, [1, 1, 2], ot.CorrelationMatrix([[1, 0, 0], [0, 1, correlation], [0, correlation, 1]]))
    shared, result = 2 * correlation, around("X0 + X1 + X2", 3, law)
    expected = np.array([1, 1 + shared + 1.5 * correlation**2, 4 + shared - 1.5 * correlation**2]) / (6 + 2 * shared)
    effects = result.computeShapleyEffects(law)
    np.testing.assert_allclose(effects.effects, expected, atol=0.015)
    assert effects.interval.contains(expected) and sum(effects.effects) == pytest.approx(1)
    np.testing.assert_allclose(result.computeSobolIndices(law, [[1, 2]]).total[0], expected[0], atol=0.01)


def test_effects_under_another_copula_match_brute_force():
    copula = ot.BlockIndependentCopula([ot.IndependentCopula(1), ot.ClaytonCopula(3.0)])
    law = ot.JointDistribution([ot.Dirac(0.5), ot.Uniform(0, 1), ot.Uniform(0, 1)], copula)
    x = np.array(law.getSample(100_000))
    y = x[:, 1] ** 3 - x[:, 2]
    explained = [y[np.argsort(x[:, place])].reshape(100, -1).mean(axis=1).var() / y.var() for place in (1, 2)]
    first = (1 + explained[0] - explained[1]) / 2
    effects = around("X1^3 - X2 + X0", 3).computeShapleyEffects(law, size=4096).effects
    np.testing.assert_allclose(effects, [0, first, 1 - first], atol=0.03)


def test_a_curve_has_its_shares_at_each_node_and_summed_as_an_integral(command):
    times, x = np.linspace(0, 1, 21) ** 2, np.random.default_rng(0).uniform(size=(20, 2))
    y = x[:, [0]] * times + x[:, [1]] * times**2
    algorithm = uqbands.FieldBandAlgorithm(x, y, times, calibration=uqbands.CVPlus(2))
    algorithm.run()
    algorithm.getResult().save("band.uqb")
    for found in (
        algorithm.getResult().computeSobolIndices(cube(2)),
        algorithm.getResult().computeShapleyEffects(cube(2)),
    ):
        values, lower, upper = (np.array(field.getValues())[:, 0] for field in found.getAlongNodes())
        np.testing.assert_allclose(values[1:], 1 / (1 + times[1:] ** 2), atol=0.02)
        assert np.isnan(values[0]) and (upper - lower)[1:].max() < 0.1 and found.drawAlongNodes().getNbColumns() == 2
        assert list(found.getFigures()["shares"].values())[-1]["X0"]["value"] == pytest.approx(5 / 8, abs=0.02)
    check = uqbands.BandValidation(algorithm.getResult(), x / 2, y / 2)
    check.writeReport("band.html", sensitivity=found)
    assert "Shapley effects of Y0, summed over its nodes" in Path("band.html").read_text()
    with pytest.raises(ValueError, match="this band's own"):
        check.writeReport("band.html", sensitivity=around("X0", 2).computeSobolIndices(cube(2), size=256))

    Path("laws.toml").write_text(
        "[inputs]\n" + "".join(f'X{n} = {{ law = "uniform", low = 0, high = 1 }}\n' for n in (0, 1))
    )
    written = "--to", "shares.csv", "--plot", "shares.svg", "--report", "shares.html", "--group", "<b>=x1"
    assert command("sobol", "band.uqb", "--laws", "laws.toml", "--second-order", *written)[0] == 0
    table = pd.read_csv("shares.csv").query("kind == 'total' and input == '<b>'")
    np.testing.assert_allclose(table.share[1:], (table.t**2 / (1 + table.t**2))[1:], atol=0.02)
    assert "<td>&lt;b&gt;</td>" in Path("shares.html").read_text() and "&lt;b&gt;" in Path("shares.svg").read_text()


@pytest.mark.slow
def test_the_dependence_within_a_mixture_is_seen():
    law = ot.Mixture([ot.Normal([1.7, 1.6, 0], [0.1, 0.1, 1]), ot.Normal([2.3, 2.4, -1], [0.1, 0.1, 1])])
    with pytest.raises(ValueError, match="X0, X1, X2 are dependent"):
        around("X0 + X1 + X2", 3).computeSobolIndices(law, [[0, 1]])


def test_an_input_that_no_run_varies_is_not_called_unimportant():
    x = np.column_stack([np.random.default_rng(0).uniform(size=20), np.full(20, 0.5)])
    with pytest.raises(ValueError, match="the runs say nothing of X1"):
        fit(x, x.prod(axis=1), **QUICK).computeSobolIndices(cube(2))

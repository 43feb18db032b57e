"""Each form of law, against SciPy."""

import re
from pathlib import Path

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from scipy import stats

import uqbands
from tests.helpers import fit
from uqbands.means.gp.process import PLAIN


@pytest.fixture
def law_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(entry, measurements=()):
        pd.DataFrame({"run": range(len(measurements)), "f": measurements}).to_csv("data.csv", index=False)
        Path("laws.toml").write_text(f"inputs.x = {{ {entry} }}".replace("DATA", 'data = "data.csv", column = "f"'))
        return uqbands.Laws("laws.toml")

    return read


def quantiles(laws, levels):
    return np.ravel(laws.getDistribution().getMarginal(0).computeQuantile(list(levels)))


@pytest.mark.parametrize("kind", ["normal", "lognormal", "gumbel", "gamma", "weibull"])
@pytest.mark.parametrize("unit", [1, 1e-9, 1e11])
@pytest.mark.parametrize("is_cut", [False, True])
def test_two_quantiles_are_the_laws_own(law_of, kind, unit, is_cut):
    ends = f", low = {7 * unit}, high = {16 * unit}" * is_cut
    laws = law_of(f'law = "{kind}", quantiles = {{ "97.5 %" = {14 * unit}, "5%" = {8 * unit} }}{ends}')
    np.testing.assert_allclose(quantiles(laws, [0.05, 0.975]), [8 * unit, 14 * unit], rtol=1e-5)


@pytest.mark.parametrize("shape", [-0.3, 0, 0.2])
def test_the_extreme_value_law_has_a_heavy_tail_for_a_positive_shape(law_of, shape):
    laws, levels = law_of(f'law = "gev", location = 30, scale = 4, shape = {shape}'), [0.01, 0.5, 0.9999]
    np.testing.assert_allclose(quantiles(laws, levels), stats.genextreme(-shape, 30, 4).ppf(levels), rtol=1e-7)


FAMILIES = {
    "normal": (stats.norm(50, 0.005), {}),
    "lognormal": (stats.lognorm(0.8, scale=3), {"floc": 0}),
    "gumbel": (stats.gumbel_r(10, 6), {}),
    "gamma": (stats.gamma(2.5, scale=2), {"floc": 0}),
    "weibull": (stats.weibull_min(9, scale=4), {"floc": 0}),
    "exponential": (stats.expon(scale=3), {"floc": 0}),
    "gev": (stats.genextreme(-0.3, 3, 4), {}),
}


@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.sweep
def test_a_fit_is_the_likeliest_in_any_unit_and_the_best_family_is_found(law_of, kind):
    (truth, known), levels = FAMILIES[kind], [0.01, 0.5, 0.99]
    values = truth.rvs(3000, 0)
    expected = truth.dist(*truth.dist.fit(values, **known)).ppf(levels)
    for unit in (1e-9, 1e11):
        found = quantiles(law_of(f'law = "{kind}", DATA', unit * values), levels) / unit
        np.testing.assert_allclose(found, expected, atol=1e-3 * np.ptp(expected), rtol=0)
    np.testing.assert_allclose(
        quantiles(law_of('law = "best", DATA', values), levels), expected, atol=0.01 * np.ptp(expected), rtol=0
    )


@pytest.mark.parametrize("shape", [-0.3, 0.0, 0.3])
def test_few_measurements_get_the_likeliest_extreme_value_law(law_of, shape):
    for seed in range(4):
        values = stats.genextreme(-shape, 90, 9).rvs(40, seed)
        found = law_of('law = "gev", DATA', values).getDistribution().computeLogPDF(values[:, None])
        likeliest = stats.genextreme.fit(values, 0.01 - shape, loc=90, scale=9)
        assert np.sum(found) > stats.genextreme(*likeliest).logpdf(values).sum() - 1e-3


def test_the_quality_of_a_fit_is_scipys_and_a_poor_one_is_warned_of(law_of):
    values = stats.lognorm(0.25).rvs(60, 1)
    text = repr(law_of('law = "gumbel", DATA', values))
    p_value, gap = map(float, re.search(r"p-value ([\d.]+), largest gap in probability ([\d.]+)\)", text).groups())
    reference = stats.goodness_of_fit(stats.gumbel_r, values, n_mc_samples=500, rng=0)
    assert p_value == pytest.approx(reference.pvalue, abs=0.1) and "do not reject" in text
    assert gap == pytest.approx(
        stats.kstest(values, stats.gumbel_r(*stats.gumbel_r.fit(values)).cdf).statistic, rel=0.05
    )
    with pytest.warns(UserWarning, match="reject the normal law"):
        assert "The measurements reject it" in repr(law_of('law = "normal", DATA', values**6))


def test_an_empirical_law_is_its_measurements(law_of):
    values = 1e-15 * np.array([1, 2, 2, np.nan, 4, 8])
    drawn = law_of('law = "empirical", DATA', values).getSample(20_000).x.value_counts(normalize=True).sort_index()
    np.testing.assert_allclose([drawn.index * 1e15, drawn], [[1, 2, 4, 8], [0.2, 0.4, 0.2, 0.2]], rtol=0.05)
    values = np.array([1, 2, 2, 4, 8])
    smooth = law_of('law = "empirical", DATA, smooth = true', values).getDistribution()
    assert smooth.computeCDF([3.0]) == pytest.approx(
        stats.gaussian_kde(values, "silverman").integrate_box_1d(-99, 3), 1e-3
    )
    assert law_of('law = "empirical", DATA, smooth = true, low = 0', values).getSample(2000).x.min() > 0


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('law = "categories", values = ["NA", "K"]', "read it as missing"),
        ('law = "normal", mean = 1, sd = 1, units = "m"', "write unit"),
        ('law = "constant"', "it needs value"),
        ('law = "constant", value = true', "value must be a finite number"),
        ('law = "normal", mean = 1, sd = 1, unit = 3', "unit must be some text"),
        ('law = "normal", quantiles = { "5%" = 1 }', "quantiles needs two"),
        ('law = "normal", quantiles = { 0.05 = 1, 0.95 = 2 }', "quantiles needs two"),
        ('law = "normal", quantiles = [1, 2]', "quantiles needs two"),
        ('law = "normal", quantiles = { "5%" = 2, "95%" = 1 }', "must have the larger value"),
        ('law = "normal", mean = 1, quantiles = { "5%" = 1, "95%" = 2 }', "it has mean, quantiles"),
        ('law = "normal", low = 1.5, quantiles = { "5%" = 1, "95%" = 2 }', "between low and high"),
        ('law = "normal", low = 0, high = 1, quantiles = { "40%" = 0.01, "60%" = 0.99 }', "no normal law between"),
        ('law = "weibull", quantiles = { "5%" = 0, "95%" = 2 }', "no value under 0"),
        ('law = "beta", quantiles = { "5%" = 1, "95%" = 2 }', "among normal"),
        ('law = "gev", location = 0, scale = 1, shape = 3', "shape must lie within"),
        ('law = "gev", location = 0, scale = -1, shape = 0', "scale must be"),
        ('law = "gev", DATA', "need 20 measurements"),
        ('law = "lognormal", DATA', "a measurement is -1"),
        ('law = "uniform", DATA', "can fit a law among"),
        ('law = "normal", DATA, low = 0', "beyond low or high, in line 2"),
        ('law = "normal", DATA, mean = 0', "it has data, column, mean"),
        ('law = "normal", data = "none.csv", column = "f"', "no table of measurements"),
        ('law = "normal", data = "data.csv", column = "g"', "no column 'g'; its columns are run, f"),
        ('law = "normal", data = "data.csv", column = 3', "no column 3"),
        ('law = "normal", data = "data.csv"', "it needs data, column"),
        ('law = "empirical", DATA, low = -5', "it has data, column, low"),
        ('law = "best"', "it needs data"),
    ],
)
def test_a_damaged_law_names_its_input_and_its_cause(law_of, entry, message):
    with pytest.raises(ValueError, match=f"laws.toml: input 'x': .*{message}"):
        law_of(entry, [-1, 2, 3, 4, 5.5])


def test_influences_are_under_the_laws_and_the_report_says_if_the_runs_do_not_follow_them():
    x = np.random.default_rng(0).uniform(size=(60, 2))
    band = fit(x[:30], x[:30].sum(axis=1), mean=PLAIN, method=uqbands.GPScaled())
    for high, share, strays in ((1.0, 0.5, False), (1 / 3, 0.9, True)):
        law = ot.JointDistribution([ot.Uniform(0.0, 1.0), ot.Uniform(0.0, high)])
        figures = uqbands.BandValidation(band, x[30:], x[30:].sum(axis=1), distribution=law).getFigures()
        assert figures["outputs"][0]["influence"]["X0"] == pytest.approx(share, abs=0.03)
        assert ("do not follow" in figures["verdict"]["explanation"]) == bool(figures["warnings"]) == strays
        assert figures["laws"]["inputs"][0]["law"] == "Uniform(a = 0, b = 1)"

"""What is printed of a band, against what is true."""

from itertools import product
from math import ceil

import numpy as np
import openturns as ot
import pytest
from sklearn.neighbors import KNeighborsRegressor

import uqbands
from benchmarks.designs import grid
from tests.helpers import QUICK, around_zero, bounds, fit, named, smooth
from uqbands.conformal.ranking.ranks import cv_plus_worst_case

UNIT = ot.Uniform(0.0, 1.0)
WEIGHTED = {"design_distribution": UNIT, "service_distribution": ot.Beta(2.0, 1.0, 0.0, 1.0)}


@pytest.mark.parametrize("kind", [{}, {"confidence": 0.8}, WEIGHTED, {"calibration": uqbands.CVPlus(7)}])
@pytest.mark.sweep
def test_each_combination_of_options_makes_one_claim_that_names_them_all(kind):
    generator = np.random.default_rng(0)
    x, y = generator.uniform(size=120), generator.normal(size=(120, 2))
    for side, simultaneous, crashes, adaptive in product(["both", "upper"], *[[False, True]] * 3):
        outputs = np.where(crashes & (np.arange(120)[:, None] == 3), np.nan, y)
        options = {"side": side, "simultaneous": simultaneous, "train_only": [5] if adaptive else None}
        guarantee = around_zero(outputs, x, drop_failed=True, **options, **kind).getGuarantee()
        claim, is_proven = guarantee.statements[0], not adaptive and "calibration" not in kind
        assert ("with probability at least 90%" in str(guarantee)) == ("exact" in str(guarantee)) == is_proven
        assert (guarantee.worst_case == 0.9) == is_proven
        assert guarantee.lost == adaptive == ("nothing proves it" in claim)
        if not adaptive:
            named_options = {
                "under the upper bound": side == "upper",
                "on all outputs at once": simultaneous,
                "that succeeds": crashes,
                "in service": kind is WEIGHTED,
                "80% confidence": "confidence" in kind,
                f"the proven worst case is {int(1000 * guarantee.worst_case) / 10:g}%": "calibration" in kind,
            }
            assert {words: words in claim for words in named_options} == named_options


@pytest.mark.parametrize(("runs", "folds"), [(100, 10), (80, 20), (30, 30), (1000, 2)])
def test_the_worst_case_of_equal_folds_is_the_published_one(runs, folds):
    excess = min(2 * (1 - 1 / folds) / (runs / folds + 1), (1 - folds / runs) / (folds + 1))
    assert cv_plus_worst_case(0.9, np.full(folds, runs // folds)) == pytest.approx(0.8 - excess)


def test_unequal_folds_claim_no_more_than_the_folds_of_one_size_prove():
    guarantee = around_zero(np.arange(85), calibration=uqbands.CVPlus(20)).getGuarantee()
    # Fifteen folds have four runs. A missed run loses to 7 others at most, so 2·7 + 4 of their 64 places are missed.
    assert 1 - 0.2 - 2 * 19 / 105 < guarantee.worst_case <= 1 - (2 * (85 - ceil(0.9 * 86)) + 4) / 64


@pytest.mark.parametrize("seed", range(5))
def test_tied_scores_never_narrow_a_simultaneous_band(seed):
    generator = np.random.default_rng(seed)
    x = generator.uniform(size=(60, 1))
    y = np.column_stack([x[:, 0] > 0.5, x[:, 0] > 0.3]).astype(float)
    each = fit(x, y, mean=KNeighborsRegressor(1), method=uqbands.ConstantWidth(), calibration=uqbands.CVPlus(3))
    new = np.linspace(0, 1, 400)
    (lower, upper), (joint_lower, joint_upper) = (bounds(each, new), bounds(each.recalibrate(simultaneous=True), new))
    assert (joint_lower <= lower).all()
    assert (joint_upper >= upper).all()


def test_weights_prove_nothing_of_runs_from_another_law():
    x = np.random.default_rng(0).beta(5, 1, 100)
    assert "plainly not a random sample" in str(around_zero(x, x, **WEIGHTED).getGuarantee())


def test_a_discrete_input_is_weighted_by_its_probabilities_or_refused():
    generator = np.random.default_rng(0)
    x = np.column_stack([generator.uniform(size=200), generator.integers(2, size=200)])
    drawn = ot.JointDistribution([UNIT, ot.Bernoulli(0.5)])
    result = around_zero(generator.normal(size=200), x)
    weighted = result.recalibrate(
        design_distribution=drawn, service_distribution=ot.JointDistribution([UNIT, ot.Bernoulli(0.9)])
    )
    np.testing.assert_allclose(weighted.predictor.promise.service(x), np.where(x[:, 1], 1.8, 0.2))
    dependent = ot.JointDistribution([UNIT, ot.Bernoulli(0.9)], ot.ClaytonCopula(3.0))
    for law in (dependent, ot.Mixture([dependent, drawn])):
        with pytest.raises(ValueError, match="discrete X1 to other inputs by a dependent copula"):
            weighted.recalibrate(service_distribution=law)
    with pytest.raises(ValueError, match="'X0' is continuous in the first and discrete in the second"):
        weighted.recalibrate(service_distribution=ot.JointDistribution([ot.Bernoulli(0.5)] * 2))


@pytest.mark.slow
def test_a_useless_band_says_so_first(tmp_path):
    def runs(count, seed):
        x, y = smooth(count, seed)
        return x, named(np.column_stack([y, np.random.default_rng(seed + 9).normal(size=count)]), "sag", "hum")

    result = fit(*runs(40, 0), calibration=uqbands.CVPlus(4), **QUICK)
    check = uqbands.BandValidation(result, *runs(300, 1))
    for text in (str(result), str(check), str(check.getVerdict("hum"))):
        assert text.startswith("The band of hum is of little use: the metamodel predicts held-out runs poorly")
    assert result._repr_html_().startswith("<p><b>The band of hum is of little use")
    assert check.getVerdict().useless
    assert not check.getVerdict("sag").useless
    check.writeReport(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.index("of little use") < page.index("The guarantee")


def test_a_band_as_wide_as_the_output_says_so_though_its_mean_is_good():
    x = grid(3, 3, 3)
    wide = fit(x, np.sin(4 * x[:, 0]) + x[:, 1] * np.exp(x[:, 2]), **QUICK)
    assert "Q²" not in str(wide).splitlines()[0]
    assert "of little use" not in str(fit(*smooth(30), calibration=uqbands.CVPlus(4), **QUICK))
    assert "as wide as the output's own spread" in str(wide).splitlines()[0]


def test_a_band_without_a_guarantee_cannot_have_it_contradicted():
    result = around_zero(np.ones(30), train_only=[0])
    verdict = uqbands.BandValidation(result, np.arange(100) + 0.5, np.full(100, 5.0)).getVerdict()
    assert verdict.status == "below level"
    assert "the band has no guarantee" in verdict.explanation


def test_a_few_runs_do_not_confirm_a_low_level():
    check = uqbands.BandValidation(around_zero(np.ones(30), level=0.5), [0.5, 1.5], [5.0, 5.0])
    assert check.getVerdict().status == "inconclusive"


@pytest.mark.parametrize(("power", "lost"), [(4, True), (1, False)])
def test_crashes_neither_hide_nor_fake_a_wrong_design_law(power, lost):
    x = np.random.default_rng(0).uniform(size=200) ** power
    laws = {"design_distribution": ot.Uniform(0.0, 1.0), "service_distribution": ot.Beta(2.0, 2.0, 0.0, 1.0)}
    assert around_zero(np.where(x > 0.6, np.nan, x), x, drop_failed=True, **laws).getGuarantee().lost == lost


def test_the_warning_of_little_use_goes_by_the_rank_that_sets_the_band():
    identity = {"mean": ot.SymbolicFunction("X0", "X0"), "method": uqbands.ConstantWidth()}
    x = np.random.default_rng(0).uniform(0, 100, 70)
    result = fit(x, x + np.r_[np.linspace(-0.1, 0.1, 69), 60], level=0.95, **identity)
    assert "little use" not in str(result)
    assert "little use" in str(result.recalibrate(confidence=0.95))

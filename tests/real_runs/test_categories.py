"""Categorical and whole-number inputs."""

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import uqbands
from tests.helpers import (
    QUICK,
    around_zero,
    bounds,
    coverage,
    coverage_floor,
    every_method,
    fit,
    method_name,
    quick_mean,
)
from uqbands.sklearn import BandRegressor

STIFFNESS = {"steel": 2.1, "brass": 1.0, "titanium": 1.1, "aluminium": 0.7}


def beams(count, seed=0, noise=0.0):
    generator = np.random.default_rng(seed)
    x = pd.DataFrame({"load": generator.uniform(size=count), "material": generator.choice(list(STIFFNESS), count)})
    x["bolts"] = generator.integers(4, 13, count)
    y = np.sin(3 * x.load) / x.material.map(STIFFNESS) + 2 / x.bolts
    return x, y.to_numpy() + noise * np.where(x.material == "brass", 10, 1) * generator.normal(size=count)


X, Y = beams(48)
NEW, TRUTH = beams(400, 1)


@pytest.fixture(scope="module")
def result():
    return fit(X, Y, calibration=uqbands.Split())


def test_text_a_pandas_category_and_declared_codes_give_one_band(result):
    assert result.getCategories() == {"material": {"aluminium": 0, "brass": 1, "steel": 2, "titanium": 3}}
    codes = result.getCategories()["material"]
    expected, coded = bounds(result, NEW), NEW.assign(material=NEW.material.map(codes))
    for x, new, options in [
        (X.astype({"material": "category"}), NEW, {}),
        (X.to_numpy().tolist(), NEW.to_numpy(), {}),
        (X.assign(material=X.material.map(codes)), coded, {"categorical": ["material"]}),
        (
            X.assign(material=X.material.map(codes) ** 2).astype({"material": "category"}),
            coded.assign(material=coded.material**2),
            {},
        ),
    ]:
        np.testing.assert_array_equal(bounds(fit(x, Y, calibration=uqbands.Split(), **options), new), expected)
    np.testing.assert_array_equal(np.ravel(result.getUpperBound()(coded.to_numpy(float))), expected[1])
    np.testing.assert_array_equal(bounds(result, NEW.assign(material=" " + NEW.material.str.upper())), expected)


@pytest.mark.parametrize("method", every_method(), ids=method_name)
@pytest.mark.sweep
def test_every_method_covers_and_is_saved(method, tmp_path):
    result = fit(*beams(160, noise=0.02), method=method, mean=quick_mean(method), calibration=uqbands.Split(0.5))
    new, truth = beams(500, 1, noise=0.02)
    assert coverage(result, new, truth) >= coverage_floor(0.9, 80, 500)
    assert np.mean(np.diff(bounds(result, new), axis=0)) < 1.5 * np.ptp(np.quantile(truth, [0.05, 0.95]))
    result.save(tmp_path / "band.uqb")
    np.testing.assert_allclose(bounds(uqbands.load(tmp_path / "band.uqb"), new), bounds(result, new))


def test_the_kernel_learns_which_categories_are_alike():
    def runs(count, seed):
        generator = np.random.default_rng(seed)
        u, kind = generator.uniform(size=count), generator.integers(10, size=count)
        return np.column_stack([u, kind]), np.sin(7 * u + np.array([0, 3, 3, 0, 3, 0, 0, 3, 0, 3])[kind])

    (x, y), (new, truth), options = runs(70, 0), runs(500, 1), {"calibration": uqbands.CVPlus(3)}
    ours = np.ravel(fit(x, y, categorical=[1], **options).getMetaModel()(new))
    as_numbers = np.ravel(fit(x, y, **options).getMetaModel()(new))
    assert np.abs(ours - truth).mean() < 0.25 * np.abs(as_numbers - truth).mean()


def test_an_unseen_category_is_refused_everywhere(result):
    with pytest.raises(
        ValueError, match=r"'material' that no run had, such as 'wood', in row 0 .* 0 aluminium, 1 brass"
    ):
        result.computeBounds([[0.5, "wood", 6]])
    for call in (result.getMetaModel(), result.getLowerBound(), result.getMetaModel().gradient):
        with pytest.raises(Exception, match=r"no run had, such as 1\.5"):
            call([0.5, 1.5, 6])
    with pytest.raises(ValueError, match="the distribution has categories of 'material'"):
        result.computeFailureProbability(1.0, ot.JointDistribution([ot.Uniform(0, 3)] * 3))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2.5", "2,O"] * 16, "the text '2,O' in row 2.*categorical="),
        (["Steel", "steel", "brass"] * 16, "both 'Steel' and 'steel'"),
        (["steel.", "steel", "brass"] * 16, "both 'steel' and 'steel.'"),
        ([f"run {number}" for number in range(48)], "48 categories in 48 runs"),
        (["a", "b", None] * 16, "missing.*rows 2, 5"),
    ],
)
def test_doubtful_text_names_its_cause(cells, message):
    with pytest.raises(ValueError, match=message):
        uqbands.BandAlgorithm(X.assign(material=cells), Y)


def test_proposals_plots_and_gradients_keep_to_real_levels(result):
    points = result.decode(result.proposeRuns(12))
    assert set(points.material) <= set(STIFFNESS) and points.material.nunique() > 2
    assert set(points.bolts) <= set(range(4, 13))
    cut = result.draw().getGraph(0, 1)
    assert "2 steel" in cut.getXTitle()
    assert np.ravel(cut.getDrawable(4).getData()[:, 0]).tolist() == [0, 1, 2, 3]
    upper, point = result.getUpperBound(), np.array([0.4, 2, 7])
    slope = (upper(point + np.array([1e-5, 0, 0]))[0] - upper(point - np.array([1e-5, 0, 0]))[0]) / 2e-5
    np.testing.assert_allclose(np.ravel(upper.gradient(point))[:2], [slope, 0], rtol=1e-3)


def test_by_gives_each_category_its_own_rank():
    x = np.column_stack([np.arange(38.0), np.repeat([0, 7], 19)])
    y = np.append(np.arange(1, 20), 100 * np.arange(1, 20))
    for calibration in (None, uqbands.CVPlus(4)):
        result = around_zero(y, x, categorical=[1], by=1, calibration=calibration, groups=range(38))
        assert bounds(result, [[3.5, 0], [3.5, 7]])[1].tolist() == [18, 1800]
        assert np.ravel(result.computeQuantiles([[3.5, 0], [3.5, 7]], [0.5])).tolist() == [10, 1000]
        assert "within each category of X1" in repr(result.getGuarantee())
        assert bounds(result.recalibrate(by=None), [[3.5, 0]])[1] == 1700
    with pytest.raises(ValueError, match=r"at least 9 calibration runs in each category of 'X1', but 7\.0 has 5"):
        around_zero(y[:24], x[:24], categorical=[1], by=1, groups=range(24))
    with pytest.raises(ValueError, match="by= takes a categorical input"):
        around_zero(y, x, by=0, groups=range(38))


def test_by_mends_a_category_that_the_overall_level_neglects(tmp_path):
    (x, y), (new, truth) = beams(500, noise=0.02), beams(4000, 1, noise=0.02)
    result, brass = fit(x, y, calibration=uqbands.Split(0.7), **QUICK), (new.material == "brass").to_numpy()
    by_material = result.recalibrate(by="material")
    assert coverage(result, new[brass], truth[brass]) < 0.75 < 0.84 < coverage(by_material, new[brass], truth[brass])
    by_material.save(tmp_path / "band.uqb")
    spoiled = truth + 0.2 * (new.material == "steel") * (np.arange(4000) % 3 == 0)
    check = uqbands.BandValidation(uqbands.load(tmp_path / "band.uqb"), new, spoiled)
    assert not check.getVerdict() and "whose material is steel" in check.getVerdict().explanation
    assert check.computeCoverageAlongInput("material").getSize() == 4


@pytest.mark.slow
def test_a_users_pipeline_gets_its_own_text_and_a_learner_the_codes():
    def pipeline():
        return make_pipeline(
            make_column_transformer((OneHotEncoder(), ["material"]), remainder="passthrough"), LinearRegression()
        )

    fitted = pipeline().fit(*beams(60, 5))
    result = fit(X, Y, mean=fitted)
    np.testing.assert_allclose(result.predictor.mean(result.predictor.points(NEW).values)[:, 0], fitted.predict(NEW))
    assert coverage(fit(X, Y, mean=pipeline(), calibration=uqbands.CVPlus(4)), NEW, TRUTH) >= coverage_floor(
        0.9, 48, 400
    )


@pytest.mark.slow
def test_the_regressor_and_the_report_take_text(result, tmp_path):
    regressor = BandRegressor(calibration=uqbands.Split()).fit(X, Y)
    np.testing.assert_array_equal(regressor.predict_interval(NEW).T, bounds(result, NEW))
    hostile = {"steel": "<script>"}
    check = uqbands.BandValidation(fit(X.replace(hostile), Y, **QUICK), NEW.replace(hostile), TRUTH)
    check.writeReport(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;, aluminium" in page and "<script>" not in page


def test_a_category_of_one_run_is_outside_the_domain():
    x, y = beams(40)
    x.loc[3, "material"] = "lead"
    result = fit(x, y, **QUICK)
    assert result.isOutsideDomain([[0.5, "lead", 8], [0.5, "steel", 8]]).tolist() == [True, False]


def test_categories_that_scale_mirror_and_shift_one_shape_share_it(tmp_path):
    generator, scales, shifts = np.random.default_rng(0), np.array([1, 2.5, -0.6, 4]), np.array([0, 3, -2, 1])
    x = np.column_stack([generator.uniform(size=(370, 2)), generator.integers(4, size=370)])
    kinds = x[:, 2].astype(int)
    y = shifts[kinds] + scales[kinds] * np.sin(4 * x[:, 0] + 3 * x[:, 1] ** 2)
    one_hot, split = np.column_stack([x[:, :2], np.eye(4)[kinds]]), uqbands.Split(0.25)
    fit(x[:70], y[:70], categorical=[2], calibration=split).save(tmp_path / "band.uqb")
    mean, plain = (
        uqbands.load(tmp_path / "band.uqb").getMetaModel(),
        fit(one_hot[:70], y[:70], calibration=split).getMetaModel(),
    )
    assert np.abs(np.ravel(mean(x[70:])) - y[70:]).mean() < np.abs(np.ravel(plain(one_hot[70:])) - y[70:]).mean() / 5
    assert mean.gradient([0.5, 0.5, 2])[0, 0] == pytest.approx(-0.6 * 4 * np.cos(2.75), rel=0.01)


def test_a_rare_category_on_another_scale_is_no_outlier_and_shares_the_shape():
    generator, kinds = np.random.default_rng(0), np.repeat(np.arange(4), [15, 15, 15, 3])
    x = np.column_stack([generator.uniform(size=(48, 2)), kinds])
    y = np.array([5, -20, 100, 3000])[kinds] + np.array([1, -3, 20, 400])[kinds] * np.sin(4 * x[:, 0] + 2 * x[:, 1])
    result = fit(x, y, categorical=[2], calibration=uqbands.CVPlus(2))
    assert result.predictor.band.outputs[0].discounted.tolist() == []
    assert result.getMetaModel()([0.5, 0.5, 3])[0] == pytest.approx(3000 + 400 * np.sin(3), abs=4)

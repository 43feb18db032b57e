"""Bands on curves and fields."""

import pickle

import numpy as np
import openturns as ot
import pandas as pd
import pytest

import uqbands
from tests.helpers import coverage_floor, fit, noisy
from uqbands.fields import snapshots

pytestmark = pytest.mark.filterwarnings("ignore::uqbands.ExtrapolationWarning")
TIMES = np.linspace(0, 2, 40)
FOLDS = uqbands.CVPlus(4)
SQUARE = ot.JointDistribution([ot.Uniform(0.0, 1.0)] * 2)


def pulses(count, seed=0, noise=0.01):
    """Each starts from 0 exactly."""
    generator = np.random.default_rng(seed)
    x = generator.uniform(size=(count, 2))
    scaled = TIMES / (0.3 + 0.5 * x[:, [0]])
    y = (1 + x[:, [1]]) * scaled * np.exp(1 - scaled)
    return x, y * (1 + noise * generator.normal(size=y.shape))


def fit_field(x, y, mesh=TIMES, calibration=FOLDS, **choices):
    algorithm = uqbands.FieldBandAlgorithm(x, y, mesh, calibration=calibration, **choices)
    algorithm.run()
    return algorithm.getResult()


def bounds(result, x, level=None):
    return np.array([np.array(side) for side in result.computeBounds(x, level)]).squeeze()


def inside(result, x, y, level=None):
    lower, upper = bounds(result, x, level)
    return (lower <= y) & (y <= upper)


X, Y = pulses(60)
NEW, TRUTH = pulses(500, 1)


@pytest.fixture(scope="module")
def result():
    return fit_field(X, Y, names="flux")


def test_whole_curves_are_covered_and_a_pointwise_band_is_narrower(result):
    pointwise = result.recalibrate(pointwise=True)
    assert inside(result, NEW, TRUTH).all(axis=1).mean() > coverage_floor(0.9, 60, 500)
    floor = coverage_floor(0.5, 60, 500)
    assert floor < inside(result, NEW, TRUTH, 0.5).all(axis=1).mean() < 1.05 - floor
    assert coverage_floor(0.9, 60, 500) < inside(pointwise, NEW, TRUTH)[:, 1:].mean() < 0.96
    widths = [np.diff(bounds(values, NEW), axis=0)[0] for values in (result, pointwise)]
    assert widths[1].mean() < 0.7 * widths[0].mean() < 0.07
    assert widths[0][:, 0].max() < 1e-3
    assert "at every node at once" in repr(result) and "at any one node" in repr(pointwise)


def test_a_split_covers_whole_curves_at_its_exact_rate():
    shares = []
    for seed in range(25):
        split = fit_field(*pulses(27, seed + 10), calibration=uqbands.Split(19 / 27), level=0.8)
        shares.append(inside(split, NEW[:200], TRUTH[:200]).all(axis=1).mean())
    assert coverage_floor(0.8, 19, 200, designs=25) < np.mean(shares) < 0.85


@pytest.mark.parametrize("pointwise", [False, True])
def test_the_bounds_are_cv_plus_by_its_definition_in_blocks_of_any_size(pointwise, result, monkeypatch):
    predictor, new = result.predictor, NEW[:3]
    band, ends = predictor.band, []
    for run, fold in enumerate(band.plan.folds):
        here, there = (band.models[0][fold].intervals(points) for points in (X[[run]], new))
        scores = np.abs(Y[run] - here.low.T) / here.below.T
        ends.append(there.low.T + (scores if pointwise else scores.max()) * there.below.T)
    monkeypatch.setattr(snapshots, "_CELLS_AT_ONCE", 7)
    fresh = pickle.loads(pickle.dumps(result)).recalibrate(pointwise=pointwise)
    np.testing.assert_allclose(bounds(fresh, new)[1], np.sort(ends, axis=0)[54], atol=1e-7)


def test_a_held_out_curve_leaves_its_folds_basis_untouched(result):
    changed = Y.copy()
    changed[5] += np.sin(9 * TIMES) / 5
    bands = result.predictor.band, fit_field(X, changed).predictor.band

    def modes_and_band(band, fold):
        tables = band.outputs[0].models[fold].tables(band.design.y, None, slice(None))
        return [*tables, band.models[0][fold].intervals(NEW[:9]).table()]

    fold = bands[0].plan.folds[5]
    for before, after in zip(*(modes_and_band(band, fold) for band in bands), strict=True):
        np.testing.assert_array_equal(before, after)
    assert not np.array_equal(*(modes_and_band(band, (fold + 1) % 4)[2] for band in bands))


def test_the_width_follows_a_front():
    x = np.random.default_rng(0).uniform(size=(50, 2))
    front = fit_field(x, np.tanh((TIMES - 0.4 - 1.2 * x[:, [0]]) / (0.02 + 0.02 * x[:, [1]])))
    widths = np.diff(bounds(front, [[0.2, 0.5], [0.8, 0.5]]), axis=0)[0]
    np.testing.assert_allclose(TIMES[widths.argmax(axis=1)], [0.64, 1.36], atol=0.12)
    assert (widths.max(axis=1) > 3 * np.median(widths, axis=1)).all()


@pytest.mark.slow
def test_functions_files_sides_limits_and_workers(result, tmp_path):
    upper = result.getUpperBound(0.8)
    assert isinstance(upper, ot.PointToFieldFunction) and list(upper.getOutputDescription()) == ["flux_upper"]
    np.testing.assert_allclose(np.array(upper(ot.Sample(NEW[:4])))[..., 0], bounds(result, NEW[:4], 0.8)[1], atol=1e-7)
    np.testing.assert_allclose(np.ravel(result.getMetaModel()(NEW[0])), TRUTH[0], atol=0.08)
    np.testing.assert_allclose(np.ravel(upper.getOutputMesh().getVertices()), TIMES)
    fit_field(X, Y, side="lower", limits=(0, None), n_jobs=2).save(tmp_path / "band.uqb")
    loaded = uqbands.load(tmp_path / "band.uqb")
    assert bounds(loaded, NEW)[0].min() == 0 and np.isinf(bounds(loaded, NEW)[1]).all()
    np.testing.assert_allclose(bounds(loaded.recalibrate(side="both"), NEW), bounds(result, NEW).clip(0), atol=1e-9)
    with pytest.raises(ValueError, match="only its lower bound"):
        loaded.getUpperBound()
    assert result.computeBounds(NEW[:0])[0].getSize() == 0


def test_derived_quantities_hold_whenever_the_band_does(result):
    held, fine = inside(result, NEW, TRUTH).all(axis=1), np.linspace(0, 2, 39 * 200 + 1)
    above = np.array([np.interp(fine, TIMES, curve) > 1.3 for curve in TRUTH])
    for found, truth in [
        (result.computeMaximum(NEW), TRUTH.max(axis=1)),
        (result.computeMinimum(NEW), TRUTH.min(axis=1)),
        (result.computeIntegral(NEW), np.trapezoid(TRUTH, TIMES)),
        (result.recalibrate(pointwise=True).computeAverage(NEW), np.trapezoid(TRUTH, TIMES) / 2),
        (result.computeFirstPassage(NEW, 1.3), np.where(above.any(axis=1), fine[above.argmax(axis=1)], np.inf)),
    ]:
        lower, estimate, upper = np.array(found).T
        assert ((lower <= truth) & (truth <= upper + 3e-4))[held].all()
        finite = np.isfinite(truth) & np.isfinite(estimate)
        assert np.median(np.abs(estimate[finite] - truth[finite])) < 0.02
    risk = result.computeFailureProbability(1.8, SQUARE, size=2000)
    assert risk.bracket[0] < np.mean(pulses(5000, 2)[1].max(axis=1) > 1.8) < min(risk.bracket[1], risk.bound) < 0.4


def plate(count, seed=0):
    mesh, x = ot.IntervalMesher([9, 7]).build(ot.Interval([0, 0], [2, 1])), pulses(count, seed)[0]
    a, b = np.array(mesh.getVertices()).T
    heat = np.exp(-((a - 0.5 - x[:, [0]]) ** 2 + b**2) * (1 + x[:, [1]]))
    fields = [ot.Sample(np.column_stack([300 + 50 * values, 1e-7 * values**2])) for values in heat]
    sample = ot.ProcessSample(mesh, 0, 2)
    for field in fields:
        field.setDescription(["T", "<b>strain"])
        sample.add(ot.Field(mesh, field))
    return x, sample


@pytest.mark.slow
def test_components_of_other_units_on_a_mesh(tmp_path):
    result, (new, truth) = fit_field(*plate(40), mesh=None), plate(150, 1)
    check = uqbands.BandValidation(result, new, truth)
    assert check.computeCoverage() > coverage_floor(0.9, 40, 150) and min(check.computeQ2()) > 0.999
    assert np.all(np.array(check.computeMeanWidth()) < [0.5, 1e-9])
    average = np.array(result.computeAverage(new[:1], component="T"))[0]
    assert average[0] < truth.getField(0).getInputMean()[0] < average[2]
    assert result.draw(new[0], truth[0], component=1).getNbColumns() == 3
    check.writeReport(tmp_path / "report.html")
    assert "&lt;b&gt;strain" in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(ValueError, match="several components"):
        result.computeMaximum(new)
    with pytest.raises(ValueError, match="needs a time grid"):
        result.computeFirstPassage(new, 310, component=0)


def test_validation_finds_the_worst_curves_and_the_nodes_that_fail(result):
    spoiled = TRUTH.copy()
    spoiled[::2, 30] += 0.3
    spoiled[17, 8] -= 2
    check = uqbands.BandValidation(result, NEW, spoiled)
    assert check.getVerdict().status == "contradicted" and check.getWorstRuns(1)[0] == 17
    assert np.argmin(check.computeCoverageAlongNodes().getValues()) == 30
    assert check.getFigures()["components"][0]["worst_runs_outside"][0]["at"] == [TIMES[8]]
    assert check.drawWorstCurves(2).getGraph(0, 0).getTitle() == "row 17"
    assert uqbands.BandValidation(result, NEW, TRUTH).getVerdict()
    assert "known inputs only" in repr(uqbands.BandValidation(result, X, Y))
    crossed = uqbands.BandValidation(result)
    assert crossed.isApproximate() and crossed.computeCoverage() > coverage_floor(0.9, 48, 12, designs=5)


def test_categories_repeats_crashes_and_a_placeholder():
    kinds = np.array(["a", "b", "c"])
    x, new = (pd.DataFrame(values).assign(kind=kinds[np.arange(len(values)) % 3]) for values in (X, NEW))
    y, truth = (values * (1 + np.arange(len(values))[:, None] % 3) for values in (Y, TRUTH))
    y[3, 9], y[4, 20:] = np.nan, -9999
    with pytest.warns(uqbands.SuspectRunsWarning):
        result = fit_field(pd.concat([x, x]), np.vstack([y, y]), drop_failed=True)
    assert list(result.getSuspectRuns()) == [4, 64] and result.getGuarantee().runs == 59
    assert inside(result, new, truth).all(axis=1).mean() > coverage_floor(0.9, 59, 500)
    assert np.mean(np.diff(bounds(result, new), axis=0).mean(axis=2) < 0.5) > 0.9


@pytest.mark.parametrize("y", [np.full((20, 40), 3.0), np.tile(TIMES, (20, 1)), X[:20, [0]] + 0 * TIMES])
def test_fields_that_hardly_vary(y):
    np.testing.assert_allclose(bounds(fit_field(X[:20], y), X[:20]), [y, y], atol=1e-3)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([*Y[:59], Y[59, :30]], {}, "unequal lengths: run 0 has 40 values and run 59 has 30"),
        (np.where(Y > 1.97, np.nan, Y), {}, r"NaN or infinite values in rows? \d.*node.*drop_failed"),
        (Y, {"mesh": TIMES[:-1]}, "the mesh has 39 nodes, but each curve has 40"),
        (Y[:50], {}, "60 rows, but there are 50 curves"),
        (Y[:, 0], {}, "an array \\(runs, nodes\\)"),
        (np.broadcast_to(0.0, (60, 3_000_000)), {}, "may have 2,000,000 values"),
        (Y, {"limits": (0, 1)}, "outside its limits"),
        (Y, {"level": 0.99}, "at least 99 calibration runs"),
    ],
)
def test_bad_fields_name_their_cause(y, options, message):
    with pytest.raises(ValueError, match=message):
        uqbands.FieldBandAlgorithm(X, y, **options)


def test_ordinary_outputs_point_to_fields_and_a_study_asks_which_is_meant():
    with pytest.raises(ValueError, match="FieldBandAlgorithm"):
        uqbands.BandAlgorithm(*plate(12))
    x, y = noisy(24)
    both = fit(x, np.column_stack([y, -y]), method=uqbands.ConstantWidth(), calibration=uqbands.Split())
    for call in (
        lambda: both.computeFailureProbability(1.0, SQUARE),
        lambda: both.computeOutputQuantile(0.9, SQUARE),
        lambda: both.proposeRuns(2, threshold=1.0),
        lambda: uqbands.Enrichment.resume(both, threshold=1.0),
    ):
        with pytest.raises(ValueError, match=r"several outputs \(Y0, Y1\): say which"):
            call()


def test_a_regime_that_the_inputs_explain_is_not_bad_and_a_stray_curve_is():
    x = np.random.default_rng(4).uniform(size=(60, 2))
    y = np.sin(TIMES) * x[:, [0]] + (runaway := (x.sum(axis=1) - 1.6).clip(0))[:, None] * 100 * TIMES
    assert 3 <= np.count_nonzero(runaway) <= 6 and not list(fit_field(x, y).getSuspectRuns())
    with pytest.warns(uqbands.SuspectRunsWarning):
        assert list(fit_field(X, Y + 20 * (np.arange(60) == 7)[:, None]).getSuspectRuns()) == [7]


@pytest.mark.parametrize("labels", [TIMES, TIMES.astype(str)])
def test_a_frames_column_labels_are_its_times(labels):
    result = fit_field(X[:20], pd.DataFrame(X[:20, [0]] * TIMES, columns=labels), None)
    assert result.computeIntegral([[0.5, 0.5]])[0, 1] == pytest.approx(1.0, rel=1e-3)


def test_test_fields_at_other_times_are_refused(result):
    def coverage(fields):
        return uqbands.BandValidation(result, NEW[:30], fields).computeCoverage()

    def as_fields(times):
        return [ot.Field(ot.RegularGrid(0.0, times[1], len(times)), values[:, None]) for values in TRUTH[:30]]

    frame = pd.DataFrame(TRUTH[:30], columns=TIMES)
    for same in (frame, pd.DataFrame(TRUTH[:30]), frame.set_axis(range(1, 41), axis=1), as_fields(TIMES)):
        assert coverage(same) == coverage(TRUTH[:30])
    for other in (frame.iloc[:, ::-1], frame.set_axis(2 * TIMES, axis=1), as_fields(2 * TIMES)):
        with pytest.raises(ValueError, match="another mesh"):
            coverage(other)

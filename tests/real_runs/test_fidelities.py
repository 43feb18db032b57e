"""A fine code and a coarse one."""

import numpy as np
import pandas as pd
import pytest

import uqbands
from tests.helpers import bounds, coverage, coverage_floor, fit
from uqbands.means.gp.process import PLAIN

FOLDS = {"calibration": uqbands.CVPlus(5)}


def coarse(x):
    return np.sin(9 * x[:, 0]) * np.cos(5 * x[:, 1])


def fine(x):
    return 2 * coarse(x) + 0.2 * coarse(x) ** 2 + x[:, 0]


def points(count, seed):
    return np.random.default_rng(seed).uniform(size=(count, 2))


X, CHEAP, NEW = points(20, 0), points(120, 1), points(1000, 2)


def width(result):
    return np.diff(bounds(result, NEW), axis=0).mean()


def test_a_good_coarse_code_narrows_the_band_and_a_useless_one_costs_little(tmp_path):
    alone = fit(X, fine(X), **FOLDS)
    fit(X, fine(X), mean=uqbands.MultiFidelity(CHEAP, coarse(CHEAP)), **FOLDS).save(tmp_path / "band.uqb")
    result = uqbands.load(tmp_path / "band.uqb")
    assert width(result) < 0.1 * width(alone) and coverage(result, NEW, fine(NEW)) > coverage_floor(0.9, 20, 1000)
    assert result.getGuarantee().runs == 20
    noise = uqbands.MultiFidelity(CHEAP, np.random.default_rng(0).normal(size=120))
    assert width(fit(X, fine(X), mean=noise, **FOLDS)) < 1.3 * width(alone)
    for function in (result.getMetaModel(), result.getUpperBound()):
        slopes = [(function(NEW[0] + step)[0] - function(NEW[0] - step)[0]) / 2e-5 for step in 1e-5 * np.eye(2)]
        np.testing.assert_allclose(np.ravel(function.gradient(NEW[0])), slopes, rtol=1e-2)
    assert "known inputs only" in uqbands.BandValidation(result, CHEAP, fine(CHEAP)).getVerdict().explanation


@pytest.mark.parametrize("others", [0, 10, 60])
def test_a_nested_coarse_run_is_held_out_with_its_fine_run(others):
    x = np.vstack([X, CHEAP[:others]])
    bands = []
    for shift in (0, 1):
        mean = uqbands.MultiFidelity(x, coarse(x) + shift * (np.arange(len(x)) == 4), PLAIN)
        bands.append(fit(X, fine(X), mean=mean, method=uqbands.GPScaled(), **FOLDS).predictor.band)
    fold = bands[0].plan.folds[4]
    np.testing.assert_array_equal(*(band.outputs[0].models[fold].intervals(NEW).table() for band in bands))
    assert not np.array_equal(*(band.outputs[0].models[fold - 1].predict(NEW) for band in bands))


@pytest.mark.slow
def test_every_option_at_once_in_workers_and_from_a_file(tmp_path):
    def study(x, seed):
        generator = np.random.default_rng(seed)
        kind = generator.integers(3, size=len(x))
        table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "kind": np.array(["p", "q", "r"])[kind]})
        y = np.column_stack([(fine(x) + kind).clip(0), x[:, 0] * kind + 0.01 * generator.normal(size=len(x))])
        return table, np.where(x[:, [0]] > 0.9, np.nan, y)

    (x, y), (new, truth) = study(points(75, 3), 0), study(NEW, 1)
    options = {
        "by": "kind",
        "limits": {"Y0": (0, None)},
        "standard_errors": np.tile([0, 0.01], (75, 1)),
        "drop_failed": True,
    }
    options |= {"mean": uqbands.MultiFidelity(*study(CHEAP, 2)), "calibration": uqbands.CVPlus(3), "simultaneous": True}
    result = fit(x, y, **options)
    fit(x, y, n_jobs=2, **options).save(tmp_path / "band.uqb")
    np.testing.assert_allclose(bounds(uqbands.load(tmp_path / "band.uqb"), new), bounds(result, new), atol=1e-6)
    check = uqbands.BandValidation(result, new, truth, standard_errors=np.tile([0, 0.01], (1000, 1)), drop_failed=True)
    assert check.computeSimultaneousCoverage() > coverage_floor(
        0.9, result.getGuarantee().runs, len(check.held_out.runs)
    )


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (CHEAP[:, :1], coarse(CHEAP), {}, "the coarse inputs have 1 column"),
        (CHEAP, coarse(CHEAP)[:9], {}, "120 rows but the coarse outputs has 9"),
        (CHEAP[:2], [1, 2], {}, "at least 3 coarse runs"),
        (CHEAP, coarse(CHEAP), {"method": uqbands.KSoS()}, "KSoS learns its own mean"),
    ],
)
def test_bad_coarse_runs_name_their_cause(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        uqbands.BandAlgorithm(X, fine(X), mean=uqbands.MultiFidelity(x, y), **options)


def ladder_of_codes(x):
    """Each adds a little to the one before, and the first lacks the last input."""
    first = np.sin(9 * x[:, 0]) * np.cos(5 * x[:, 1])
    second = 2 * first + np.sin(3 * x[:, 2] + x[:, 0])
    return first, second, 1.5 * second + 0.2 * x[:, 1]


def test_a_ladder_beats_each_of_its_codes_alone_and_its_first_may_lack_an_input(tmp_path):
    generator, names = np.random.default_rng(0), ["a", "b", "c"]
    rough, middle, fine, test = (generator.uniform(size=(count, 3)) for count in (120, 30, 22, 300))
    codes = (
        [pd.DataFrame(rough, columns=names)[["b", "a"]], middle],
        [ladder_of_codes(rough)[0], ladder_of_codes(middle)[1]],
    )
    means = (
        uqbands.MultiFidelity(*codes),
        *map(uqbands.MultiFidelity, *codes, strict=True),
        uqbands.MultiFidelity(rough[:, :2], codes[1][0], inputs=[0, "b"]),
    )
    results = [
        fit(pd.DataFrame(fine, columns=names), ladder_of_codes(fine)[2], mean=mean, calibration=uqbands.Split(0.45))
        for mean in means
    ]
    errors = [np.abs(np.ravel(result.getMetaModel()(test)) - ladder_of_codes(test)[2]).mean() for result in results]
    assert errors[0] < min(errors[1:]) / 2
    assert errors[3] == pytest.approx(errors[1])
    results[0].save(tmp_path / "band.uqb")
    np.testing.assert_array_equal(bounds(uqbands.load(tmp_path / "band.uqb"), test), bounds(results[0], test))
    mean = results[0].getMetaModel()
    slopes = (np.array(mean(test[0] + 1e-4 * np.eye(3))) - np.array(mean(test[0] - 1e-4 * np.eye(3)))) / 2e-4
    np.testing.assert_allclose(mean.gradient(test[0]), slopes, atol=2e-2)


def test_every_level_is_held_out_with_its_fine_run():
    x = np.random.default_rng(0).uniform(size=(40, 3))
    (first, second, y), options = ladder_of_codes(x), {"calibration": uqbands.Split(0.45)}

    def band(first, second):
        mean = uqbands.MultiFidelity([x[:, :2], x[:30]], [first, second[:30]], inputs=[0, 1])
        return fit(x[:22], y[:22], mean=mean, **options)

    held = np.isin(np.arange(40), (clean := band(first, second)).predictor.band.plan.calibrating)
    np.testing.assert_array_equal(
        bounds(band(first + held / 2, second - held / 2), x[30:] / 2), bounds(clean, x[30:] / 2)
    )


def test_a_ladders_seen_runs_do_not_validate_it_and_one_table_cannot_replace_it():
    x = np.random.default_rng(0).uniform(size=(90, 3))
    first, second, y = ladder_of_codes(x)
    mean = uqbands.MultiFidelity([x[:40], x[:35]], [first[:40], second[:35]], PLAIN)
    result = fit(x[:22], y[:22], mean=mean, calibration=uqbands.Split(0.45))
    assert result.predictor.design.is_known(x[22:]).nonzero()[0].tolist() == list(range(18))
    with pytest.raises(ValueError, match="several coarse codes"):
        uqbands.Enrichment.resume(result).setCoarseRuns(x[:50], first[:50])


def test_codes_that_span_decades_are_related_in_logarithms():
    x = np.random.default_rng(0).uniform(size=(400, 2))
    coarse = np.exp(5 * x[:, 1] + 2 * np.sin(7 * x[:, 0] + 3 * x[:, 1]))
    y, mean = coarse**1.3 * np.exp(x[:, 0]), uqbands.MultiFidelity(x[30:100], coarse[30:100])
    result = fit(x[:25], y[:25], mean=mean, calibration=uqbands.Split(0.4))
    assert np.median(np.abs(np.ravel(result.getMetaModel()(x[100:])) / y[100:] - 1)) < 0.01
    assert "coarse code" in result.getChoices()


def test_a_code_with_fewer_unnamed_inputs_is_refused_with_the_remedy():
    x = np.random.default_rng(0).uniform(size=(20, 3))
    with pytest.raises(ValueError, match=r"2 column.*inputs="):
        uqbands.BandAlgorithm(x, x[:, 0], mean=uqbands.MultiFidelity(x[:, :2], x[:, 0]))

"""The command gives curves every option, and fits the band that Python does."""

import io

import numpy as np
import pandas as pd
import pytest

import uqbands

TIMES = np.arange(5) / 2


def curves(count, seed):
    generator = np.random.default_rng(seed)
    x = pd.DataFrame({"load": generator.uniform(size=count), "kind": np.resize(["cast", "forged"], count)})
    errors = generator.uniform(0.01, 0.03, (count, 1)) * (1 + TIMES)
    return x, x[["load"]].to_numpy() * TIMES + errors * generator.normal(size=errors.shape), errors


def wide(x, y, errors):
    names = [f"{name}_{time:g}" for name in ("T", "sd") for time in TIMES]
    return x.join(pd.DataFrame(np.hstack([y, errors]), columns=names))


def long(x, y, errors):
    rows = x.loc[x.index.repeat(len(TIMES))]
    return rows.assign(t=np.tile(TIMES, len(x)), sd=errors.ravel(), T=y.ravel()).iloc[::-1].sort_index(kind="stable")


def predicted(command, *options):
    return pd.read_csv(io.StringIO(command("predict", "b.uqb", "points.csv", *options)[1]))


def upper_bounds(algorithm, points, **options):
    algorithm.run()
    return np.ravel(algorithm.getResult().computeBounds(points, **options)[1])


@pytest.mark.parametrize(
    ("layout", "options"),
    [(wide, ["--field", "T_*", "--standard-errors", "sd_*"]), (long, ["--time", "t", "--standard-errors", "sd"])],
)
@pytest.mark.sweep
def test_standard_errors_categories_and_separate_calibration_runs(layout, options, command):
    (x, y, errors), given, (new, truth, noise) = curves(12, 0), curves(24, 1), curves(40, 2)
    for name, runs in {"runs": (x, y, errors), "given": given, "test": (new, truth, noise)}.items():
        layout(*runs).to_csv(f"{name}.csv", index=False)
    new[:3].assign(sd=0.1).to_csv("points.csv", index=False)
    assert (
        command("fit", "runs.csv", "--save", "b.uqb", "--by", "kind", "--calibration-runs", "given.csv", *options)[0]
        == 0
    )
    split = uqbands.Split(inputs=given[0], outputs=given[1], standard_errors=given[2])
    algorithm = uqbands.FieldBandAlgorithm(x, y, TIMES, standard_errors=errors, by="kind", calibration=split, names="T")
    expected = upper_bounds(algorithm, new[:3], standard_errors=0.1)
    np.testing.assert_allclose(predicted(command, "--standard-errors", "sd").T_upper, expected, rtol=1e-4)
    check = uqbands.BandValidation(algorithm.getResult(), new, truth, standard_errors=noise)
    assert str(check.getVerdict()) in command("validate", "b.uqb", "test.csv", *options)[1]


def test_a_coarse_code_runs_that_only_train_and_crashes(command):
    (x, y, errors), (cheap, rough, _) = curves(30, 0), curves(15, 1)
    y[2, 3], chosen = np.nan, np.arange(30) >= 24
    wide(x, y, errors).iloc[:, :7].assign(chosen=1 * chosen).to_csv("runs.csv", index=False)
    wide(cheap, rough, rough).iloc[:, :7].to_csv("coarse.csv", index=False)
    cheap[:2].to_csv("points.csv", index=False)
    options = "--field T_* --coarse coarse.csv --train-only chosen --drop-failed --calibration split"
    assert command("fit", "runs.csv", "--save", "b.uqb", *options.split())[0] == 0
    choices = {"train_only": chosen, "drop_failed": True, "calibration": uqbands.Split()}
    algorithm = uqbands.FieldBandAlgorithm(x, y, TIMES, mean=uqbands.MultiFidelity(cheap, rough), **choices)
    table = predicted(command)
    np.testing.assert_allclose(table.T_upper, upper_bounds(algorithm, cheap[:2]), rtol=1e-4)
    np.testing.assert_allclose(table.crash_probability, 1 / 30, rtol=0.05)
    assert uqbands.load("b.uqb").predictor.design.adaptive.sum() == 6

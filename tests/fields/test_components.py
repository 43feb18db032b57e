"""Fields whose components have very different units, with the mistakes and the bad runs that users bring."""

import numpy as np
import openturns as ot
import pandas as pd
import pytest

import uqbands
from tests.helpers import cube
from uqbands.cli.runs import Source
from uqbands.means.gp.process import PLAIN

TIMES, NAMES = np.linspace(0, 1, 7), ("T", "gap")
QUICK = {"names": NAMES, "calibration": uqbands.Split(0.4), "mean": PLAIN}


def runs(count, seed=0):
    x = np.random.default_rng(seed).uniform(size=(count, 2))
    return x, simulator(x)


def simulator(x):
    load, rate = np.hsplit(np.asarray(x), 2)
    return np.stack([293 + 3 * load * (1 - np.exp(-4 * (1 + rate) * TIMES)), 1e-9 * np.sin(load + rate * TIMES)], -1)


def fit(x, y, **options):
    algorithm = uqbands.FieldBandAlgorithm(x, y, TIMES, **QUICK | options)
    algorithm.run()
    return algorithm.getResult()


@pytest.mark.parametrize("seed", range(3))
def test_an_offset_curve_is_named_and_leaves_the_band_narrow_elsewhere(seed):
    (x, y), (held, truth), new = runs(50, seed), runs(30, 10), runs(50, 11)[0]
    options = {"calibration": uqbands.Split(inputs=held, outputs=truth)}
    clean = fit(x, y, **options)
    y[20, :, 0] += 1
    with pytest.warns(uqbands.SuspectRunsWarning, match=r"row 20\. Row r of the separate .* 50 \+ r"):
        spoiled = fit(x, y, **options)
    assert list(spoiled.getSuspectRuns()) == [20] and not clean.getSuspectRuns()
    widths = [
        np.median(np.diff(np.array(band.computeAverage(new, component="T"))[:, ::2])) for band in (spoiled, clean)
    ]
    assert widths[0] < 2 * widths[1]


def test_standard_errors_go_by_component_and_one_in_another_unit_is_refused():
    (x, y), each = runs(30), np.array([0.02, 1e-11])
    with pytest.raises(ValueError, match=r"'gap' has a standard error of 0\.02, but its runs scatter"):
        fit(x, y, standard_errors=0.02)
    for given in (each, np.tile(each, (30, 1)), pd.DataFrame({"gap": [1e-11] * 30, "T": 0.02})):
        design = uqbands.FieldBandAlgorithm(x, y, TIMES, standard_errors=given, **QUICK).design
        np.testing.assert_array_equal(design.runs.errors, np.tile(each, (30, len(TIMES))))


def test_a_service_band_is_judged_on_runs_in_service_alone_and_on_whole_fields():
    service = ot.JointDistribution([ot.Beta(3, 1, 0, 1), ot.Uniform(0, 1)])
    result = fit(*runs(100), design_distribution=cube(2), service_distribution=service)
    verdict = uqbands.BandValidation(result, *runs(300, 1)).getVerdict()
    assert verdict.status == "inconclusive" and "do not follow that law" in verdict.explanation
    x = runs(300, 1)[0] ** [1 / 3, 1]
    check = uqbands.BandValidation(result, x, simulator(x))
    assert "do not follow" not in str(check) and f"held {check.computeCoverage():.1%}" in str(check)


def test_a_wide_tables_components_are_matched_by_name(tmp_path):
    x, y = runs(5)
    columns = {f"{name}_{node}": y[:, node, place] for place, name in enumerate(NAMES) for node in range(len(TIMES))}
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "sT": 0.02, "sg": 1e-11} | columns).to_csv(
        tmp_path / "t.csv", index=False
    )
    source = Source(tmp_path / "t.csv", fields=["gap_*", "T_*"], standard_errors=["sg,sT"])
    found = source.matching(("a", "b"), NAMES, [None, None])
    np.testing.assert_allclose(found.y, y)
    np.testing.assert_allclose(found.errors[0, 0], [0.02, 1e-11])


def test_coarse_runs_that_were_taken_to_have_crashed_are_mentioned():
    coarse, fields = runs(30, 1)
    fields[:4] = -9999
    with pytest.warns(UserWarning, match=r"4 coarse run\(s\) with T = -9999"):
        uqbands.FieldBandAlgorithm(*runs(30), TIMES, names=NAMES, mean=uqbands.MultiFidelity(coarse, fields))

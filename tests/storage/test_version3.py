"""Files of format version 3, which every later release must open to the same numbers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqbands

KEPT = Path(__file__).parent / "version3"
EXPECTED = json.loads((KEPT / "expected.json").read_text())
RESPONSES = json.loads((KEPT / "expected-responses.json").read_text())


def opened(path):
    found = uqbands.load(path)
    return found if isinstance(found, uqbands.ReliabilityStudy) else uqbands.Enrichment.resume(found)


@pytest.mark.parametrize("name", EXPECTED["bands"])
def test_a_band_opens_to_the_same_bounds(name):
    points, expected = EXPECTED["bands"][name].values()
    found = uqbands.load(KEPT / f"{name}.uqb").computeBounds(pd.DataFrame(points) if name == "inactive" else points)
    np.testing.assert_allclose([np.array(side) for side in found], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["errors", "errors-calipso"])
def test_a_band_that_read_standard_errors_as_a_feature_opens_to_the_same_bounds(name, tmp_path):
    points, errors, expected = RESPONSES[name].values()
    uqbands.load(KEPT / f"{name}.uqb").save(tmp_path / "again.uqb")
    for path in (KEPT / f"{name}.uqb", tmp_path / "again.uqb"):
        np.testing.assert_allclose(uqbands.load(path).computeBounds(points, None, errors), expected, rtol=1e-6)


def test_a_field_whose_runs_were_numbers_opens_to_its_true_values_and_the_same_bounds(tmp_path):
    expected = RESPONSES["field-crashes"]
    uqbands.load(KEPT / "field-crashes.uqb").save(tmp_path / "again.uqb")
    for result in map(uqbands.load, (KEPT / "field-crashes.uqb", tmp_path / "again.uqb")):
        for band, key in ((result, "bounds"), (result.recalibrate(pointwise=True), "pointwise")):
            found = [np.array(side) for side in band.computeBounds(expected["points"])]
            np.testing.assert_allclose(found, expected[key], rtol=1e-6, atol=1e-7)
        assert list(result.getSuspectRuns()) == expected["suspects"] == [8]
        y = result.predictor.design.table.y
        assert y[10].tolist() == expected["tenth run"] and np.isnan(y).all(axis=1).nonzero()[0].tolist() == [3, 5, 6]


def test_a_crash_region_opens_to_the_same_chances():
    points = EXPECTED["bands"]["outlier-crashes"]["points"]
    found = uqbands.load(KEPT / "outlier-crashes.uqb").computeCrashProbability(points)
    np.testing.assert_allclose(np.ravel(found), EXPECTED["crash"], atol=1e-5)


@pytest.mark.parametrize("name", ["enriched", "searching", "finished"])
def test_a_study_opens_to_the_same_table_of_runs(name):
    found = opened(KEPT / f"{name}.uqb").getRuns().to_csv(index=False, lineterminator="\n")
    assert found == (KEPT / f"{name}.csv").read_text()


@pytest.mark.parametrize(("name", "tolerance"), [("finished", 1e-9), ("searching", 0.1)])  # the last is sampled again
def test_a_reliability_study_opens_to_the_same_answer(name, tolerance):
    result = uqbands.load(KEPT / f"{name}.uqb").getResult()
    assert [result.estimate, *result.bracket] == pytest.approx(EXPECTED["studies"][name], rel=tolerance)


@pytest.mark.parametrize("name", ["enriched", "searching"])
def test_a_study_under_way_takes_the_runs_that_it_awaits(name, tmp_path):
    study = opened(path := shutil.copy(KEPT / f"{name}.uqb", tmp_path))
    x, before = np.array(study.getAwaitedRuns()), study.getRuns().state.value_counts()
    study.addRuns(x, x[:, 1] + np.sin(4 * x[:, 0]) if name == "enriched" else x[:, 0] + 0.1 * x[:, 1] ** 2)
    study.save(path)
    assert opened(path).getRuns().state.value_counts()["done"] == before["done"] + before["awaited"]

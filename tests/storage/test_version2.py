"""Files of format version 2, which every later release must open to the same numbers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import uqbands

KEPT = Path(__file__).parent / "version2"
EXPECTED = json.loads((KEPT / "expected.json").read_text())
RULES = json.loads((KEPT / "expected-rules.json").read_text())


@pytest.mark.parametrize("name", EXPECTED["bands"])
def test_a_band_opens_to_the_same_numbers(name):
    result, expected = uqbands.load(KEPT / f"{name}.uqb"), EXPECTED["bands"][name]
    found = [np.array(side) for side in result.computeBounds(EXPECTED["points"], **expected["options"])]
    np.testing.assert_allclose(found, expected["bounds"], rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(result.getMetaModel()([0.5, 1.0]), expected["mean"], rtol=1e-4, atol=1e-6)


def test_a_study_opens_to_the_same_answer():
    result = uqbands.load(KEPT / "study.uqb").getResult()
    assert [result.estimate, *result.bracket] == pytest.approx(EXPECTED["study"])


@pytest.mark.parametrize("name", RULES["bounds"])
def test_a_band_keeps_its_bounds_where_todays_rules_are_wider(name, tmp_path):
    uqbands.load(KEPT / f"{name}.uqb").save(tmp_path / "again.uqb")
    for path in (KEPT / f"{name}.uqb", tmp_path / "again.uqb"):
        found = [np.array(side) for side in uqbands.load(path).computeBounds(RULES["points"])]
        np.testing.assert_allclose(found, RULES["bounds"][name], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", RULES["studies"])
def test_a_study_under_way_keeps_its_runs_and_its_answer_and_goes_on(name, tmp_path):
    study, expected = uqbands.load(shutil.copy(KEPT / f"{name}.uqb", tmp_path)), RULES["studies"][name]
    result = study.getResult()
    assert result.getRoles() == expected["roles"] and np.array(study.getAwaitedRuns()).tolist() == expected["awaited"]
    assert result.estimate == pytest.approx(expected["answer"][0], rel=0.1)  # it is sampled again
    if name == "checking":
        assert result.bracket == pytest.approx(expected["answer"][1:], rel=1e-9)
    else:  # a search holds no model yet, so its provisional bracket is that of today's process
        assert result.bracket[0] < expected["answer"][0] < result.bracket[1] < 3 * result.bracket[0]
    study.run(lambda x: np.nan if x[1] < -2.2 else x[0] + 0.1 * x[1] ** 2, save=tmp_path / f"{name}.uqb")
    assert uqbands.load(tmp_path / f"{name}.uqb").getResult().checked


def test_a_band_with_added_runs_is_guarded_and_goes_on(tmp_path):
    study = uqbands.Enrichment.resume(uqbands.load(path := shutil.copy(KEPT / "enriched.uqb", tmp_path)))
    with pytest.raises(ValueError, match="4 finished run"):
        uqbands.load(KEPT / "outlier.uqb").save(path)
    assert not study.run(lambda x: np.sin(4 * x[0]) + x[1], 2, save=path).getGuarantee().lost
    assert len(study.getRuns()) == 36

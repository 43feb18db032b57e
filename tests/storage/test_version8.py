"""A file of format version 8, which every later release must open whole."""

from pathlib import Path

import numpy as np
import pytest

import uqbands


def test_a_matching_study_opens_with_its_measurements_and_goes_on():
    study = uqbands.load(Path(__file__).parent / "version8" / "waves.uqb")
    runs, figures = study.getRuns(), study.getResult().getFigures()
    assert runs.role.tolist() == ["first"] * 10 + ["proposed"] * 10 and set(runs.metal) == {"steel", "zinc"}
    np.testing.assert_allclose(runs["heat[2]"], runs.metal.map({"steel": 1, "zinc": 2}) * np.exp(-runs.rate))
    assert [row["value"] for row in figures["measurements"]] == [0.771, 0.522, 0.273, 1.542, 1.044]
    assert figures["tolerance"] == {"heat": 0.002} and figures["inputs"][0]["unit"] == "1/s"
    assert figures["inputs"][0]["interval"] == pytest.approx([1.2884, 1.3114], abs=0.002)
    assert np.abs(np.array(study.proposeRuns())[:, 0] - 1.3).max() < 0.05

"""Files of format version 4, which every later release must open to the same numbers."""

import json
from pathlib import Path

import numpy as np
import pytest

import uqbands

KEPT = Path(__file__).parent / "version4"
EXPECTED = json.loads((KEPT / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_band_opens_to_the_same_bounds(name):
    points, errors, expected = EXPECTED[name].values()
    found = uqbands.load(KEPT / f"{name}.uqb").computeBounds(points, standard_errors=errors)
    np.testing.assert_allclose([np.array(side) for side in found], expected, rtol=1e-4, atol=1e-6)


def test_a_study_opens_among_its_last_runs_and_finishes_with_the_same_ones():
    study = uqbands.load(KEPT / "enrichment.uqb")
    assert "17 runs done and 3 awaited, of a budget of 24" in repr(study)
    assert len(study.getResult().predictor.design.provenance.population) == 62  # its candidates
    found = np.array(study.getResult().computeBounds([[0.3, 0.6], [0.7, 0.4]]))
    np.testing.assert_allclose(found.ravel(), [1.673907, 0.433482, 1.824152, 0.572867], rtol=1e-4)
    assert not study.run(lambda point: np.sin(4 * point[0]) * np.exp(point[1])).getGuarantee().lost
    np.testing.assert_allclose(study.getRuns().a[-2:], [0.684575, 0.591534], rtol=1e-5)

"""Files of format version 2, which every later release must open to the same numbers."""

import json
from pathlib import Path

import numpy as np
import pytest

import uqbands

KEPT = Path(__file__).parent / "version2"
EXPECTED = json.loads((KEPT / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED["bands"])
def test_a_band_opens_to_the_same_numbers(name):
    result, expected = uqbands.load(KEPT / f"{name}.uqb"), EXPECTED["bands"][name]
    found = [np.array(side) for side in result.computeBounds(EXPECTED["points"], **expected["options"])]
    np.testing.assert_allclose(found, expected["bounds"], rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(result.getMetaModel()([0.5, 1.0]), expected["mean"], rtol=1e-4, atol=1e-6)


def test_a_study_opens_to_the_same_answer():
    result = uqbands.load(KEPT / "study.uqb").getResult()
    assert [result.estimate, *result.bracket] == pytest.approx(EXPECTED["study"])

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

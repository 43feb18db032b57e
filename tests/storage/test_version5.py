"""A file of format version 5, which every later release must open to the same numbers."""

from pathlib import Path

import numpy as np

import uqbands
from tests.helpers import bounds


def test_a_studys_band_opens_to_the_same_bounds_and_typical_width():
    result = uqbands.load(Path(__file__).parent / "version5" / "chosen.uqb")
    np.testing.assert_allclose(
        bounds(result, [[0.3, 0.6], [0.7, 0.4]]).ravel(), [1.642487, 0.496553, 1.751223, 0.501309], rtol=1e-4
    )
    assert "typically 0.0658 wide" in str(result)

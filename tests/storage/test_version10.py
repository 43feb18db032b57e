"""Files of format version 10, which every later release must open to the same numbers."""

from pathlib import Path

import numpy as np
import pytest

import uqbands

FOLDER = Path(__file__).parent / "version10"


@pytest.mark.parametrize(
    ("name", "point", "expected", "fact"),
    [
        ("gradients", [0.5, 0.5, 0.5], [2.28130764, 2.28220336], "gradients"),
        ("ladder", [0.5, 0.5, 0.5], [0.90582728, 0.95375961], "coarse code"),
        ("scales", [0.3, 2], [-3.94770381, -3.94769318], "category scales"),
    ],
)
def test_a_band_opens_to_the_same_bounds(name, point, expected, fact):
    result = uqbands.load(FOLDER / f"{name}.uqb")
    np.testing.assert_allclose(np.ravel(result.computeBounds([point])), expected, rtol=1e-5)
    assert fact in result.getChoices()


def test_it_keeps_its_gradients_and_its_doubts():
    result = uqbands.load(FOLDER / "gradients.uqb")
    assert (result.predictor.design.table.gradients.shape, list(result.getSuspectGradients())) == ((26, 3), ["X2"])

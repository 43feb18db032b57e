"""A file of format version 6, which every later release must open to the same numbers."""

from pathlib import Path

import numpy as np

import uqbands
from tests.helpers import bounds, fit, noisy


def test_a_band_with_warped_inputs_opens_to_the_same_bounds():
    result = uqbands.load(Path(__file__).parent / "version6" / "warped.uqb")
    expected = [2.323193, 0.953107, 0.408553, 0.190175, 4.257056, 1.822894, 3.020958, 2.212591]
    np.testing.assert_allclose(bounds(result, [[2.0, 5.0], [9.0, 1.5]]).ravel(), expected, rtol=1e-4)


def test_a_fits_processes_share_one_copy_of_its_runs(tmp_path):
    result = fit(*noisy(40, inputs=5), calibration=uqbands.CVPlus(2))
    result.save(tmp_path / "band.uqb")
    with np.load(tmp_path / "band.uqb") as members:
        shapes = [members[name].shape for name in members if name != "band.json"]
    assert (
        shapes.count((5, 20)) == 2 < sum(len(fold.mean.members) for fold in result.predictor.band.outputs[0].models[:2])
    )

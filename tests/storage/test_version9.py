"""Files of format version 9, which every later release must open to the same numbers."""

from pathlib import Path

import meshio
import numpy as np
import pytest

import uqbands

FOLDER = Path(__file__).parent / "version9"


def test_a_transient_opens_with_its_end_its_transforms_and_its_errors_between_nodes():
    result = uqbands.load(FOLDER / "transient.uqb")
    expected = [14.5477663, 1.4987199, 14.8426042, 1.5011215]
    np.testing.assert_allclose(np.ravel(result.computeBounds([[0.5, 0.5]], times=[0.7])), expected, rtol=1e-6)
    assert result.getChoices()["mean"].endswith("in logarithms, registered in time")


def test_masked_cell_data_opens_with_the_solvers_mesh(tmp_path):
    result = uqbands.load(FOLDER / "cells.uqb")
    assert list(result.computeIntegral([0.5, 0.5])[0]) == pytest.approx([32.0989009, 32.1352847, 32.1625877], rel=1e-6)
    result.writeFields(tmp_path / "bounds.vtu", [0.5, 0.5])
    assert np.isnan(meshio.read(tmp_path / "bounds.vtu").cell_data["p_upper"][0]).nonzero()[0].tolist() == [3]

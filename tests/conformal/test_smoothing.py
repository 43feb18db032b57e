import pickle

import numpy as np
import pytest

import uqbands
from tests.helpers import QUICK, bounds, fit, noisy

LINE = np.linspace([0.1, 0.2], [0.9, 0.7], 2001)


@pytest.mark.parametrize("side", [0, 1])
def test_a_smooth_bound_follows_the_exact_one_without_its_kinks(side):
    result = fit(*noisy(30), **QUICK)
    function = (result.getLowerBound, result.getUpperBound)[side](smooth=True)
    exact, smooth = bounds(result, LINE), np.ravel(function(LINE))
    assert (np.abs(smooth - exact[side]) < 0.05 * (exact[1] - exact[0])).all()
    assert np.abs(np.diff(smooth, 2)).max() < 0.2 * np.abs(np.diff(exact[side], 2)).max()
    along = np.ravel(function.gradient(LINE[1000])) @ (LINE[1001] - LINE[999])
    assert along == pytest.approx(smooth[1001] - smooth[999], rel=1e-3)
    assert pickle.loads(pickle.dumps(function))(LINE[5])[0] == pytest.approx(smooth[5])


def test_a_split_has_nothing_to_smooth():
    result = fit(*noisy(60), calibration=uqbands.Split(), **QUICK)
    np.testing.assert_allclose(np.ravel(result.getUpperBound(smooth=True)(LINE)), bounds(result, LINE)[1])

"""The logistic regression that calibrates the crash classifier."""

import numpy as np
import pytest
from scipy.special import expit

from uqbands.means.crashes import _logistic_fit


@pytest.mark.parametrize("scale", [0.1, 3, 100])
@pytest.mark.parametrize("noise", [0, 1], ids=["separated", "overlapping"])
def test_the_fit_is_the_posterior_mode_under_its_priors(scale, noise):
    for seed in range(10):
        z, errors = np.random.default_rng(seed).normal(size=(2, 100))
        margins, crashed = scale * z, z + noise * errors > 1
        slope, offset, _ = _logistic_fit(margins, crashed)
        residuals = crashed - expit(offset + slope * margins)
        assert [residuals @ margins, residuals.sum()] == pytest.approx([slope / 3**2, offset / 10**2], abs=1e-4)


def test_labels_of_one_kind_show_no_region():
    assert _logistic_fit(np.arange(5.0), np.ones(5, bool)) == (0, 0, 0)

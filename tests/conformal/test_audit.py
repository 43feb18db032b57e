"""A small seeded version of the coverage audit in benchmarks/."""

import numpy as np
import pytest

import uqbands
from tests.helpers import coverage, every_method, fit, method_name, noisy, quick_mean, smooth


def check(coverages, level):
    error = np.std(coverages, ddof=1) / np.sqrt(len(coverages))
    assert level - 2.5 * error <= np.mean(coverages) < (1 + level) / 2 + 2.5 * error


@pytest.mark.parametrize("calibration", [uqbands.Split(), uqbands.CVPlus(3)], ids=["split", "CV+"])
@pytest.mark.parametrize("method", every_method(), ids=method_name)
@pytest.mark.sweep
def test_every_method_covers(method, calibration):
    choices = {"method": method, "mean": quick_mean(method), "calibration": calibration, "level": 0.8}
    check([coverage(fit(*noisy(40, seed), seed=seed, **choices), *noisy(300, 99 + seed)) for seed in range(15)], 0.8)


def test_the_default_covers_a_deterministic_simulator():
    check([coverage(fit(*smooth(15, seed), level=0.8), *smooth(300, 99 + seed)) for seed in range(10)], 0.8)

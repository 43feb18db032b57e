"""What is said of a version-1 band's design is fixed, whatever the detection of designs becomes."""

import numpy as np
import pytest

import uqbands
from benchmarks import designs
from tests.storage.test_band_file import EXPECTED, KEPT, USERS_OBJECTS
from uqbands.storage.version1.band import _flaw

NOT_RANDOM = {"grid": "grid", "full-grid": "grid", "time-steps": "ungrouped"}


@pytest.mark.parametrize("name", EXPECTED)
def test_each_kept_file_keeps_its_statement(name):
    guarantee = uqbands.load(KEPT / f"{name}.uqb", **USERS_OBJECTS.get(name, {})).getGuarantee()
    assert guarantee.design == NOT_RANDOM.get(name, "random")
    assert guarantee.lost == (name in NOT_RANDOM or name == "adaptive-split")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("inputs", [2, 4])
def test_the_fixed_check_tells_random_runs_from_the_others(inputs, seed):
    generator = np.random.default_rng(seed)
    assert _flaw(generator.uniform(size=(40, inputs))) is _flaw(generator.normal(size=(400, inputs))) is None
    for x in (
        designs.sweep(inputs, 7),
        designs.time_steps(generator, 12, 8, inputs, "random"),
        designs.rounded_copies(generator, 15, inputs),
        designs.stencils(generator, 12, inputs, 1e-7),
        designs.history(generator, "Nelder-Mead", inputs, 25 * inputs**2),
        designs.history(generator, "BFGS", inputs, 25 * inputs**2),
    ):
        assert _flaw(np.unique(x, axis=0)) == "ungrouped"

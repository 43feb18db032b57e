"""A file of format version 7, which every later release must open to the same numbers."""

from pathlib import Path

import pytest

import uqbands


def test_a_study_of_a_system_opens_with_its_laws_and_its_simulator():
    study = uqbands.load(Path(__file__).parent / "version7" / "system.uqb")
    result = study.getResult()
    assert (result.estimate, *result.bracket) == pytest.approx((0.0041565, 0.0024796, 0.0046903), rel=1e-4)
    assert set(study.getRuns().metal) == {"steel", "zinc", "brass"} and set(study.getRuns().g) == {9.81}
    figures = result.getFigures()
    assert figures["event"] == "a > 70 and b > 1.5" and "; version 2.1; " in figures["simulators"][0]
    assert figures["laws"]["inputs"][0] == {"name": "load", "unit": "kN", "law": "normal, mean 1, sd 0.2"}

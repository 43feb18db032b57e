import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openturns as ot
import pytest
from sklearn.linear_model import LinearRegression

import uqbands
from tests.helpers import QUICK, bounds, coverage_floor, every_method, fit, method_name, named, noisy, zero_model
from uqbands.storage.version1.band import permutation

KEPT = Path(__file__).parent / "version1"
EXPECTED = json.loads((KEPT / "expected.json").read_text())
USERS_OBJECTS = {
    "user-mean": {"mean": zero_model(2)},
    "ties-split": {"mean": zero_model(2, 2)},
    "learner": {"mean": LinearRegression()},
    "weighted": {
        "design_distribution": ot.JointDistribution([ot.Uniform(0.0, 1.0)] * 2),
        "service_distribution": ot.JointDistribution([ot.Beta(2.0, 1.5, 0.0, 1.0), ot.Uniform(0.0, 1.0)]),
    },
}


@pytest.mark.parametrize("calibration", [uqbands.Split(), uqbands.CVPlus(2)], ids=["split", "CV+"])
@pytest.mark.parametrize("method", every_method(), ids=method_name)
def test_every_band_comes_back_whole(method, calibration, tmp_path):
    (x, y), new = noisy(60), noisy(20, seed=1)[0]
    result = fit(named(x, "é", "b"), named(np.column_stack([y, -y]), "u", "v"), method=method, calibration=calibration)
    result.save(tmp_path / "band.uqb")
    loaded = uqbands.load(tmp_path / "band.uqb")
    for level in (None, 0.7):
        np.testing.assert_allclose(bounds(loaded, new, level), bounds(result, new, level), rtol=1e-12)
    assert (str(loaded), loaded.getGuarantee()) == (str(result), result.getGuarantee())


@pytest.mark.parametrize("name", EXPECTED)
def test_files_of_version_1_open_to_the_same_numbers_and_are_saved_again(name, tmp_path):
    expected, points, given = EXPECTED[name], EXPECTED[name]["points"], USERS_OBJECTS.get(name, {})
    (opened := uqbands.load(KEPT / f"{name}.uqb", **given)).save(tmp_path / "band.uqb")
    for result in (opened, uqbands.load(tmp_path / "band.uqb", **given)):
        found = {
            "bounds": bounds(result, points),
            "mean": result.getMetaModel()(points),
            "quantiles": result.computeQuantiles(points, [0.2, 0.7]),
        }
        for what in found.keys() & expected.keys():
            np.testing.assert_allclose(found[what], expected[what], rtol=1e-7, atol=1e-7, err_msg=what)
        assert list(result.getMetaModel().getDescription())[:3] == ["load", "span", "sag"]
        assert str(result) == str(opened)


@pytest.mark.parametrize("name", EXPECTED)
def test_files_of_version_1_are_whole(name):
    result, points = uqbands.load(KEPT / f"{name}.uqb", **USERS_OBJECTS.get(name, {})), EXPECTED[name]["points"]
    lower = result.recalibrate(level=0.5, side="both")
    assert "50%" in str(lower.getGuarantee())
    np.testing.assert_array_equal(bounds(lower, points), bounds(result.recalibrate(side="both"), points, 0.5))
    middles = bounds(lower, points).mean(axis=0)
    assert np.min(uqbands.BandValidation(lower, points, middles).computeCoverage()) == 1
    assert "mean" in result.getChoices()


@pytest.mark.parametrize(("name", "design"), [("full-grid", "grid"), ("time-steps", "ungrouped"), ("given", "random")])
def test_an_old_band_is_described_for_what_its_design_was(name, design):
    assert uqbands.load(KEPT / f"{name}.uqb").getGuarantee().design == design
    assert uqbands.load(KEPT / f"{name}.uqb").getGuarantee().lost == (design != "random")


def test_an_old_bands_failed_runs_still_count():
    result, law = uqbands.load(KEPT / "failed-and-repeated.uqb"), ot.JointDistribution([ot.Uniform(0.0, 1.0)] * 2)
    assert "4 failed run(s)" in str(result.getGuarantee())
    assert result.computeFailureProbability(1e6, law, size=2000).runs_only_bound > 4 / 44
    assert uqbands.BandValidation(result).computeCoverage()[0] > coverage_floor(0.9, 32, 8, designs=5)


def test_the_frozen_shuffle_is_the_one_that_version_1_used():
    """The expected orders are those of NumPy 2.4's `default_rng(seed).permutation`."""
    assert permutation(10, 0).tolist() == [4, 6, 2, 7, 3, 5, 9, 0, 8, 1]
    assert permutation(70_000, 3)[:4].tolist() == [62765, 41943, 28262, 54908]


def test_a_file_is_an_npz_with_each_array_once_and_the_same_bytes_each_time(tmp_path):
    x, y = noisy(100)
    for name in ("first", "second"):
        fit(x, np.column_stack([y, y]), calibration=uqbands.CVPlus(2), **QUICK).save(tmp_path / name)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    with np.load(tmp_path / "first") as members:
        assert json.loads(members["band.json"])["version"] == 10
        arrays = [members[name] for name in members if name != "band.json"]
    assert any(np.array_equal(array, x) for array in arrays)
    assert len({(array.shape, array.tobytes()) for array in arrays}) == len(arrays)


def test_options_and_names_come_back_as_they_were(tmp_path):
    x, y = noisy(30)
    method = uqbands.KSoS(band_scale=np.array([2.0, np.inf]), b=[np.int64(3), 30.0])
    result = fit(named(x, "@record", "@float"), y, method=method, calibration=uqbands.Split(), seed=np.int32(4))
    result.save(tmp_path / "band.uqb")
    loaded = uqbands.load(tmp_path / "band.uqb")
    assert loaded.getChoices() == result.getChoices()
    assert loaded.getChoices()["band lengthscales"][1] == np.inf
    assert loaded.getMetaModel().getDescription() == result.getMetaModel().getDescription()
    np.testing.assert_equal(vars(loaded.getSearch()), vars(result.getSearch()))


def test_a_new_process_needs_neither_the_script_nor_torch():
    program = f"""
import sys
sys.modules["torch"] = None
import uqbands
result = uqbands.load({str(KEPT / "calipso.uqb")!r})
print(result.getUpperBound()({EXPECTED["calipso"]["points"][0]})[0])
try:
    uqbands.BandAlgorithm(range(99), range(99), method=uqbands.CaliPSo())
except ImportError as error:
    print(error)
"""
    value, message = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert float(value) == pytest.approx(EXPECTED["calipso"]["bounds"][1][0])
    assert "pip install" in message


@pytest.mark.parametrize("fault", [OSError("disk full"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_file_whole(fault, tmp_path, monkeypatch):
    def fail(_):
        raise fault

    (path := tmp_path / "band.uqb").write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        fit(*noisy(12), **QUICK).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]

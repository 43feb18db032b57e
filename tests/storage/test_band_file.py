import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openturns as ot
import pytest
from sklearn.linear_model import LinearRegression

import uqbands
from tests.helpers import QUICK, bounds, every_method, fit, method_name, named, noisy, zero_model
from uqbands.storable import CLASSES

KEPT = Path(__file__).parent / "version1"
EXPECTED = json.loads((KEPT / "expected.json").read_text())
USERS_OBJECTS = {
    "user-mean": {"mean": zero_model(2)},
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
def test_files_of_version_1_open_to_the_same_numbers(name):
    result, expected = uqbands.load(KEPT / f"{name}.uqb", **USERS_OBJECTS.get(name, {})), EXPECTED[name]
    points = expected["points"]
    found = {
        "bounds": bounds(result, points),
        "mean": result.getMetaModel()(points),
        "quantiles": result.computeQuantiles(points, [0.2, 0.7]),
    }
    for what in found.keys() & expected.keys():
        np.testing.assert_allclose(found[what], expected[what], rtol=1e-7, err_msg=what)
    assert list(result.getMetaModel().getDescription())[:3] == ["load", "span", "sag"]


def test_the_kept_files_hold_every_storable_class():
    trees = "".join(zipfile.ZipFile(path).read("band.json").decode() for path in KEPT.glob("*.uqb"))
    assert [tag for tag in CLASSES if f'"class": "{tag}"' not in trees] == []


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


def rewritten(path, old, new):
    with zipfile.ZipFile(KEPT / "default.uqb") as source, zipfile.ZipFile(path, "w") as target:
        target.writestr("band.json", source.read("band.json").decode().replace(old, new))
        target.writestr("arrays.bin", source.read("arrays.bin"))
    return path


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_damaged_and_foreign_files_get_a_clear_error_and_run_nothing(tmp_path):
    whole, path = (KEPT / "default.uqb").read_bytes(), tmp_path / "band.uqb"
    flipped = whole[:-900] + bytes([whole[-900] ^ 1]) + whole[-899:]
    for content in (b"", whole[: len(whole) // 2], flipped, b"x,y\n1,2\n", pickle.dumps(Trap(tmp_path / "ran"))):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a band file"):
            uqbands.load(path)
    for old, new in [('"class": "plan"', '"class": "os.system"'), ('"<f8"', '"|O"'), ('"uqbands"', '"other"')]:
        with pytest.raises(ValueError, match="not a band file"):
            uqbands.load(rewritten(path, old, new))
    assert not (tmp_path / "ran").exists()


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    with pytest.raises(ValueError, match=r"version 2.*upgrade"):
        uqbands.load(rewritten(tmp_path / "band.uqb", '"version": 1', '"version": 2'))


@pytest.mark.parametrize("fault", [OSError("disk full"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_file_whole(fault, tmp_path, monkeypatch):
    def fail(_):
        raise fault

    (path := tmp_path / "band.uqb").write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        fit(*noisy(12), **QUICK).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]

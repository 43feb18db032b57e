"""The schema describes the classes that it names, and is all the registration that a method needs."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from inspect import signature
from pathlib import Path

import pytest

import uqbands
from tests.helpers import fit, noisy
from uqbands.means.gp.process import PLAIN
from uqbands.storage.schema import kinds, methods


@pytest.mark.parametrize("name", kinds())
def test_a_record_holds_every_field_of_its_class_and_explains_it(name):
    kind, roles = kinds()[name], {other.role for other in kinds().values()}
    if kind.class_name is not None:
        attributes = [*(field.attribute for field in kind.fields.values()), *kind.omits]
        assert sorted(attributes) == sorted(signature(kind.loaded_class()).parameters)
    for field in kind.fields.values():
        words = set(re.split(r" \| | of ", re.sub(r"\[.*?\]| < \w+( \+ \w+)*", "", field.type)))
        assert words <= {
            "float",
            "int",
            "bool",
            "text",
            "option",
            "facts",
            "list",
            "none",
            *kinds(),
            *roles,
        }
        assert field.meaning.endswith(".")


def test_every_method_is_a_public_name():
    assert next(iter(methods())) == "ResidualKSoS"
    assert [getattr(uqbands, name).__name__ for name in methods()] == list(methods())
    assert set(methods()) < set(uqbands.__all__) == set(dir(uqbands))
    with pytest.raises(AttributeError, match="Nothing"):
        _ = uqbands.Nothing


def test_a_class_that_the_schema_lacks_is_refused_by_name(tmp_path):
    @dataclass(frozen=True)
    class GPScaled(uqbands.GPScaled):
        pass

    with pytest.raises(ValueError, match="cannot hold a GPScaled"):
        fit(*noisy(12), mean=PLAIN, method=GPScaled()).save(tmp_path / "band.uqb")
    assert not list(tmp_path.iterdir())


TOY = """
from dataclasses import dataclass
import numpy as np
from uqbands.protocols import Intervals, Method

@dataclass(frozen=True)
class Level:
    value: float

    def predict(self, x):
        return np.full(len(x), self.value)

    def intervals(self, x, errors=None):
        return Intervals(self.predict(x), self.predict(x), np.ones(len(x)), np.ones(len(x)))

    def describe(self):
        return {"mean": "a quantile"}

@dataclass(frozen=True)
class Toy(Method):
    share: float = 0.5
    uses_mean = False

    def fit(self, runs, mean, level, seed):
        return Level(np.quantile(runs.y, self.share))
"""
REGISTRATION = """
[Toy]
class = "uqbands.baselines.toy:Toy"
role = "method"
meaning = "A band around one quantile."
fields.share = ["float", "The quantile's level."]

[toy]
class = "uqbands.baselines.toy:Level"
role = "model"
meaning = "The intervals value ± t."
fields.value = ["float", "The quantile."]
"""


@pytest.mark.slow
def test_a_new_method_takes_one_file_and_one_registration_and_may_then_be_renamed(tmp_path):
    package = Path(shutil.copytree(Path(uqbands.__file__).parent, tmp_path / "uqbands"))
    schema = package / "storage" / "schema" / "methods.toml"
    others = schema.read_text(encoding="utf-8")

    def python(*arguments):
        paths = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])])}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=paths, text=True)

    (package / "baselines" / "toy.py").write_text(TOY)
    schema.write_text(others + REGISTRATION, encoding="utf-8")
    fitting = """
import uqbands
from tests.helpers import every_method, fit
assert uqbands.Toy() in every_method()
fit(range(21), range(21), method=uqbands.Toy(0.25)).save("toy.uqb")
"""
    python("-c", fitting)
    (tmp_path / "runs.csv").write_text("x,y\n" + "".join(f"{run},{run % 7}\n" for run in range(21)))
    assert "a quantile" in python("-m", "uqbands", "fit", "runs.csv", "--method", "toy", "--save", "other.uqb")

    (package / "baselines" / "toy.py").unlink()
    (package / "moved.py").write_text(TOY.replace("Level", "Flat").replace("value", "height"))
    renamed = REGISTRATION.replace("baselines.toy", "moved").replace(":Level", ":Flat")
    schema.write_text(others + renamed.replace('"The quantile."', '"The quantile.", "height"'), encoding="utf-8")
    assert python("-c", "import uqbands; print(uqbands.load('toy.uqb').getMetaModel()([3])[0])") == "5.0\n"

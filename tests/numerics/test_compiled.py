import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openturns as ot
import pytest

import uqbands
from uqbands.numerics import warps
from uqbands.numerics.compiled import compiled
from uqbands.numerics.kernels import decay, matern52
from uqbands.numerics.linear import inverse_root

exponential = compiled(lambda x: decay(x))


def test_the_exponential_is_right_to_rounding():
    x = np.r_[0, np.random.default_rng(0).exponential(10, 2000)]
    np.testing.assert_allclose([exponential(value) for value in x], np.exp(-x), rtol=3e-14, atol=0)
    assert 0 < exponential(1e300) < 1e-60


def test_matern_is_that_of_openturns():
    a = np.random.default_rng(0).normal(size=(20, 3))
    np.testing.assert_allclose(matern52(a, a), np.array(ot.MaternModel([1.0] * 3, 2.5).discretize(a)), atol=1e-11)


@pytest.mark.parametrize("size", [1, 60, 101, 333])
def test_the_inverse_root_whitens(size):
    a = np.random.default_rng(size).normal(size=(size, 4))
    matrix = matern52(a, a) + 0.1 * np.eye(size)
    np.testing.assert_allclose(inverse_root(matrix.copy()), np.linalg.inv(np.linalg.cholesky(matrix)), atol=1e-10)


@pytest.mark.parametrize("seed", range(10))
def test_warps_increase_on_the_whole_line_with_the_slopes_that_they_state(seed, monkeypatch):
    monkeypatch.setattr(warps, "clamped", warps.clamped.py_func)
    curvature, power = np.random.default_rng(seed).uniform([-0.99, -1], [0.99, 2])
    ends = np.array([0.01, 3.0]) - 1
    low, high = np.expm1(power * np.log1p(ends)) / power
    warp = SimpleNamespace(curvature=curvature, power=power, low=low, high=high, centre=2.0, scale=3.0, asinh_scale=0.0)
    axis, level = (
        SimpleNamespace(curvature=curvature, tangent_below=-0.9, tangent_above=2.0),
        SimpleNamespace(floor=-1, ceiling=2, room=1),
    )
    for function, settings in ((warps.unwarped, warp), (warps.warped_input, axis), (warps.saturated, level)):
        z = np.sinh(np.linspace(-5, 5, 101))
        before, here, after = (np.array([function.py_func(v, settings) for v in z + step]) for step in (-1e-6, 0, 1e-6))
        assert (np.diff(here[:, 0]) > 0).all()
        np.testing.assert_allclose(here[:, 1], (after - before)[:, 0] / 2e-6, rtol=1e-3)


@pytest.mark.parametrize("writable", ["home", "runtime", None])
def test_nothing_is_written_beside_the_source(writable, tmp_path):
    """Row 86. A file where a folder should be stops any user from writing there."""
    package = shutil.copytree(
        Path(uqbands.__file__).parent, tmp_path / "uqbands", ignore=shutil.ignore_patterns("__py*")
    )
    installed = set(package.rglob("*"))
    home, runtime = tmp_path / "home", tmp_path / "runtime"
    home.mkdir() if writable == "home" else home.touch()
    runtime.mkdir(0o700)
    if writable is None:
        (runtime / "uqbands").touch()
    program = (
        "import numpy as np; from uqbands.numerics.kernels import matern52; print(matern52(*np.ones((2, 1, 1)))[0, 0])"
    )
    settings = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    settings |= {"HOME": str(home), "XDG_CACHE_HOME": str(home), "XDG_RUNTIME_DIR": str(runtime)}
    settings["PYTHONPATH"] = str(tmp_path)
    assert float(subprocess.check_output([sys.executable, "-Bc", program], cwd=tmp_path, env=settings)) == 1
    assert {file.relative_to(tmp_path).parts[0] for file in tmp_path.rglob("*.nbc")} == {writable} - {None}
    assert set(package.rglob("*")) == installed


@pytest.mark.skipif(os.name != "posix", reason="it needs a pseudo-terminal")
def test_a_terminal_is_told_of_the_compiling_and_only_then(tmp_path):
    program = "import numpy as np; from uqbands.numerics.kernels import matern52; matern52(*np.ones((2, 1, 1)))"
    reader, terminal = os.openpty()
    os.set_blocking(reader, False)  # silence must fail, and not hang
    for _ in range(2):
        settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        subprocess.run([sys.executable, "-c", program], env=settings, stderr=terminal, check=True)
    assert os.read(reader, 1000).count(b"is compiling") == 1

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numba
import numpy as np
import openturns as ot
import pytest

import uqbands
from uqbands.means.gp.covariance import AXIS
from uqbands.means.gp.posterior import Warp, warp_records
from uqbands.numerics import elementary, warps
from uqbands.numerics.compiled import CALLED_FROM_OTHER_FILES, compiled
from uqbands.numerics.kernels import matern52
from uqbands.numerics.lanes import WIDTH, load, store
from uqbands.numerics.linear import inverse_root


@compiled
def elementary_functions(x, table):
    for j in range(0, len(x), WIDTH):
        lanes = load(x, j)
        store(table, (0, j), elementary.decay(abs(lanes), 0.5))
        store(table, (1, j), elementary.expm1(lanes))
        store(table, (2, j), elementary.log1p(lanes))
        store(table, (3, j), elementary.asinh(lanes))


@compiled
def warp_functions(z, warp, axis, table):
    for j in range(0, len(z), WIDTH):
        y, slope, _ = warps.unwarped(load(z, j), warp[0])
        for place, pair in enumerate(((y, slope), warps.saturated(load(z, j), warp[0]))):
            store(table, (place, 0, j), pair[0])
            store(table, (place, 1, j), pair[1])
        y, slope = warps.warped_input(load(z, j), axis[0])
        store(table, (2, 0, j), y)
        store(table, (2, 1, j), slope)


def test_elementary_functions_are_right_to_rounding_at_every_magnitude():
    generator = np.random.default_rng(0)
    x = np.r_[
        0, 10 ** generator.uniform(-300, 300, 999), generator.uniform(-1, 3, 1000), generator.uniform(-99, 99, 1000)
    ]
    x = np.r_[x, -x]
    elementary_functions(x, table := np.empty((4, len(x))))
    functions = lambda x: np.exp(-abs(x) / 2), np.expm1, np.log1p, np.arcsinh
    for found, function, kept in zip(table, functions, (abs(x) < 99, abs(x) < 99, x > -1, ...), strict=True):
        np.testing.assert_allclose(found[kept], function(x[kept]), rtol=3e-14, atol=0)
    assert 0 < table[0, x > 1e3].max() < 1e-60 and np.isfinite(table[1]).all()


def test_matern_is_that_of_openturns():
    a = np.random.default_rng(0).normal(size=(20, 3))
    np.testing.assert_allclose(matern52(a, a), np.array(ot.MaternModel([1.0] * 3, 2.5).discretize(a)), atol=1e-11)


@pytest.mark.parametrize("size", [1, 20, 21, 60, 101, 333])
def test_the_inverse_root_whitens(size):
    a = np.random.default_rng(size).normal(size=(size, 4))
    matrix = matern52(a, a) + 0.1 * np.eye(size)
    np.testing.assert_allclose(inverse_root(matrix.copy()), np.linalg.inv(np.linalg.cholesky(matrix)), atol=1e-10)


@pytest.mark.parametrize("seed", range(10))
def test_warps_increase_on_the_whole_line_with_the_slopes_that_they_state(seed):
    curvature, power = np.random.default_rng(seed).uniform([-0.99, -1], [0.99, 2])
    warp = replace(Warp.of(seed % 2, 0.2, 1e-3 if seed % 2 else 3.0, curvature, power), floor=-1, ceiling=2, room=1)
    axis, z, steps = np.zeros(1, AXIS), np.sinh(np.linspace(-5, 5, 104)), (-1e-6, 0, 1e-6)
    axis["curvature"], axis["tangent_below"], axis["tangent_above"] = curvature, -0.9, 2.0
    before, here, after = tables = np.empty((3, 3, 2, len(z)))
    for step, table in zip(steps, tables, strict=True):
        warp_functions(z + step, warp_records([warp]), axis, table)
    free = np.abs(here[0, 0]) < 1e9  # far beyond the runs an exponential stops
    assert (np.diff(here[:, 0, free]) > 0).all()
    np.testing.assert_allclose(here[:, 1, free], (after - before)[:, 0, free] / 2e-6, rtol=1e-3)


@pytest.mark.parametrize("writable", ["home", "runtime", None])
@pytest.mark.sweep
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
@pytest.mark.slow
def test_a_terminal_is_told_of_the_compiling_and_only_then(tmp_path):
    program = "import numpy as np; from uqbands.numerics.kernels import matern52; matern52(*np.ones((2, 1, 1)))"
    reader, terminal = os.openpty()
    os.set_blocking(reader, False)  # silence must fail, and not hang
    for _ in range(2):
        settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        subprocess.run([sys.executable, "-c", program], env=settings, stderr=terminal, check=True)
    assert os.read(reader, 1000).count(b"is compiling") == 1


def test_compiling_leaves_numba_as_it_was():
    before = numba.config.OPT, numba.config.LOOP_VECTORIZE, numba.config.CACHE_DIR
    assert compiled(lambda x: x + 1)(1.0) == 2
    assert before == (numba.config.OPT, numba.config.LOOP_VECTORIZE, numba.config.CACHE_DIR)


def test_a_change_to_any_callee_empties_the_cache():
    """Numba watches a function's own file alone."""
    root, called = Path(uqbands.__file__).parent, set()
    for file in root.rglob("*.py"):
        if "numerics.compiled import" in (text := file.read_text("utf-8")) or "from .compiled import" in text:
            module = import_module(".".join(("uqbands", *file.relative_to(root).with_suffix("").parts)))
            functions = [value.py_func for value in vars(module).values() if numba.extending.is_jitted(value)]
            named = {name for own in functions if own.__module__ == module.__name__ for name in own.__code__.co_names}
            called |= {own.__module__ for own in functions if own.__name__ in named} - {module.__name__}
    assert len(called) > 5
    assert {name.removeprefix("uqbands.").replace(".", "/") + ".py" for name in called} <= set(CALLED_FROM_OTHER_FILES)

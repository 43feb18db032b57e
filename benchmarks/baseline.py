"""What the speed benchmarks share: real simulators' runs, and the earlier commit that they are timed against."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import uqbands

from .harness import HERE, fingerprint, fit
from .problems import read_frame, untuned

BASELINE = "4c5a0d3"
CURRENT = HERE.parent.resolve()
SOURCE = fingerprint("uqbands/**/*.py", *(f"benchmarks/{name}.py" for name in ("baseline", "features", "speed")))
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

# The number of inputs, and the output.
SIMULATORS = {
    "rod_ejection": (4, "max_power"),
    "mitr": (6, "B-1"),
    "bwr": (9, "K-eff"),
    "humanity": (13, "day3"),
    "genie_climate": (33, "SAT"),
}


def simulator_runs(data, name, runs, points=0):
    """Return some runs, and new points that take each input from another row of the table."""
    (inputs, output), table = SIMULATORS[name], read_frame(data / "simulators", name)
    x, y = table.iloc[:, :inputs].to_numpy(float), table[output].to_numpy(float)
    chosen = (generator := np.random.default_rng(runs)).permutation(len(table))
    new = np.take_along_axis(x, generator.integers(len(x), size=(points, inputs)), axis=0)
    return x[chosen[:runs]], y[chosen[:runs]], new


def warm_up():
    """Load the libraries and the compiled loops, whose cost is measured apart."""
    x, y = untuned(30, 3)
    upper = fit(x, y, calibration=uqbands.CVPlus(2)).getUpperBound()
    upper(x), upper(x[0]), upper.gradient(x[0])


def extract(commit, folder):
    """Put a commit's package in a folder, and return that folder."""
    if not (folder / "uqbands").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["git", "archive", "--output", folder / "old.tar", commit, "uqbands"], cwd=CURRENT, check=True)
        subprocess.run(["tar", "xf", "old.tar"], cwd=folder, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder


@contextmanager
def released():
    """Yield a folder that holds the baseline's package."""
    with tempfile.TemporaryDirectory() as folder:
        yield extract(BASELINE, Path(folder))


def run_python(tree, *arguments, **environment):
    """Run Python on one thread, with the package in `tree`. Return the seconds on the wall, and its output."""
    variables, start = os.environ | ONE_THREAD | {"PYTHONPATH": str(tree)} | environment, time.perf_counter()
    output = subprocess.check_output([sys.executable, *map(str, arguments)], cwd=tree, env=variables, text=True)
    return time.perf_counter() - start, output

"""What the speed benchmarks share: real simulators' runs, and the earlier commit that they are timed against."""

import os
import shutil
import subprocess
import sys
import time

import numpy as np

import uqbands

from .harness import HERE, fingerprint, fit
from .problems import read_frame, untuned

BASELINE = "76cad8b"
CURRENT = HERE.parent.resolve()
SOURCE = fingerprint(
    "uqbands/**/*.py", *(f"benchmarks/{name}.py" for name in ("baseline", "features", "speed", "wide"))
)
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

# The number of inputs, and the output. The code was profiled on the first five, and never on the others.
PROFILED = {
    "rod_ejection": (4, "max_power"),
    "mitr": (6, "B-1"),
    "bwr": (9, "K-eff"),
    "humanity": (13, "day3"),
    "genie_climate": (33, "SAT"),
}
FRESH = {
    "mhd": (5, "B_ind"),
    "volcano_conduit": (6, "response_fn_1"),
    "flyer_plate": (11, "shot104_V4"),
    "naca0012": (18, "Drag"),
    "jules": (32, "npp_nlim_lnd_sum"),
}
SIMULATORS = PROFILED | FRESH


def simulator_runs(data, name, runs, points=0):
    """Return some runs, and new points that take each input from another row of the table."""
    (inputs, output), table = SIMULATORS[name], read_frame(data / "simulators", name).dropna()
    x, y = table.iloc[:, :inputs].to_numpy(float), table[output].to_numpy(float)
    chosen = (generator := np.random.default_rng(runs)).permutation(len(table))
    new = np.take_along_axis(x, generator.integers(len(x), size=(points, inputs)), axis=0)
    return x[chosen[:runs]], y[chosen[:runs]], new


def warm_up():
    """Load the libraries and the compiled loops, whose cost is measured apart."""
    x, y = untuned(30, 3)
    upper = fit(x, y, calibration=uqbands.CVPlus(2)).getUpperBound()
    upper(x), upper(x[0]), upper.gradient(x[0])


def released(commit=BASELINE):
    """Return a folder of the cache that holds a commit's package, and today's benchmarks."""
    if not ((folder := HERE.resolve() / "cache" / commit) / "uqbands").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["git", "archive", "--output", folder / "old.tar", commit, "uqbands"], cwd=CURRENT, check=True)
        subprocess.run(["tar", "xf", "old.tar"], cwd=folder, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    shutil.copytree(CURRENT / "benchmarks", folder / "benchmarks", ignore=lambda *_: ["cache"], dirs_exist_ok=True)
    return folder


def run_python(tree, *arguments, **environment):
    """Run Python on one thread, with the package in `tree`. Return the seconds on the wall, and its output."""
    variables, start = os.environ | ONE_THREAD | {"PYTHONPATH": str(tree)} | environment, time.perf_counter()
    output = subprocess.check_output([sys.executable, *map(str, arguments)], cwd=tree, env=variables, text=True)
    return time.perf_counter() - start, output

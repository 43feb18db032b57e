"""What the benchmarks share: their options, a resumable cache, and tables of results."""

import argparse
import hashlib
import platform
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib import import_module, metadata
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_info, threadpool_limits
from tqdm import tqdm

import uqbands
from uqbands import metrics

HERE = Path(__file__).parent


def options(description, **flags):
    """Parse the usual options, and one more for each keyword, which gives its `add_argument` settings."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the folder of data sets")
    parser.add_argument("--quick", action="store_true", help="a small run, which is not saved")
    parser.add_argument("--jobs", type=int, default=-1, help="worker processes")
    for name, settings in flags.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **settings)
    return parser.parse_args()


def fingerprint(*patterns):
    """Hash the source files that a result depends on, so that changing them empties its cache."""
    files = sorted(file for pattern in patterns for file in HERE.parent.glob(pattern))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:10]


_NUMERICAL = ("data", "numerics", "means", "ksos", "calipso", "fields", "baselines", "conformal")
LIBRARY = fingerprint("uqbands/protocols.py", *(f"uqbands/{package}/**/*.py" for package in _NUMERICAL))


def fit(x, y, **choices):
    algorithm = uqbands.BandAlgorithm(x, y, progress=False, **choices)
    algorithm.run()
    return algorithm.getResult()


def bounds_of(result, x, level=None):
    """Return the lower and the upper bounds as two vectors, or two tables for several outputs."""
    with warnings.catch_warnings(action="ignore", category=uqbands.ExtrapolationWarning):
        bounds = np.array([np.array(side) for side in result.computeBounds(x, level)])
    return bounds[:, :, 0] if bounds.shape[2] == 1 else bounds


def timed(call, repeats=1, clock=time.process_time):
    """Return the least time of `call`, by default in this process's CPU seconds, and its last answer."""
    times = []
    for _ in range(repeats):
        start, answer = clock(), call()
        times.append(clock() - start)
    return min(times), answer


def patched(replacements):
    """Return a context in which these names in the package have other values."""
    stack = ExitStack()
    for target, value in replacements.items():
        stack.enter_context(patch(f"uqbands.{target}", value))
    return stack


def in_own_process(function, *arguments):
    """Call a function where the peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def band_figures(y, lower, upper, level):
    return {
        "coverage": metrics.coverage(y, lower, upper),
        "score": metrics.interval_score(y, lower, upper, level),
        "width": metrics.mean_width(lower, upper),
    }


def with_error(values):
    """Return the mean and its standard error, as text."""
    return f"{np.mean(values):.3g} ± {np.std(values, ddof=1) / np.sqrt(len(values)):.2g}"


def _cached(function, cell, file):
    if not file.exists():
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            joblib.dump(function(*cell), file.with_suffix(".part"))
        file.with_suffix(".part").replace(file)
    return joblib.load(file)


def run_cells(function, cells, cache, jobs):
    """Return `function(*cell)` for each cell, on one thread each, skipping those that the named cache holds."""
    # A function of the main module would be pickled with its globals, and some of OpenTURNS' models cannot be.
    function = getattr(import_module(function.__globals__["__spec__"].name), function.__name__)
    folder = HERE / "cache" / cache
    folder.mkdir(parents=True, exist_ok=True)
    names = ["_".join(str(part) for part in cell if not isinstance(part, Path)) for cell in cells]
    calls = [joblib.delayed(_cached)(function, c, folder / f"{name}.pkl") for c, name in zip(cells, names, strict=True)]
    answers = joblib.Parallel(jobs, return_as="generator", batch_size=1)(calls)
    return list(tqdm(answers, cache, len(calls), disable=None))


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def markdown(table: pd.DataFrame) -> str:
    def text(value):
        if isinstance(value, float):
            return "" if np.isnan(value) else f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        return str(value)

    rows = [list(table.columns), ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join("| " + " | ".join(map(text, row)) + " |" for row in rows)


def publish(name, arguments, *parts):
    """Print the paragraphs and tables of a result and, after a full run, keep them for the manual."""
    kernel = next((pool["architecture"] for pool in threadpool_info() if "architecture" in pool), "unknown")
    versions = ", ".join(f"{package} {metadata.version(package)}" for package in ("numpy", "scipy", "openturns"))
    machine = f"{joblib.cpu_count()} {platform.machine()} cores, {kernel} BLAS kernels"
    method = f"`python -m benchmarks.{name}` on {machine}; Python {platform.python_version()}, {versions}."
    text = "\n\n".join(part if isinstance(part, str) else markdown(part) for part in (method, *parts)) + "\n"
    print(text)
    if not arguments.quick:
        (HERE / "results" / f"{name}.md").write_text(text, encoding="utf-8")

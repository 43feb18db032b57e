"""The speed targets, as ratios in one run: against MAPIE round scikit-learn's process, in parallel, and with size."""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import openturns as ot
import pandas as pd
from threadpoolctl import threadpool_limits

import uqbands
from uqbands.means.gp.process import PLAIN

from . import peers
from .harness import bounds_of, fit, options, publish, timed
from .problems import untuned

SAME_MODEL = {"mean": PLAIN, "method": uqbands.GPScaled(), "calibration": uqbands.CVPlus(10)}
wall = partial(timed, clock=time.perf_counter)


def against_peer(x, y, points):
    """All on one thread, which also suits the peer best at this size."""

    def measure(make, evaluate, prepare_point):
        fitting, model = timed(make)
        return [fitting, timed(partial(evaluate, model, points))[0], wall(prepare_point(model), 200)[0]], model

    def our_point(result):
        return partial(result.getUpperBound(), ot.Point(points[0]))

    make_peer = partial(peers.mapie_cv_plus, "scikit-learn", "std_normalized", x, y, 0.9, 0)
    peer = measure(make_peer, peers.mapie_bounds, lambda model: partial(model.predict_interval, points[:1]))[0]
    same = measure(partial(fit, x, y, **SAME_MODEL), bounds_of, our_point)[0]
    default, result = measure(partial(fit, x, y), bounds_of, our_point)
    table = pd.DataFrame({"task": ["fit", f"bounds at {len(points):,} points", "one point"], "peer, s": peer})
    return table.assign(
        **{"same model, times faster": np.divide(peer, same), "default, times faster": np.divide(peer, default)}
    ), result


def working_memory(result, points):
    tracemalloc.start()
    result.computeBounds(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def in_parallel(x, y, points):
    from distributed import Client, LocalCluster

    alone, expected = wall(partial(fit, x, y))
    runs = {"n_jobs=2, workers' start included": wall(partial(fit, x, y, n_jobs=2))}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        runs["Dask, 2 local workers"] = wall(partial(fit, x, y))
    lower, upper = bounds = bounds_of(expected, points)
    rows = [
        {"default fit": name, "times faster": alone / seconds}
        | {"largest change, in widths": np.max(np.abs(bounds_of(result, points) - bounds) / (upper - lower))}
        for name, (seconds, result) in runs.items()
    ]
    return pd.DataFrame(rows)


def growth(scale):
    (x, y), folder = untuned(60, 4), Path(tempfile.mkdtemp())
    result = fit(x, y, **SAME_MODEL)
    result.save(folder / "band.uqb")

    def command(rows):
        np.savetxt(folder / "points.csv", untuned(rows, 4)[0], "%.8g", ",")
        arguments = ["predict", folder / "band.uqb", folder / "points.csv", "--to", folder / "out.csv"]
        return partial(subprocess.run, [sys.executable, "-m", "uqbands", *arguments], check=True, capture_output=True)

    def many_outputs(count):
        return lambda: bounds_of(fit(x, np.sin(np.outer(y, np.linspace(0.5, 2, count))), **SAME_MODEL), x)

    tasks = {
        "points": (scale, lambda count: partial(bounds_of, result, untuned(count, 4)[0])),
        "outputs": (max(scale // 5000, 1), many_outputs),
        "rows of a table": (scale, command),
    }
    rows = [(name, size, wall(make(size), 2)[0], wall(make(10 * size))[0]) for name, (size, make) in tasks.items()]
    return pd.DataFrame([{"ten times the": name, "from": size, "times the time": b / a} for name, size, a, b in rows])


def main():
    arguments = options(__doc__)
    (x, y), count = untuned(40 if arguments.quick else 300, 8), 2000 if arguments.quick else 100_000
    points = untuned(10 * count, 8, seed=1)[0]
    parallel = in_parallel(x, y, points[:500])
    with threadpool_limits(1):
        ratios, result = against_peer(x, y, points[:count])
    memory = f"The default's bounds at {len(points):,} points allocate {working_memory(result, points):.0f} MB."
    publish("speed", arguments, f"At {len(x)} runs and 8 inputs:", ratios, memory, parallel, growth(count))


if __name__ == "__main__":
    main()

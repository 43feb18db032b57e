"""Speed on real simulators, as ratios in one run on one thread: against an earlier commit, and against the peers."""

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
from .baseline import BASELINE, CURRENT, FRESH, SIMULATORS, SOURCE, released, run_python, simulator_runs, warm_up
from .harness import bounds_of, fit, geometric_mean, options, publish, run_cells, timed
from .problems import untuned
from .simulators import draw_runs, outputs_of

SAME_MODEL = {"mean": PLAIN, "method": uqbands.GPScaled(), "calibration": uqbands.CVPlus(10)}
CELLS = [(name, runs) for runs in (40, 80) for name in SIMULATORS]
CELLS += [(name, 300) for name in ("rod_ejection", "bwr", "mhd", "flyer_plate", "jules")]
wall = partial(timed, clock=time.perf_counter)

TIMED_FIT = """
import sys, time, warnings
import numpy as np, uqbands

warnings.simplefilter("ignore")

def fit(x, y, **choices):
    start, algorithm = time.process_time(), uqbands.BandAlgorithm(x, y, progress=False, **choices)
    algorithm.run()
    return time.process_time() - start

runs = np.load(sys.argv[1])
fit(runs[:12, :-1], runs[:12, -1], calibration=uqbands.CVPlus(2))
print(fit(runs[:, :-1], runs[:, -1]))
"""


def baseline_fit(x, y):
    np.save((tree := released()) / "runs.npy", np.column_stack([x, y]))
    return float(run_python(tree, "-c", TIMED_FIT, "runs.npy")[1])


def peer_fit(library, x, y, repeats):
    """Return the seconds for MAPIE's σ-scaled CV+ in ten folds, and the model."""

    def afresh():
        peers.forget_fits()
        return peers.mapie_cv_plus(library, "std_normalized", x, y, 0.9, 0)

    peers.PeerGP(library).fit(*untuned(12, 2))  # its imports
    return timed(afresh, repeats, peers.cpu_time)


def a_call(function, points):
    """Return the median time of a call, at a new point each time."""
    return float(np.median([wall(partial(function, point))[0] for point in points]))


def cell(name, runs, count, data):
    """Return seconds, by task and by who does it."""
    x, y, points = simulator_runs(data, name, runs, count)
    warm_up()
    seconds, models, repeats = {("fit", BASELINE): baseline_fit(x, y)}, {}, 2 if runs <= 80 else 1
    seconds["fit", "peer"], peer = peer_fit("scikit-learn", x, y, repeats)
    for who, choices in {"default": {}, "same model": SAME_MODEL}.items():
        seconds["fit", who], models[who] = timed(partial(fit, x, y, **choices), repeats)
    if runs == 80:
        seconds["fit", "libKriging"] = peer_fit("libKriging", x, y, repeats)[0]
        seconds["fit", "BoTorch"] = peer_fit("BoTorch", x, y, 1)[0]
    if runs >= 80:
        seconds["bounds", "peer"] = timed(partial(peers.mapie_bounds, peer, points))[0]
        seconds |= {("bounds", who): timed(partial(bounds_of, model, points))[0] for who, model in models.items()}
    singles = [ot.Point(point) for point in points[:200]]
    seconds["one point", "peer"] = a_call(peer.predict_interval, points[:200, None])
    seconds |= {("one point", who): a_call(model.getUpperBound(), singles) for who, model in models.items()}
    return seconds | {("gradient", "default"): a_call(models["default"].getUpperBound().gradient, singles)}


def ratios(cells, measured, columns):
    """Tabulate each column's seconds, or ratio of seconds, with the geometric means at each size."""

    def entry(seconds, top, bottom=None):
        return seconds.get(top, np.nan) / (1 if bottom is None else seconds.get(bottom, np.nan))

    table = pd.DataFrame(
        {"runs": runs, "simulator (inputs)": f"{name} ({SIMULATORS[name][0]})" + ", fresh" * (name in FRESH)}
        | {label: entry(seconds, *parts) for label, parts in columns.items()}
        for (name, runs), seconds in zip(cells, measured, strict=True)
    )
    means = [
        some.groupby("runs")[list(columns)].agg(geometric_mean).reset_index().assign(**{"simulator (inputs)": label})
        for label, some in {"**all**": table, "**fresh**": table[[name in FRESH for name, _ in cells]]}.items()
    ]
    return pd.concat([table, *means]).sort_values("runs", kind="stable")


def against(task, who, *others):
    return {f"{who}, times faster than {other}": ((task, other), (task, who)) for other in others}


def start_up(data):
    x, y, points = simulator_runs(data, "bwr", 80, 10)
    columns = {}
    for label, tree in {"seconds": CURRENT, f"seconds at {BASELINE}": released()}.items():
        with tempfile.TemporaryDirectory() as name:
            runs, new, band = (Path(name) / file for file in ("runs.csv", "points.csv", "band.uqb"))
            np.savetxt(runs, np.column_stack([x, y]), delimiter=",")
            np.savetxt(new, points, delimiter=",")
            fitting = "-m", "uqbands", "fit", runs, "--save", band
            calls = {"`import uqbands`": ("-c", "import uqbands"), "`uqbands --help`": ("-m", "uqbands", "--help")}
            calls |= {"`uqbands fit`, 80 runs of bwr": fitting}
            calls |= {"`uqbands predict`, ten points": ("-m", "uqbands", "predict", band, new)}
            first = run_python(tree, *fitting, NUMBA_CACHE_DIR=name)[0]
            columns[label] = {
                what: min(run_python(tree, *call, NUMBA_CACHE_DIR=name)[0] for _ in range(5))
                for what, call in calls.items()
            } | {"that fit, the first time ever: with compiling": first}
    table = pd.DataFrame(columns).rename_axis("in a new process")
    return table.assign(ratio=table.iloc[:, 0] / table.iloc[:, 1]).reset_index()


def memory(runs, count, data):
    x, y, points = simulator_runs(data, "bwr", runs, count)
    warm_up()
    with tempfile.TemporaryDirectory() as folder:
        fit(x, y).save(file := Path(folder) / "band.uqb")
        size = file.stat().st_size
        tracemalloc.start()
        result = uqbands.load(file)
    bounds_of(result, points[:100])
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.reset_peak()
    bounds_of(result, points)
    working = tracemalloc.get_traced_memory()[1] - held
    tracemalloc.stop()
    return (
        f"The default band of {runs:,} runs of bwr holds {held / 1e6:.0f} MB once it has been evaluated, and its file "
        f"{size / 1e6:.1f} MB. Its bounds at {count:,} points allocate {working / 1e6:.0f} MB more."
    )


def sharing(runs, count, data):
    x, y, points, _ = draw_runs("bwr", outputs_of("bwr", data), runs, 0, data)
    warm_up()
    seconds = []
    for share in (True, False):
        fitting, result = timed(partial(fit, x, y, mean=uqbands.GaussianProcess(share=share)))
        calls = partial(bounds_of, result, np.resize(points, (count, x.shape[1]))), result.getUpperBound()
        seconds.append([fitting, timed(calls[0])[0], a_call(calls[1], [ot.Point(point) for point in points[:200]])])
    return (
        "With the five outputs of bwr at {} runs, sharing takes {:.2f} times as long to fit as `share=False`, {:.2f} "
        "times for bounds, and {:.2f} times for one point."
    ).format(runs, *np.divide(*seconds))


def on_threads(name, runs, outputs, count, data):
    """Time a job with no option set, against the same under a limit of one thread: each the better of two."""
    x, y, points = simulator_runs(data, name, runs, count)
    if outputs > 1:
        x, y, _, _ = draw_runs(name, outputs_of(name, data)[:outputs], runs, 0, data)
    warm_up()
    seconds, bounds = [], []
    for threads in (1, joblib.cpu_count()):
        with threadpool_limits(threads):
            fitting, result = wall(partial(fit, x, y), 2)
            bounding, found = wall(partial(bounds_of, result, points), 2)
        seconds.append([fitting, bounding])
        bounds.append(found)
    gains = np.divide(*seconds)
    return {"job": f"{runs:,} runs of {name}" + f", {outputs} outputs" * (outputs > 1)} | {
        "fit on one thread, s": seconds[0][0],
        "fit, times faster": gains[0],
        f"bounds at {count:,} points, times faster": gains[1],
        "largest change": np.ptp(bounds, axis=0).max(),
    }


def in_parallel(runs, least_seconds, data):
    """Repeat the output in other units until the job is long enough."""
    from distributed import Client, LocalCluster

    x, y, points = simulator_runs(data, "bwr", runs, 500)
    warm_up()
    outputs = int(np.ceil(least_seconds / wall(partial(fit, x, y))[0]))
    job = partial(fit, x, np.outer(y, 1 + np.arange(outputs)))
    alone, expected = wall(job)
    found = {"`n_jobs=2`, the workers' start included": wall(partial(job, n_jobs=2))}
    found["`n_jobs=2`, again"] = wall(partial(job, n_jobs=2))
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        found["Dask, 2 local workers"] = wall(job)
    lower, upper = bounds = bounds_of(expected, points)
    return pd.DataFrame(
        {f"a fit of {alone:.0f} s ({runs} runs of bwr, {outputs} outputs)": label, "times faster": alone / seconds}
        | {"largest change, in widths": np.max(np.abs(bounds_of(result, points) - bounds) / (upper - lower))}
        for label, (seconds, result) in found.items()
    )


def main():
    arguments = options(__doc__)
    cells, count = ([("mhd", 80)], 2000) if arguments.quick else (CELLS, 100_000)

    def once(function, *settings):
        return run_cells(function, [settings], f"{function.__name__}-{SOURCE}", 1)[0]

    measured = run_cells(cell, [(*own, count, arguments.data) for own in cells], f"speed-{SOURCE}", 1)
    fits = {"default, s": (("fit", "default"),)} | against("fit", "default", BASELINE, "peer", "libKriging", "BoTorch")
    bounds = against("bounds", "default", "peer") | against("bounds", "same model", "peer")
    point = against("one point", "default", "peer") | against("one point", "same model", "peer")
    gradient = {"default's gradient, in values": (("gradient", "default"), ("one point", "default"))}
    jobs = [("jules", 80, 1), ("bwr", 80, 5), ("flyer_plate", 150, 1), ("naca0012", 300, 1), ("bwr", 1500, 1)]
    jobs = [(*job, count // 5, arguments.data) for job in jobs[: 1 if arguments.quick else None]]
    publish(
        "speed",
        arguments,
        "The fit:",
        ratios(cells, measured, fits | against("fit", "same model", "peer")),
        f"Bounds at {count:,} points:",
        ratios(cells, measured, {"default, s": (("bounds", "default"),)} | bounds).dropna(),
        "One point:",
        ratios(cells, measured, {"default, s": (("one point", "default"),)} | point | gradient),
        once(sharing, *((20, 2000) if arguments.quick else (80, 20_000)), arguments.data),
        once(memory, *((40, 2000) if arguments.quick else (1000, 20_000)), arguments.data),
        pd.DataFrame(run_cells(on_threads, jobs, f"threads-{SOURCE}", 1)),
        once(in_parallel, *((20, 1) if arguments.quick else (300, 10)), arguments.data),
        once(start_up, arguments.data),
    )


if __name__ == "__main__":
    main()

"""Today's bands against an earlier release's, on the designs of `real`, `yardstick` and `slides_table`.

It needs no peer, so it is the quick check that a change to the model has cost nothing.
"""

import pickle

import numpy as np
import pandas as pd

import uqbands

from .baseline import released, run_python
from .harness import LIBRARY, band_figures, bounds_of, fit, geometric_mean, options, publish, run_cells
from .problems import NOISY, PROBLEMS, SET_ASIDE, random_split, read_table, sample
from .simulators import DESIGNS, FEWEST_TEST_RUNS, TABLES, draw_runs, outputs_of

LEVEL = 0.9
RELEASES = {"0.1.0": "4c5a0d3", "0.3.0": "212645c"}
BASELINES = {"real": "0.3.0", "formulas": "0.3.0", "noisy": "0.3.0", "California": "0.1.0"}


def california_choices(band):
    plain = uqbands.GaussianProcess(kernel="matern52", trend="constant", warp=False)
    return {"calibration": uqbands.Split()} | {
        "plain process": {"method": uqbands.GPScaled(), "mean": plain},
        "KSoS, best width": {"method": uqbands.KSoS(criterion="width")},
        "KSoS, HSIC": {"method": uqbands.KSoS()},
    }[band]


def cell(suite, name, runs, seed, data):
    """Return a row for each scored output. Only public names are used, since earlier releases run this too."""
    outputs, choices = [""], {}
    if suite == "real":
        outputs, draw = TABLES[name].outputs, draw_runs(name, outputs_of(name, data), runs, seed, data)
    elif suite == "California":
        choices, draw = california_choices(name), random_split(*read_table(data, "california"), runs, seed)
    else:
        draw = sample(name, runs, seed, data)
    result = fit(draw.x, draw.y, level=LEVEL, seed=seed, **choices)
    key = {"suite": suite, "problem": name, "runs": runs}
    bounds, y = np.atleast_3d(bounds_of(result, draw.x_test)), draw.y_test.reshape(len(draw.x_test), -1)
    return [
        key | {"output": output} | band_figures(y[:, place], *bounds[:, :, place], LEVEL)
        for place, output in enumerate(outputs)
    ]


def cells_of(quick):
    real = [
        ("real", name, runs, seed)
        for name, table in TABLES.items()
        for runs, count in DESIGNS.items()
        if table.runs - runs >= FEWEST_TEST_RUNS
        for seed in range(count)
    ]
    formulas = [
        ("noisy" if name in NOISY else "formulas", name, runs, seed)
        for name in PROBLEMS
        for runs in ((300,) if name in NOISY else (40, 80, 200))
        for seed in range(3)
    ]
    bands = "plain process", "KSoS, best width", "KSoS, HSIC"
    california = [("California", band, 18_640, seed) for band in bands for seed in range(2)]
    return [real[0], formulas[0]] if quick else real + formulas + california


def measure(cells, jobs):
    return pd.DataFrame([row for rows in run_cells(cell, cells, f"releases-{LIBRARY}", jobs) for row in rows])


def measure_release(release, cells, jobs):
    """Run `measure` on that release's package, in a folder of the cache, so that it too can be resumed."""
    tree = released(RELEASES[release])
    (tree / "task.pkl").write_bytes(pickle.dumps((cells, jobs)))
    script = "from benchmarks.releases import *; measure(*pd.read_pickle('task.pkl')).to_pickle('found.pkl')"
    run_python(tree, "-c", script)
    return pd.read_pickle(tree / "found.pkl")


def summary(label, release, now, before):
    """Each problem weighs the same, however many outputs and sizes it has."""
    means = [table.groupby(["problem", "output", "runs"]).mean(numeric_only=True) for table in (now, before)]
    ratios = (means[0] / means[1])[["score", "width"]].groupby("problem").agg(geometric_mean)
    return {
        "problems": f"{label} ({len(ratios)})",
        "against": release,
        "score ratio": geometric_mean(ratios["score"]),
        "worst problem": ratios["score"].max(),
        "width ratio": geometric_mean(ratios["width"]),
        "coverage": now["coverage"].mean(),
        "its coverage": before["coverage"].mean(),
    }


def main():
    arguments = options(__doc__)
    cells, rows = [(*cell, arguments.data.resolve()) for cell in cells_of(arguments.quick)], []
    aside = SET_ASIDE | {name for name, table in TABLES.items() if table.set_aside}
    for suite in dict.fromkeys(cell[0] for cell in cells):
        chosen, release = [cell for cell in cells if cell[0] == suite], BASELINES[suite]
        before, now = measure_release(release, chosen, arguments.jobs), measure(chosen, arguments.jobs)
        groups = {suite: now["suite"] == suite, f"{suite}, set aside": now["problem"].isin(aside)}
        if suite == "California":
            groups = {f"California, {band}": now["problem"] == band for band in now["problem"].unique()}
        rows += [summary(label, release, now[kept], before[kept]) for label, kept in groups.items() if kept.any()]
    publish("releases", arguments, pd.DataFrame(rows))


if __name__ == "__main__":
    main()

"""Gradients: the default band with them against itself without, against peers, with wrong ones, and its cost."""

import resource
import time

import numpy as np
import pandas as pd

from .adjoint_problems import FAULTS, FORMULAS, SET_ASIDE, TABLES, of_formula, spoiled, with_gradients
from .gradient_peers import PEERS, gradient_bands
from .harness import (
    LIBRARY,
    band_figures,
    bounds_of,
    fit,
    geometric_mean,
    in_own_process,
    options,
    publish,
    run_cells,
    timed,
)

LEVEL, SIZES, FAULT_RUNS = 0.9, (20, 40, 80), 40
PEER_DESIGNS, DESIGNS = 1, 3  # the peers take 45 minutes a design, on two cores
NAMES = [*TABLES, *FORMULAS]


def peer_cell(name, runs, seed, peer, data):
    draw = with_gradients(name, runs, seed, data)
    bands = gradient_bands(peer, draw, LEVEL, seed)
    return {band: band_figures(draw.y_test, *bounds, LEVEL) for band, bounds in bands.items()}


def figures_of(draw, gradients, seed):
    """Also return the inputs, then the runs, whose derivatives the band doubts."""
    result = fit(draw.x, draw.y, gradients=gradients, seed=seed)
    doubts = result.predictor.band.outputs[0].doubts
    named = [{place for one in doubts if one.is_of_runs == runs for place in one.places} for runs in (False, True)]
    return band_figures(draw.y_test, *bounds_of(result, draw.x_test), LEVEL), *named


def our_cell(name, runs, seed, data):
    draw = with_gradients(name, runs, seed, data)
    ours, inputs, rows = figures_of(draw, draw.gradients, seed)
    return {"ours": ours | {"alarm": float(bool(inputs or rows))}, "without": figures_of(draw, None, seed)[0]}


def fault_cell(name, fault, seed, data):
    draw = with_gradients(name, FAULT_RUNS, seed, data)
    gradients, wrong = spoiled(draw, fault, [seed, NAMES.index(name)])
    figures, inputs, rows = figures_of(draw, gradients, seed)
    named = rows if fault == "few runs" else inputs
    # Where every input is wrong, naming any shows the fault.
    is_named = bool(named) if len(wrong) == draw.x.shape[1] else set(wrong) <= named
    return figures | {"named": float(is_named), "others": float(bool(named - set(wrong)))}


def compare(name, table):
    """Each ratio is the geometric mean over the sizes, of the mean scores. The best peer is taken for each size."""
    means, ratios = table.groupby(["band", "runs"])["score"].mean(), {}
    over = means["ours"] / means["without"]
    ratios = {f"{runs} runs": ratio for runs, ratio in over.items()} | {"over none": geometric_mean(over)}
    first = table[table["design"] < PEER_DESIGNS].groupby(["runs", "band"]).mean(numeric_only=True)
    best = first.loc[first.drop(["ours", "without"], level="band")["score"].groupby("runs").idxmin()]
    over_peer = first["score"].xs("ours", level="band").to_numpy() / best["score"].to_numpy()
    ours, without = (table[table["band"] == band].mean(numeric_only=True) for band in ("ours", "without"))
    return (
        {"problem": name + "*" * (name in SET_ASIDE), **ratios, "over the best peer": geometric_mean(over_peer)}
        | {"coverage": ours["coverage"], "without": without["coverage"], "peer's": best["coverage"].mean()}
        | {"alarms": ours["alarm"], "best peer": best.index[-1][1]}
    )


def fault_table(runs, arguments):
    names, faults = (NAMES[2:3], FAULTS[:1]) if arguments.quick else (NAMES, FAULTS)
    tasks = [(name, fault, 0, arguments.data) for fault in faults for name in names]
    found = pd.DataFrame(run_cells(fault_cell, tasks, f"gradients-faults-{LIBRARY}", arguments.jobs))
    without = runs.query(f"band == 'without' and runs == {FAULT_RUNS} and design == 0").set_index("problem")["score"]
    found = found.assign(fault=[task[1] for task in tasks], ratio=found["score"] / without[[t[0] for t in tasks]].array)
    rows = [
        {"fault": fault, "score over none": geometric_mean(own["ratio"]), "worst": own["ratio"].max()}
        | {"coverage": own["coverage"].mean(), "named": own["named"].mean(), "others named": own["others"].mean()}
        for fault, own in [*found.groupby("fault", sort=False), ("all", found)]
    ]
    return pd.DataFrame(rows)


def cost(runs, inputs, repeats):
    """Time a band with and without gradients, on a function that is used nowhere else."""
    weights = np.random.default_rng(0).normal(size=(inputs, 4)) / np.sqrt(inputs)

    def function(x):
        return np.tanh(x @ weights) @ [1, -2, 1.5, 0.5] + np.cos(x[:, 0] * x[:, 1]) + x**2 @ weights[:, 0] / 2

    def measured(gradients):
        fitting, result = timed(lambda: fit(draw.x, draw.y, gradients=gradients), repeats, time.perf_counter)
        bounding, bounds = timed(lambda: bounds_of(result, draw.x_test), 3, time.perf_counter)
        return pd.Series({"fit": fitting, "bounds": bounding} | band_figures(draw.y_test, *bounds, LEVEL))

    draw, few = (of_formula(function, [-1] * inputs, [1] * inputs, count, 0) for count in (runs, 10))
    fit(few.x, few.y, gradients=few.gradients)  # it loads the compiled loops
    without, ours = measured(None), measured(draw.gradients)
    return (
        {"runs": runs, "inputs": inputs, "seconds": ours["fit"]}
        | {f"{figure} over none": ours[figure] / without[figure] for figure in ("fit", "bounds", "score")}
        | {"coverage": ours["coverage"], "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}
    )


def main():
    arguments, rows = options(__doc__), []
    names, sizes, designs = (NAMES[2:3], [FAULT_RUNS], 1) if arguments.quick else (NAMES, SIZES, DESIGNS)
    costs = [
        in_own_process(cost, *size)
        for size in ([(20, 3, 1)] if arguments.quick else [(80, 20, 3), (200, 100, 1), (1000, 5, 1)])
    ]
    cases = [(name, runs, seed) for name in names for runs in sizes for seed in range(designs)]
    theirs = [(*case, peer, arguments.data) for case in cases if case[2] < PEER_DESIGNS for peer in PEERS]
    ours = [(*case, arguments.data) for case in cases]
    for cell, tasks, cache in ((peer_cell, theirs, "gradients-peers"), (our_cell, ours, f"gradients-{LIBRARY}")):
        for (name, runs, seed, *_), bands in zip(tasks, run_cells(cell, tasks, cache, arguments.jobs), strict=True):
            rows += [{"problem": name, "runs": runs, "design": seed, "band": band} | own for band, own in bands.items()]
    runs = pd.DataFrame(rows)
    table = pd.DataFrame([compare(*pair) for pair in runs.groupby("problem", sort=False)])
    none, peer = (geometric_mean(table[column]) for column in ("over none", "over the best peer"))
    summary = (
        f"The geometric means are {none:.2g} of the score without gradients, and {peer:.2g} of the best peer's. A star "
        "marks a problem that was set aside."
    )
    publish("gradients", arguments, table, summary, fault_table(runs, arguments), pd.DataFrame(costs))


if __name__ == "__main__":
    main()

"""Categorical inputs: the default band against SMT's mixed-integer kriging, and against itself on one-hot columns."""

import numpy as np
import pandas as pd

from . import smt_peers
from .harness import LIBRARY, band_figures, bounds_of, fit, geometric_mean, options, publish, run_cells
from .mixed_problems import FORMULAS, SCALED, TABLES, with_categories

LEVEL, RUNS = 0.9, 60
PEER_DESIGNS, DESIGNS = 2, 8  # SMT takes minutes a design


def peer_cell(name, seed, kernel, data):
    draw, places = with_categories(name, RUNS, seed, data)
    bands = smt_peers.mixed_integer_bands(kernel, draw, places, LEVEL, seed)
    return {band: band_figures(draw.y_test, *bounds, LEVEL) for band, bounds in bands.items()}


def our_cell(name, seed, data):
    draw, places = with_categories(name, RUNS, seed, data)
    one_hot = pd.get_dummies(pd.DataFrame(np.vstack([draw.x, draw.x_test])), columns=places).to_numpy(float)
    bands = {
        "ours": bounds_of(fit(draw.x, draw.y, categorical=places, seed=seed), draw.x_test),
        "one-hot": bounds_of(fit(one_hot[:RUNS], draw.y, seed=seed), one_hot[RUNS:]),
    }
    return {band: band_figures(draw.y_test, *bounds, LEVEL) for band, bounds in bands.items()}


def peer_tasks(names, designs, data):
    return [
        (name, seed, kernel, data) for seed in range(designs) for name in names for kernel in smt_peers.CATEGORY_KERNELS
    ]


def compare(name, table):
    means = table[table["design"] < PEER_DESIGNS].groupby("band").mean(numeric_only=True)
    best = means.loc[means.drop(["ours", "one-hot"])["score"].idxmin()]
    ours, one_hot = (table[table["band"] == band].mean(numeric_only=True) for band in ("ours", "one-hot"))
    return (
        {"problem": name, "score over SMT's": means.loc["ours", "score"] / best["score"]}
        | {"over one-hot": ours["score"] / one_hot["score"], "coverage": ours["coverage"]}
        | {"SMT's coverage": best["coverage"], "one-hot's coverage": one_hot["coverage"], "SMT's best": best.name}
    )


def scaled_table(arguments):
    rows = []
    for name in list(SCALED)[: 1 if arguments.quick else None]:
        tasks = [(name, seed, arguments.data) for seed in range(1 if arguments.quick else DESIGNS)]
        found = run_cells(our_cell, tasks, f"categories-{LIBRARY}", arguments.jobs)
        ours, one_hot = (pd.DataFrame([own[band] for own in found]).mean() for band in ("ours", "one-hot"))
        rows.append(
            {"function": name, "score over one-hot": ours["score"] / one_hot["score"], "coverage": ours["coverage"]}
            | {"one-hot's coverage": one_hot["coverage"]}
        )
    return pd.DataFrame(rows)


def main():
    arguments = options(__doc__)
    names, rows = ["beam"] if arguments.quick else [*TABLES, *FORMULAS], []
    theirs = peer_tasks(names, PEER_DESIGNS, arguments.data)[: 1 if arguments.quick else None]
    ours = [(name, seed, arguments.data) for name in names for seed in range(1 if arguments.quick else DESIGNS)]
    for cell, tasks, cache in ((peer_cell, theirs, "categories-peers"), (our_cell, ours, f"categories-{LIBRARY}")):
        for task, bands in zip(tasks, run_cells(cell, tasks, cache, arguments.jobs), strict=True):
            rows += [{"problem": task[0], "design": task[1], "band": band} | own for band, own in bands.items()]
    table = pd.DataFrame([compare(*pair) for pair in pd.DataFrame(rows).groupby("problem", sort=False)])
    overall = geometric_mean(table["score over SMT's"])
    summary = f"The geometric mean of the ratios to SMT is {overall:.2f}."
    scaled = "Five categories that only scale and shift one function, of which `peak` was set aside:"
    publish("categories", arguments, table, summary, scaled, scaled_table(arguments))


if __name__ == "__main__":
    main()

"""Two fidelities: the default band against SMT's multi-fidelity kriging, and against the fine runs alone."""

import numpy as np
import pandas as pd

import uqbands

from . import smt_peers
from .harness import LIBRARY, band_figures, bounds_of, fit, options, publish, run_cells
from .mixed_problems import PAIRS, with_two_fidelities
from .problems import read_frame

LEVEL, DESIGNS = 0.9, 4
OURS = ["ours", "fine only", "useless"]
WAVENUMBERS = ["k4", "k24", "k44"]


def peer_cell(name, seed, correlation):
    draw, x_coarse, y_coarse = with_two_fidelities(name, seed)
    bands = smt_peers.multi_fidelity_bands(correlation, draw, x_coarse, y_coarse, LEVEL, seed)
    return {band: band_figures(draw.y_test, *bounds, LEVEL) for band, bounds in bands.items()}


def our_cell(name, seed):
    draw, x_coarse, y_coarse = with_two_fidelities(name, seed)
    noise = np.random.default_rng(seed).normal(size=len(y_coarse))
    means = uqbands.MultiFidelity(x_coarse, y_coarse), None, uqbands.MultiFidelity(x_coarse, noise)
    return {
        band: band_figures(draw.y_test, *bounds_of(fit(draw.x, draw.y, mean=mean, seed=seed), draw.x_test), LEVEL)
        for band, mean in zip(OURS, means, strict=True)
    }


def matter_cell(held, data):
    """There are only 13 fine runs, so each in turn tests a band on the other 12."""
    fine, coarse = (read_frame(data / "simulators", f"matter_{name}") for name in ("high", "low"))
    train, test, found = fine.drop(index=held), fine.iloc[[held]], {}
    for band, mean in {
        "ours": uqbands.MultiFidelity(coarse.iloc[:, :5], coarse[WAVENUMBERS]),
        "fine only": None,
    }.items():
        lower, upper = bounds_of(fit(train.iloc[:, :5], train[WAVENUMBERS], mean=mean), test.iloc[:, :5])
        found[band] = band_figures(test[WAVENUMBERS].to_numpy()[0], lower[0], upper[0], LEVEL)
    return found


def peer_tasks(names, designs):
    return [(name, seed, own) for name in names for seed in range(designs) for own in smt_peers.CORRELATIONS]


def compare(name, table):
    means = table.groupby("band").mean(numeric_only=True)
    (ours, alone, useless), best = (means.loc[band] for band in OURS), means.loc[means.drop(OURS)["score"].idxmin()]
    return (
        {"pair": name, "score over SMT's": ours["score"] / best["score"], "coverage": ours["coverage"]}
        | {"SMT's coverage": best["coverage"], "over fine only": ours["score"] / alone["score"]}
        | {"noise as coarse code, over fine only": useless["score"] / alone["score"]}
        | {"its coverage": useless["coverage"], "fine only's coverage": alone["coverage"]}
    )


def matter_summary(arguments):
    tasks = [(held, arguments.data) for held in range(1 if arguments.quick else 13)]
    found = run_cells(matter_cell, tasks, f"fidelities-matter-{LIBRARY}", arguments.jobs)
    ours, alone = (pd.DataFrame([own[band] for own in found]).mean() for band in OURS[:2])
    return (
        f"On `matter`, at three wavenumbers, the score is {ours['score'] / alone['score']:.2f} of fine only's. "
        f"The coverages are {ours['coverage']:.2f} and {alone['coverage']:.2f}."
    )


def main():
    arguments = options(__doc__)
    names, designs, rows = *((["Forrester"], 1) if arguments.quick else (PAIRS, DESIGNS)), []
    theirs, ours = peer_tasks(names, designs), [(name, seed) for name in names for seed in range(designs)]
    for cell, tasks, cache in ((peer_cell, theirs, "fidelities-peers"), (our_cell, ours, f"fidelities-{LIBRARY}")):
        for task, bands in zip(tasks, run_cells(cell, tasks, cache, arguments.jobs), strict=True):
            rows += [{"pair": task[0], "band": band} | own for band, own in bands.items()]
    table = pd.DataFrame([compare(*pair) for pair in pd.DataFrame(rows).groupby("pair", sort=False)])
    publish("fidelities", arguments, table, matter_summary(arguments))


if __name__ == "__main__":
    main()

"""Two fidelities: the default band against SMT's multi-fidelity kriging, and against the fine runs alone."""

import numpy as np
import pandas as pd

import uqbands

from . import smt_peers
from .harness import LIBRARY, band_figures, bounds_of, fit, options, publish, run_cells
from .mixed_problems import PAIRS, PAIRS_SET_ASIDE, with_two_fidelities
from .problems import read_frame

LEVEL, GENIE_LEVEL, DESIGNS = 0.9, 0.8, 4  # nine runs can barely calibrate 0.9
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


def lung_cell(data):
    """The table's own 20 fine runs train, and its 100 others test."""
    fine, coarse, test = (read_frame(data / "simulators", f"lung_{name}") for name in ("fine", "coarse", "fine_test"))
    found = {}
    for band, mean in {
        "ours": uqbands.MultiFidelity(coarse.iloc[:, :6], coarse.iloc[:, 6:]),
        "fine only": None,
    }.items():
        lower, upper = bounds_of(fit(fine.iloc[:, :6], fine.iloc[:, 6:], mean=mean), test.iloc[:, :6])
        for place, output in enumerate(test.columns[6:]):
            found[output, band] = band_figures(test[output].to_numpy(), lower[:, place], upper[:, place], LEVEL)
    return found


def genie_cell(held, data):
    """Each of the ten finest runs in turn tests a band on the other nine, and is taken out of every level."""
    *coarse, fine = (read_frame(data / "simulators", f"genie_level{level}") for level in (1, 2, 3))
    test, found = fine.iloc[[held]], {}
    *coarse, fine = (table[~np.isclose(table.iloc[:, :4], test.iloc[0, :4]).all(axis=1)] for table in (*coarse, fine))
    for band, codes in {"three levels": coarse, "two levels": coarse[1:], "fine only": []}.items():
        runs = [table.iloc[:, :4] for table in codes], [table[["z"]] for table in codes]
        result = fit(
            fine.iloc[:, :4], fine[["z"]], level=GENIE_LEVEL, mean=uqbands.MultiFidelity(*runs) if codes else None
        )
        found[band] = band_figures(test["z"].to_numpy(), *bounds_of(result, test.iloc[:, :4]), GENIE_LEVEL)
    return found


def real_codes(arguments):
    """Return a row for each band, whose score is over that of the fine runs alone."""
    data, jobs, rows = arguments.data, arguments.jobs, []
    (lung,) = run_cells(lung_cell, [(data,)], f"fidelities-lung-{LIBRARY}", jobs)
    tables = {f"lung, {output}": [{band: lung[output, band] for band in OURS[:2]}] for output, _ in lung}
    for name, cell, count in (("matter", matter_cell, 13), ("genie", genie_cell, 10)):
        tasks = [(held, data) for held in range(1 if arguments.quick else count)]
        tables[name] = run_cells(cell, tasks, f"fidelities-{name}-{LIBRARY}", jobs)
    for name, found in tables.items():
        means = {band: pd.DataFrame([own[band] for own in found]).mean() for band in found[0]}
        alone = means.pop("fine only")
        rows += [
            {"codes": name + f", {band}" * (band != "ours"), "score over fine only": own["score"] / alone["score"]}
            | {"coverage": own["coverage"], "fine only's coverage": alone["coverage"]}
            for band, own in means.items()
        ]
    return pd.DataFrame(rows)


def peer_tasks(names, designs):
    return [(name, seed, own) for name in names for seed in range(designs) for own in smt_peers.CORRELATIONS]


def compare(name, table):
    means = table.groupby("band").mean(numeric_only=True)
    (ours, alone, useless), best = (means.loc[band] for band in OURS), means.loc[means.drop(OURS)["score"].idxmin()]
    return (
        {
            "pair": name + "*" * (name in PAIRS_SET_ASIDE),
            "score over SMT's": ours["score"] / best["score"],
            "coverage": ours["coverage"],
        }
        | {"SMT's coverage": best["coverage"], "over fine only": ours["score"] / alone["score"]}
        | {"noise as coarse code, over fine only": useless["score"] / alone["score"]}
        | {"its coverage": useless["coverage"], "fine only's coverage": alone["coverage"]}
    )


def main():
    arguments = options(__doc__)
    names, designs, rows = *((["Forrester"], 1) if arguments.quick else (PAIRS, DESIGNS)), []
    theirs, ours = peer_tasks(names, designs), [(name, seed) for name in names for seed in range(designs)]
    for cell, tasks, cache in ((peer_cell, theirs, "fidelities-peers"), (our_cell, ours, f"fidelities-{LIBRARY}")):
        for task, bands in zip(tasks, run_cells(cell, tasks, cache, arguments.jobs), strict=True):
            rows += [{"pair": task[0], "band": band} | own for band, own in bands.items()]
    table = pd.DataFrame([compare(*pair) for pair in pd.DataFrame(rows).groupby("pair", sort=False)])
    publish("fidelities", arguments, table, "A star marks a pair that was set aside.", real_codes(arguments))


if __name__ == "__main__":
    main()

"""The default band against every peer on real simulators, by interval score at level 0.9."""

import time
import warnings

import numpy as np
import pandas as pd

import uqbands

from . import peers
from .harness import LIBRARY, band_figures, bounds_of, fit, geometric_mean, options, publish, run_cells
from .simulators import FEWEST_TEST_RUNS, TABLES, draw_runs

LEVEL = 0.9
DESIGNS = {40: 3, 80: 3, 200: 2}
PEERS = ["scikit-learn", "scikit-learn, Gaussian", "y", "x", "x and y", "libKriging", "BoTorch", "sparse chaos"]
OURS = {"uqbands": None, "σ alone": uqbands.GPScaled()}
TAIL = 0.05


def peer_cell(name, output, runs, seed, peer, data):
    draw = draw_runs(name, output, runs, seed, data)
    return (peers.gp_bands if peer in peers.GPS else peers.logarithmic_bands)(peer, draw, LEVEL, seed)


def our_cell(name, output, runs, seed, band, data):
    draw, start = draw_runs(name, output, runs, seed, data), time.process_time()
    with warnings.catch_warnings(action="ignore"):  # a random part of a grid may be taken for one
        result = fit(draw.x, draw.y, level=LEVEL, seed=seed, method=OURS[band])
    return time.process_time() - start, {band: bounds_of(result, draw.x_test)}


def tail_coverages(y, lower, upper):
    """How often the lowest outputs are above their lower bound, and the highest under their upper bound."""
    low, high = np.quantile(y, [TAIL, 1 - TAIL])
    return {"lowest 5%": np.mean((y >= lower)[y <= low]), "highest 5%": np.mean((y <= upper)[y >= high])}


def measure(cells, arguments, rivals=PEERS, ours=OURS):
    """Return each band's figures on each design."""
    rows = []
    for function, bands, cache in ((peer_cell, rivals, "real-peers"), (our_cell, ours, f"real-{LIBRARY}")):
        tasks = [(*cell, band, arguments.data) for cell in cells for band in bands]
        for task, (seconds, found) in zip(tasks, run_cells(function, tasks, cache, arguments.jobs), strict=True):
            y = draw_runs(*task[:4], arguments.data).y_test
            key = dict(zip(("simulator", "output", "runs", "design"), task, strict=False)) | {"seconds": seconds}
            for band, bounds in found.items():
                rows.append(key | {"band": band} | band_figures(y, *bounds, LEVEL) | tail_coverages(y, *bounds))
    return pd.DataFrame(rows)


def compare(designs):
    """Return a row for each output and size, against the peer whose mean score is best there."""
    rows = []
    for (simulator, output, runs), table in designs.groupby(["simulator", "output", "runs"], sort=False):
        means = table.groupby("band").mean(numeric_only=True)
        ours, others = means.loc["uqbands"], means.drop(list(OURS))
        best = others.loc[others["score"].idxmin()]
        rows.append(
            {"simulator": simulator, "output": output, "runs": runs}
            | {"score ratio": ours["score"] / best["score"], "width ratio": ours["width"] / best["width"]}
            | {"over σ alone": ours["score"] / means.loc["σ alone", "score"]}
            | ours[["coverage", "lowest 5%", "highest 5%"]].to_dict()
            | {"peer's coverage": best["coverage"], "best peer": best.name}
            | {"each design": ", ".join(f"{own:.2f}" for own in table.loc[table["band"] == "uqbands", "coverage"])}
        )
    return pd.DataFrame(rows)


def summary(label, table):
    """Each simulator weighs the same, however many outputs and sizes it has."""
    ratios = ["score ratio", "width ratio", "over σ alone"]
    coverages = ["coverage", "peer's coverage", "lowest 5%", "highest 5%"]
    by_simulator = table.groupby("simulator")
    by_output = table.groupby(["simulator", "output"])["score ratio"].agg(geometric_mean)
    return (
        {"simulators": f"{label} ({by_simulator.ngroups})"}
        | by_simulator[ratios].agg(geometric_mean).agg(geometric_mean).to_dict()
        | by_simulator[coverages].mean().mean().to_dict()
        | {"worst output": by_output.max(), "outputs above 1": f"{np.sum(by_output > 1)} of {len(by_output)}"}
    )


def against_each_peer(designs):
    """On the outputs and sizes that a peer applies to, under the better of its two scores on each."""
    scores = designs.groupby(["simulator", "output", "runs", "band"])["score"].mean().unstack()
    theirs = scores.drop(columns=list(OURS))
    theirs = theirs.T.groupby(theirs.columns.str.replace(", (absolute|scaled)", "", regex=True)).min().T
    logs = np.log(theirs.rdiv(scores["uqbands"], axis=0))
    return np.exp(logs.groupby("simulator").mean().mean()).rename_axis("peer").reset_index(name="score ratio")


def lowest_coverages(designs):
    ours = designs[(designs["band"] == "uqbands") & (designs["runs"] >= 80)]["coverage"]
    counts = f"Of {len(ours)} designs of 80 runs or more, {np.sum(ours < 0.75)} cover under 0.75."
    return f"{counts} The lowest covers {ours.min():.2f}."


def main():
    arguments = options(__doc__, tuning={"action": "store_true", "help": "leave out the simulators set aside"})
    cells = [
        (name, output, runs, seed)
        for name, table in TABLES.items()
        if not ((arguments.tuning or arguments.quick) and table.set_aside)
        for output in table.outputs[: 1 if arguments.quick else None]
        for runs, count in ({40: 1} if arguments.quick else DESIGNS).items()
        if table.runs - runs >= FEWEST_TEST_RUNS
        for seed in range(count)
    ]
    designs = measure(cells, arguments)
    table = compare(designs)
    aside = table["simulator"].map(lambda name: TABLES[name].set_aside)
    groups = {"all": table, "set aside": table[aside], "used in tuning": table[~aside]}
    groups |= {f"at {runs} runs": own for runs, own in table.groupby("runs")}
    summaries = pd.DataFrame([summary(label, group) for label, group in groups.items() if len(group)])
    arguments.quick |= arguments.tuning
    publish("real", arguments, summaries, lowest_coverages(designs), against_each_peer(designs), table)


if __name__ == "__main__":
    main()

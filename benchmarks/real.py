"""The default band against every peer on real simulators, by interval score at level 0.9."""

import numpy as np
import pandas as pd

import uqbands

from . import peers
from .harness import LIBRARY, band_figures, bounds_of, fit, geometric_mean, options, publish, run_cells
from .peer_records import PEERS_OPTION, design_mark, peer_figures
from .simulators import DESIGNS, FEWEST_TEST_RUNS, TABLES, draw_runs, outputs_of

LEVEL = 0.9
PEERS = ["scikit-learn", "scikit-learn, Gaussian", "y", "x", "x and y", "libKriging", "BoTorch", "sparse chaos"]
TOGETHER, ALONE, SIGMA = OURS = ["together", "alone", "sigma"]  # the last two fit each output by itself
TAIL = 0.05
DESIGN = "simulator", "output", "runs", "design"


def peer_cell(name, output, runs, seed, peer, data):
    draw = draw_runs(name, output, runs, seed, data)
    return (peers.gp_bands if peer in peers.GPS else peers.logarithmic_bands)(peer, draw, LEVEL, seed)


def our_cell(name, runs, seed, band, data):
    """Return the bounds of each scored output."""
    scored, method = TABLES[name].outputs, uqbands.GPScaled() if band == SIGMA else None
    draw = draw_runs(name, outputs_of(name, data) if band == TOGETHER else list(scored), runs, seed, data)
    mean = uqbands.GaussianProcess(share=band == TOGETHER)
    result = fit(draw.x, draw.y, level=LEVEL, seed=seed, method=method, mean=mean)
    return dict(zip(scored, np.atleast_3d(bounds_of(result, draw.x_test)).transpose(2, 0, 1), strict=False))


def tail_coverages(y, lower, upper):
    """How often the lowest outputs are above their lower bound, and the highest under their upper bound."""
    low, high = np.quantile(y, [TAIL, 1 - TAIL])
    return {"lowest 5%": np.mean((y >= lower)[y <= low]), "highest 5%": np.mean((y <= upper)[y >= high])}


def figures(design, bands, data):
    """Return a row for each band, whose bounds are on this design and output."""
    y = draw_runs(*(design[key] for key in DESIGN), data).y_test
    return [
        design | {"band": band} | band_figures(y, *bounds, LEVEL) | tail_coverages(y, *bounds)
        for band, bounds in bands.items()
    ]


def measure_peers(cells, arguments):
    def measure(rows):
        tasks = [(*(row[key] for key in DESIGN), row["peer"], data) for row in rows]
        answers = run_cells(peer_cell, tasks, "real-peers", arguments.jobs)
        return [found for row, (_, bands) in zip(rows, answers, strict=True) for found in figures(row, bands, data)]

    data = arguments.data
    designs = [(name, output, *rest) for name, *rest in cells for output in TABLES[name].outputs]
    named = [dict(zip(DESIGN, design, strict=True)) | design_mark(draw_runs(*design, data)) for design in designs]
    wanted = pd.DataFrame(design | {"peer": peer} for design in named for peer in PEERS)
    return peer_figures("real", wanted, measure, arguments)


def measure_ours(cells, arguments):
    tasks, rows = [(*cell, band, arguments.data) for cell in cells for band in OURS], []
    answers = run_cells(our_cell, tasks, f"real-{LIBRARY}", arguments.jobs)
    for (name, runs, seed, band, data), outputs in zip(tasks, answers, strict=True):
        for output, bounds in outputs.items():
            rows += figures(dict(zip(DESIGN, (name, output, runs, seed), strict=True)), {band: bounds}, data)
    return pd.DataFrame(rows)


def compare(designs):
    """Return a row for each output and size, against the peer whose mean score is best there."""
    rows = []
    for (simulator, output, runs), table in designs.groupby(["simulator", "output", "runs"], sort=False):
        means = table.groupby("band").mean(numeric_only=True)
        (ours, alone, sigma), others = (means.loc[band] for band in OURS), means.drop(OURS)
        best = others.loc[others["score"].idxmin()]
        rows.append(
            {"simulator": simulator, "output": output, "runs": runs}
            | {"score ratio": ours["score"] / best["score"], "width ratio": ours["width"] / best["width"]}
            | ours[["coverage", "lowest 5%", "highest 5%"]].to_dict()
            | {"peer's coverage": best["coverage"], "alone: score ratio": alone["score"] / best["score"]}
            | {"alone: coverage": alone["coverage"], "kSoS over σ": alone["score"] / sigma["score"]}
            | {
                "each design's coverage": ", ".join(
                    f"{own:.2f}" for own in table[table["band"] == TOGETHER]["coverage"]
                )
            }
            | {"best peer": best.name}
        )
    return pd.DataFrame(rows)


def summary(label, table):
    """Each simulator weighs the same, however many outputs and sizes it has."""
    by_output = table.groupby(["simulator", "output"])["score ratio"].agg(geometric_mean)
    row = {"simulators": f"{label} ({table['simulator'].nunique()})"}
    for column in table.select_dtypes(float):
        average = geometric_mean if "ratio" in column or "σ" in column else "mean"
        row[column] = table.groupby("simulator")[column].agg(average).agg(average)
    return row | {"worst output": by_output.max(), "outputs above 1": f"{np.sum(by_output > 1)} of {len(by_output)}"}


def against_each_peer(designs):
    """On the outputs and sizes that a peer applies to, under the better of its two scores on each."""
    scores = designs.groupby(["simulator", "output", "runs", "band"])["score"].mean().unstack()
    theirs = scores.drop(columns=OURS)
    theirs = theirs.T.groupby(theirs.columns.str.replace(", (absolute|scaled)", "", regex=True)).min().T
    logs = np.log(theirs.rdiv(scores[TOGETHER], axis=0))
    return np.exp(logs.groupby("simulator").mean().mean()).rename_axis("peer").reset_index(name="score ratio")


def lowest_coverages(designs):
    ours = designs[(designs["band"] == TOGETHER) & (designs["runs"] >= 80)]["coverage"]
    counts = f"Of {len(ours)} designs of 80 runs or more, {np.sum(ours < 0.75)} cover under 0.75."
    return f"{counts} The lowest covers {ours.min():.2f}."


def main():
    tuning = {"action": "store_true", "help": "leave out the simulators set aside"}
    arguments = options(__doc__, tuning=tuning, peers=PEERS_OPTION | {"choices": PEERS})
    cells = [
        (name, runs, seed)
        for name, table in TABLES.items()
        if not (arguments.tuning and table.set_aside) and not (arguments.quick and name != "rod_ejection")
        for runs, count in ({40: 1} if arguments.quick else DESIGNS).items()
        if table.runs - runs >= FEWEST_TEST_RUNS
        for seed in range(count)
    ]
    designs = pd.concat([measure_peers(cells, arguments), measure_ours(cells, arguments)])
    table = compare(designs)
    aside = table["simulator"].map(lambda name: TABLES[name].set_aside)
    groups = {"all": table, "set aside": table[aside], "used in tuning": table[~aside]}
    groups |= {f"at {runs} runs": own for runs, own in table.groupby("runs")}
    summaries = pd.DataFrame([summary(label, group) for label, group in groups.items() if len(group)])
    arguments.quick |= arguments.tuning
    publish("real", arguments, summaries, lowest_coverages(designs), against_each_peer(designs), table)


if __name__ == "__main__":
    main()

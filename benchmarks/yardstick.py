"""The default band against every peer, by interval score at level 0.9."""

import time

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from uqbands import metrics

from . import peers
from .harness import LIBRARY, band_figures, bounds_of, fit, geometric_mean, options, publish, run_cells
from .peer_records import PEERS_OPTION, design_mark, peer_figures
from .problems import DETERMINISTIC, NOISY, PROBLEMS, SET_ASIDE, Noisy, sample

LEVEL = 0.9
GP_PEERS, NOISY_PEERS = ["scikit-learn", "OpenTURNS", "SMT"], ["hetGPy", "CQR"]
DESIGN = "problem", "runs", "design"


def peer_cell(name, runs, seed, peer, data):
    draw = sample(name, runs, seed, data)
    return peers.cqr_bands(draw, LEVEL, seed) if peer == "CQR" else peers.gp_bands(peer, draw, LEVEL, seed)


def our_cell(name, runs, seed, data):
    draw, start = sample(name, runs, seed, data), time.process_time()
    result = fit(draw.x, draw.y, level=LEVEL, seed=seed)
    return time.process_time() - start, {"uqbands": bounds_of(result, draw.x_test)}


def figures(design, bands, data):
    """Return a row for each band, whose bounds are on this design."""
    problem, draw, rows = PROBLEMS[design["problem"]], sample(*(design[key] for key in DESIGN), data), []
    for band, (lower, upper) in bands.items():
        row = design | {"band": band} | band_figures(draw.y_test, lower, upper, LEVEL)
        if isinstance(problem, Noisy):
            law = problem.function(draw.x_test)
            row["excess"] = row["score"] - metrics.interval_score(draw.y_test, *law.interval(LEVEL), LEVEL)
            row["local error"] = np.abs(metrics.local_coverage_from_law(law.cdf, lower, upper) - LEVEL).mean()
        rows.append(row)
    return rows


def measure(cells, arguments):
    """Return each band's figures on each design."""

    def measured(function, rows, cache, *keys):
        tasks = [(*(row[key] for key in (*DESIGN, *keys)), data) for row in rows]
        answers = run_cells(function, tasks, cache, arguments.jobs)
        return [found for row, (_, bands) in zip(rows, answers, strict=True) for found in figures(row, bands, data)]

    data = arguments.data
    designs = [dict(zip(DESIGN, cell, strict=True)) | design_mark(sample(*cell, data)) for cell in cells]
    wanted = pd.DataFrame(
        design | {"peer": peer}
        for design in designs
        for peer in GP_PEERS + (NOISY_PEERS if design["problem"] in NOISY else [])
    )
    theirs = peer_figures("yardstick", wanted, lambda rows: measured(peer_cell, rows, "peers", "peer"), arguments)
    return pd.concat([theirs.drop(columns="peer"), pd.DataFrame(measured(our_cell, designs, f"yardstick-{LIBRARY}"))])


def spread(draws):
    """Say how far single designs fall from the mean coverage."""
    texts = []
    for band in ("uqbands", "scikit-learn, scaled"):
        coverages = draws.loc[draws["band"] == band, "coverage"]
        texts.append(f"{np.sum(coverages < 0.8)} ({band}; lowest {coverages.min():.2f})")
    return f"Of {len(coverages)} single designs, those covering under 0.8 number {' and '.join(texts)}."


def compare(draws):
    means, rows = draws.groupby(["problem", "runs", "band"], sort=False).mean(), []
    for (problem, runs), table in means.groupby(["problem", "runs"], sort=False):
        table = table.droplevel(["problem", "runs"])
        ours, others = table.loc["uqbands"], table.drop("uqbands")
        best = others.loc[others["score"].idxmin()]
        row = {"problem": problem, "set aside": "yes" if problem in SET_ASIDE else "", "runs": runs}
        row |= {"score ratio": ours["score"] / best["score"], "width ratio": ours["width"] / best["width"]}
        row |= {"coverage": ours["coverage"], "peer's coverage": best["coverage"], "best peer": best.name}
        for figure in ("excess", "local error"):
            row[f"{figure} ratio"] = ours[figure] / others[figure].min() if figure in table else np.nan
        rows.append(row)
    return pd.DataFrame(rows)


def summary(label, table):
    by_problem = table.groupby("problem")["score ratio"].agg(geometric_mean)
    return {
        "problems": f"{label} ({len(by_problem)})",
        "score ratio": geometric_mean(by_problem),
        "median": by_problem.median(),
        "worst problem": by_problem.max(),
        "worst size": table["score ratio"].max(),
        "width ratio": geometric_mean(table["width ratio"]),
        "coverage": table["coverage"].mean(),
        "peer's coverage": table["peer's coverage"].mean(),
    }


@threadpool_limits.wrap(limits=1)
def fit_times(arguments, names):
    """Time the default and SMT side by side, with nothing cached."""
    ratios = []
    for name in names:
        draw, start = sample(name, 80, 0, arguments.data), time.process_time()
        peers.mapie_cv_plus("SMT", "absolute", draw.x, draw.y, LEVEL, 0)
        theirs = time.process_time() - start
        ratios.append(our_cell(name, 80, 0, arguments.data)[0] / theirs)
    return ratios


def main():
    tuning = {"action": "store_true", "help": "leave out the problems set aside"}
    arguments = options(__doc__, tuning=tuning, peers=PEERS_OPTION | {"choices": GP_PEERS + NOISY_PEERS})
    names = [name for name in PROBLEMS if not (arguments.tuning or arguments.quick) or name not in SET_ASIDE]
    sizes, repeats = ((40,), 1) if arguments.quick else ((40, 80, 200), 5)
    noisy_sizes = (100,) if arguments.quick else (300,)
    cells = [
        (name, n, seed) for name in names for n in (noisy_sizes if name in NOISY else sizes) for seed in range(repeats)
    ]
    draws = measure(cells, arguments)
    table = compare(draws)
    exact, noisy = table[table["problem"].isin(DETERMINISTIC)], table[table["problem"].isin(NOISY)]
    groups = {
        "deterministic": exact,
        "deterministic, set aside": exact[exact["set aside"] == "yes"],
        "deterministic, without ratios under 0.01": exact[exact["score ratio"] >= 0.01],
        "noisy": noisy,
        "noisy, set aside": noisy[noisy["set aside"] == "yes"],
    }
    parts = [pd.DataFrame([summary(label, group) for label, group in groups.items() if len(group)]), spread(draws)]
    if not arguments.tuning:
        ratios = fit_times(arguments, exact["problem"].unique()[: 2 if arguments.quick else None])
        parts.append(
            f"At 80 runs the default's fit takes {geometric_mean(ratios):.2f} times as long as MAPIE's CV+ around SMT "
            f"(geometric mean; from {min(ratios):.2f} to {max(ratios):.2f})."
        )
    arguments.quick |= arguments.tuning
    publish("yardstick", arguments, *parts, exact.dropna(axis=1, how="all"), noisy)


if __name__ == "__main__":
    main()

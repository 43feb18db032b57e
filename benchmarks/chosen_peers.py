"""A study of 80 runs against the peers: on random runs, on their own sequential designs, and with more runs."""

from contextlib import suppress

import numpy as np
import openturns as ot
import pandas as pd
from scipy import stats

from . import peers
from .chosen_runs import FORMULAS, LADDER, LEVEL, REAL, VERSION, groups_of, problem_of, runs_to_reach, study_cell
from .harness import band_figures, geometric_mean, options, publish, run_cells
from .problems import Draw

RUNS, FIRST_RUNS, BATCH = 80, 20, 10
PEERS = "scikit-learn", "scikit-learn, Gaussian", "y", "x", "x and y", "BoTorch", "sparse chaos"
CANDIDATES, NODES = 300, 128  # of BoTorch's criterion, drawn afresh for each batch
LOLA_TRIES = 20


def integrated_variance_design(problem):
    """BoTorch's `qNegIntegratedPosteriorVariance`, greedily within a batch, after a random quarter."""
    import torch
    from botorch.acquisition import qNegIntegratedPosteriorVariance
    from botorch.optim import optimize_acqf_discrete

    is_table, generator = isinstance(problem.population, np.ndarray), np.random.default_rng(0)
    pool = problem.population if is_table else np.array(problem.population.getSample(6000))
    x = problem.random[:FIRST_RUNS]
    while len(x) < RUNS:
        model, sample = peers.botorch_model(x, problem.simulate(x)), generator.permutation(pool)
        fresh = sample[~(sample[:, None] == x).all(axis=2).any(axis=1)]
        criterion = qNegIntegratedPosteriorVariance(model, torch.tensor(sample[-NODES:]))
        x = np.vstack([x, optimize_acqf_discrete(criterion, BATCH, torch.tensor(fresh[:CANDIDATES]))[0].numpy()])
    return x


def lola_voronoi_design(problem):
    """OpenTURNS' one `SequentialSamplingAlgorithm`, on the unit cube. In a table, each point takes the nearest row."""
    dimension, is_table = problem.random.shape[1], isinstance(problem.population, np.ndarray)
    cube, unused = ot.JointDistribution([ot.Uniform(0.0, 1.0)] * dimension), list(range(len(problem.random)))
    shares = stats.rankdata(problem.random, "ordinal", axis=0) / (len(unused) + 1)  # LOLA-Voronoi fails on ties

    def placed(points):
        if not is_table:
            return points, np.array(
                problem.population.getInverseIsoProbabilisticTransformation()(stats.norm.ppf(points))
            )
        rows = [unused.pop(np.linalg.norm(shares[unused] - point, axis=1).argmin()) for point in np.array(points)]
        return shares[rows], problem.random[rows]

    ot.ResourceMap.SetAsString("LOLAVoronoi-DecompositionMethod", "SVD")
    points, x = placed(ot.LHSExperiment(cube, max(FIRST_RUNS, 2 * dimension + 4)).generate())
    algorithm = ot.LOLAVoronoi(points, problem.simulate(x)[:, None], cube)
    while len(x) < RUNS:
        points, batch = placed(algorithm.generate(min(BATCH, RUNS - len(x))))
        algorithm.update(points, problem.simulate(batch)[:, None])
        x = np.vstack([x, batch])
    return x


def seeded_lola_voronoi_design(problem):
    """On some draws its local regressions are singular, and it raises. It then gets another."""
    for seed in range(LOLA_TRIES):
        ot.RandomGenerator.SetSeed(seed)
        with suppress(TypeError):
            return lola_voronoi_design(problem)
    raise ValueError(f"LOLA-Voronoi failed on {LOLA_TRIES} draws")


DESIGNS = {"integrated variance": integrated_variance_design, "LOLA-Voronoi": seeded_lola_voronoi_design}


def peer_cell(name, seed, data):
    """All peers on random runs. The best of them, and BoTorch on its own design, then get the other designs."""
    problem = problem_of(name, seed, data)
    y_test = problem.simulate(problem.x_test)

    def best(x, libraries):
        draw, found = Draw(x, problem.simulate(x), problem.x_test, y_test), []
        for peer in libraries:
            bands = (peers.gp_bands if peer in peers.GPS else peers.logarithmic_bands)(peer, draw, LEVEL, seed)[1]
            found += [band_figures(y_test, *bounds, LEVEL) | {"peer": peer} for bounds in bands.values()]
        return min(found, key=lambda figures: np.nan_to_num(figures["score"], nan=np.inf))

    rows = {RUNS: best(problem.random[:RUNS], PEERS)}
    leader = rows[RUNS]["peer"]
    rows |= {runs: best(problem.random[:runs], [leader]) for runs in LADDER if runs > RUNS}
    for design, choose in DESIGNS.items():
        own = {"BoTorch"} if choose is integrated_variance_design else set()
        rows[design] = best(choose(problem), sorted({leader, "scikit-learn"} | own))
    return [figures | {"problem": name, "design": design} for design, figures in rows.items()]


def runs_to_match(scores, ours):
    sizes = [runs for runs in LADDER if runs >= RUNS]
    return runs_to_reach(ours, sizes, scores[sizes])


def main():
    arguments = options(__doc__)
    names, data = (REAL[:1] if arguments.quick else REAL + FORMULAS), arguments.data
    found = run_cells(peer_cell, [(name, 0, data) for name in names], "chosen-peers", arguments.jobs)
    theirs = pd.DataFrame([row for rows in found for row in rows]).set_index(["problem", "design"])
    cells = [(name, RUNS, True, 0, data) for name in names]
    ours = pd.DataFrame(run_cells(study_cell, cells, f"chosen-study_cell-{VERSION}", arguments.jobs), index=names)
    labels = {RUNS: "random runs"} | {design: design for design in DESIGNS}
    table = pd.DataFrame(
        {label: ours["score"] / theirs["score"].xs(design, level=1) for design, label in labels.items()}, index=names
    )
    matching = pd.Series({name: runs_to_match(theirs["score"][name], ours["score"][name]) for name in names})

    def shown(runs):
        return f"over {LADDER[-1]}" if runs > LADDER[-1] else f"{runs:.0f}" + " or fewer" * bool(runs == RUNS)

    summaries = [
        {"problems": f"{label} ({len(own)})"}
        | table.loc[own].agg(geometric_mean).to_dict()
        | {"runs to match, median": shown(matching[own].quantile(0.5, "lower"))}
        | {"our coverage": ours["coverage"][own].mean()}
        | {"theirs": ", ".join(f"{theirs['coverage'].xs(design, level=1)[own].mean():.2f}" for design in labels)}
        for label, members in groups_of(names).items()
        if (own := [name for name in names if name in members])
    ]
    table["runs to match"] = matching.map(shown)
    publish("chosen_peers", arguments, pd.DataFrame(summaries), table.reset_index(names="problem"))


if __name__ == "__main__":
    main()

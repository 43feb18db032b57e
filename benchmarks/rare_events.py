"""Reliability studies of 150 runs, against AK-SS and OpenTURNS' active learning."""

import time

import numpy as np
import pandas as pd

import uqbands
from uqbands.plugin.laws.transform import law_of, names_in

from .ak_ss import ak_ss
from .harness import LIBRARY, fingerprint, geometric_mean, options, publish, run_cells
from .limit_states import HARD, STATES, reference
from .openturns_active_learning import active_learning

BUDGET, DESIGNS, PROBABILITIES = 150, 20, (1e-3, 1e-5)
SOURCE = LIBRARY + fingerprint("uqbands/studies/rare/*.py")
PEERS = {"AK-SS": ak_ss, "OpenTURNS": active_learning}
PEER_DESIGNS = {"AK-SS": DESIGNS, "OpenTURNS": 4}  # OpenTURNS takes minutes on some


def our_figures(inputs, function, threshold, seed):
    start, study = time.process_time(), uqbands.ReliabilityStudy(inputs, threshold, budget=BUDGET, seed=seed)
    while len(x := np.array(study.proposeRuns())):
        study.addRuns(x, function(x))
    result = study.getResult()
    return result.estimate, *result.bracket, bool(result.doubts), time.process_time() - start


def our_cell(name, threshold, seed):
    return our_figures(STATES[name].inputs, STATES[name].function, threshold, seed)


def hard_cell(name, seed):
    return our_figures(*HARD[name](seed)[:3], seed)


def peer_cell(peer, name, threshold, seed):
    inputs, function, *_ = HARD[name](seed) if name in HARD else STATES[name]
    return PEERS[peer](function, law_of(inputs, names_in(inputs)), threshold, BUDGET, seed)


def peer_results(peer, name, thresholds, jobs):
    """`thresholds` has one for each seed."""
    cells = [(peer, name, threshold, seed) for seed, threshold in enumerate(thresholds[: PEER_DESIGNS[peer]])]
    return np.array(run_cells(peer_cell, cells, "rare-peers", jobs))


def holds(found, truths):
    """`truths` has a row of probabilities for each design, or one for all."""
    return ((found[:, [1]] <= truths) & (truths <= found[:, [2]])).all(axis=1)


def median_error(estimates, truth):
    """A design on which a peer raises has no estimate, and counts as its worst."""
    return np.median(np.nan_to_num(np.abs(estimates / truth - 1), nan=np.inf))


def compare(name, near, truth, ours, peers):
    label = f"{name} ({STATES[name].inputs.getDimension()})" + ", set aside" * STATES[name].set_aside
    held = holds(ours, truth)
    row = {"limit state (inputs)": label, "P": f"{near:g}", "bracket holds": held.mean()}
    row |= {"holds, yet doubts": np.mean(held & (ours[:, 3] > 0)), "upper/lower": np.median(ours[:, 2] / ours[:, 1])}
    row["error"] = median_error(ours[:, 0], truth)
    for peer, found in peers.items():
        row |= {peer: median_error(found[:, 0], truth), f"{peer}, our sampler": median_error(found[:, 3], truth)}
    return row | {"AK-SS' ±2σ holds": holds(peers["AK-SS"], truth).mean(), "seconds, at most": ours[:, 4].max()}


def summary(label, table):
    columns = [own for peer in PEERS for own in (peer, f"{peer}, our sampler")]
    return {"our error over": label} | {own: geometric_mean(table["error"] / table[own]) for own in columns}


def hard_row(name, seeds, jobs):
    ours = np.array(run_cells(hard_cell, [(name, seed) for seed in seeds], f"rare-{SOURCE}", jobs))
    truths = np.array([HARD[name](seed).truths for seed in seeds])
    held, doubts = holds(ours, truths), ours[:, 3] > 0
    row = {"problem": name, "bracket holds": held.mean(), "leads with a doubt": doubts.mean()}
    row |= {"one or the other": np.mean(held | doubts), "error": median_error(ours[:, 0], truths[:, -1])}
    for peer in PEERS if truths.shape[1] == 1 else ():  # neither takes a crash
        found = peer_results(peer, name, [HARD[name](seed).threshold for seed in seeds], jobs)
        row[f"{peer}: error"] = median_error(found[:, 3], truths[: len(found), 0])
        row[f"{peer}: ±2σ holds"] = holds(found, truths[: len(found)]).mean()
    return row


def main():
    arguments, rows = options(__doc__), []
    seeds, count = (range(2), 1) if arguments.quick else (range(DESIGNS), None)
    problems = [(name, near) for name in STATES for near in PROBABILITIES][:count]
    references = run_cells(reference, problems, "rare-references", arguments.jobs)
    for (name, near), (threshold, truth) in zip(problems, references, strict=True):
        cells = [(name, threshold, seed) for seed in seeds]
        ours = np.array(run_cells(our_cell, cells, f"rare-{SOURCE}", arguments.jobs))
        peers = {peer: peer_results(peer, name, [threshold] * len(seeds), arguments.jobs) for peer in PEERS}
        rows.append(compare(name, near, truth, ours, peers))
    table = pd.DataFrame(rows)
    groups = {"all": table, "set aside": table[table.iloc[:, 0].str.contains("aside")]}
    summaries = pd.DataFrame([summary(*pair) for pair in groups.items() if len(pair[1])])
    hard = pd.DataFrame([hard_row(name, seeds, arguments.jobs) for name in list(HARD)[:count]])
    publish("rare_events", arguments, table, summaries, "Problems that no smooth model of a few runs describes:", hard)


if __name__ == "__main__":
    main()

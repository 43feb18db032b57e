"""Reliability studies of 150 runs, against AK-SS."""

import time

import numpy as np
import pandas as pd

import uqbands

from .ak_ss import ak_ss
from .harness import LIBRARY, fingerprint, geometric_mean, options, publish, run_cells
from .limit_states import STATES, reference

BUDGET, DESIGNS, PROBABILITIES = 150, 20, (1e-3, 1e-5)
SOURCE = LIBRARY + fingerprint("uqbands/studies/rare/*.py")


def our_cell(name, threshold, seed):
    start, state = time.process_time(), STATES[name]
    study = uqbands.ReliabilityStudy(state.inputs, threshold, budget=BUDGET, seed=seed)
    while len(x := np.array(study.proposeRuns())):
        study.addRuns(x, state.function(x))
    result = study.getResult()
    return result.estimate, *result.bracket, result.runs, time.process_time() - start


def peer_cell(name, threshold, seed):
    return ak_ss(STATES[name].function, STATES[name].law, threshold, BUDGET, seed)


def figures(found, truth):
    estimates, low, high = np.array(found)[:, :3].T
    return (
        np.mean((low <= truth) & (truth <= high)),
        np.median(high / (low + 1e-300)),
        np.median(np.abs(estimates / truth - 1)),
    )


def compare(name, near, truth, ours, theirs):
    (held, ratio, error), (their_held, _, their_error) = figures(ours, truth), figures(theirs, truth)
    label = f"{name} ({STATES[name].inputs.getDimension()})" + ", set aside" * STATES[name].set_aside
    ours, with_our_sampler = np.array(ours), np.median(np.abs(np.array(theirs)[:, 3] / truth - 1))
    return (
        {"limit state (inputs)": label, "P": f"{near:g}", "bracket holds": held, "upper/lower": ratio, "error": error}
        | {"AK-SS' error": their_error, "with our sampler": with_our_sampler, "its ±2σ holds": their_held}
        | {"runs": np.median(ours[:, 3]), "seconds, at most": ours[:, 4].max()}
    )


def summary(label, table):
    columns = {"over AK-SS'": "AK-SS' error", "over AK-SS' with our sampler": "with our sampler"}
    return {"our error": label} | {name: geometric_mean(table["error"] / table[own]) for name, own in columns.items()}


def main():
    arguments, rows = options(__doc__), []
    problems = [(name, near) for name in STATES for near in PROBABILITIES][: 1 if arguments.quick else None]
    references = run_cells(reference, problems, "rare-references", arguments.jobs)
    for (name, near), (threshold, truth) in zip(problems, references, strict=True):
        cells = [(name, threshold, seed) for seed in range(2 if arguments.quick else DESIGNS)]
        theirs = run_cells(peer_cell, cells, "rare-peers", arguments.jobs)
        rows.append(compare(name, near, truth, run_cells(our_cell, cells, f"rare-{SOURCE}", arguments.jobs), theirs))
    table = pd.DataFrame(rows)
    groups = {"all": table, "set aside": table[table.iloc[:, 0].str.contains("aside")]}
    publish("rare_events", arguments, table, pd.DataFrame([summary(*pair) for pair in groups.items() if len(pair[1])]))


if __name__ == "__main__":
    main()

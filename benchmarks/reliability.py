"""Failure-probability brackets, the rigorous bound's rate, and proposed runs against random ones."""

from functools import cache

import numpy as np
import openturns as ot
import pandas as pd
from openturns.usecases import cantilever_beam, four_branch_function, oscillator

import uqbands
from uqbands.means.gp.process import PLAIN

from . import peers
from .harness import LIBRARY, fit, options, publish, run_cells

MODELS = {  # each with the side on which it fails
    "cantilever": (cantilever_beam.CantileverBeam, "above"),
    "four-branch": (four_branch_function.FourBranchModel, "below"),
    "oscillator": (oscillator.Oscillator, "below"),
}
POINTS = 50_000


@cache
def study(name, probability):
    """Return the model, its law, and the threshold that a million true runs pass with this probability."""
    case, fails = MODELS[name][0](), MODELS[name][1]
    ot.RandomGenerator.SetSeed(10**6)
    outputs = np.ravel(case.model(case.distribution.getSample(10**6)))
    return (
        case.model,
        case.distribution,
        float(np.quantile(outputs, 1 - probability if fails == "above" else probability)),
        fails,
    )


def design(model, law, runs, seed):
    ot.RandomGenerator.SetSeed(1000 + seed)
    x = law.getSample(runs)
    return x, model(x)


def bracket_cell(name, band, seed):
    model, law, threshold, fails = study(name, 0.01)
    x, y = design(model, law, 80, seed)
    if band == "uqbands":
        low, high = (
            fit(x, y, seed=seed).computeFailureProbability(threshold, law, fails=fails, size=POINTS, seed=seed).bracket
        )
    else:  # the same allowance for Monte Carlo error
        peer = peers.mapie_cv_plus("OpenTURNS", "absolute", np.array(x), np.ravel(y), 0.9, seed)
        bounds = peers.mapie_bounds(peer, np.array(law.getSample(POINTS)))
        counts = np.sort(np.sum(bounds > threshold if fails == "above" else bounds < threshold, axis=1))
        low, high = (uqbands.metrics.coverage_interval(count, POINTS, 0.99)[end] for end, count in enumerate(counts))
    return {
        "model": name,
        "band": band,
        "holds the truth": low <= 0.01 <= high,
        "upper / lower": high / low if low else np.inf,
    }


def bound_cell(name, confidence, seed):
    model, law, threshold, fails = study(name, 0.2)
    result = fit(*design(model, law, 80, seed), mean=PLAIN, method=uqbands.GPScaled(), calibration=uqbands.Split(0.7))
    found = result.computeFailureProbability(threshold, law, fails=fails, confidence=confidence, size=20_000, seed=seed)
    figures = {"bound": found.bound, "runs alone": found.runs_only_bound}
    return {"model": name, "confidence": confidence, "holds": found.bound is None or found.bound >= 0.2} | figures


def enrichment_cell(name, seed):
    model, law, threshold, fails = study(name, 0.01)
    x, y = design(model, law, 80, seed)

    def width(result):
        low, high = result.computeFailureProbability(threshold, law, fails=fails, seed=seed).bracket
        return high - low

    proposed, random = (uqbands.Enrichment(x, y, law, threshold=threshold, seed=seed) for _ in range(2))
    before, points, others = width(proposed.getResult()), proposed.proposeRuns(20), law.getSample(20)
    after = width(proposed.addRuns(points, model(points))), width(random.addRuns(others, model(others)))
    return {"model": name, "width before": before, "after 20 proposed": after[0], "after 20 random": after[1]}


def main():
    arguments = options(__doc__)
    designs, repeats = (2, 10) if arguments.quick else (20, 200)

    def measure(function, cells):
        return pd.DataFrame(run_cells(function, cells, f"reliability-{function.__name__}-{LIBRARY}", arguments.jobs))

    bands = ("uqbands", "MAPIE around OpenTURNS")
    brackets = measure(
        bracket_cell, [(name, band, seed) for name in MODELS for band in bands for seed in range(designs)]
    )
    brackets = brackets.groupby(["model", "band"], sort=False).agg(
        {"holds the truth": "sum", "upper / lower": "median"}
    )
    bounds = measure(
        bound_cell, [(name, risk, seed) for name in MODELS for risk in (0.5, 0.95) for seed in range(repeats)]
    )
    enriched = measure(enrichment_cell, [(name, seed) for name in list(MODELS)[1:] for seed in range(designs // 2)])
    enriched["narrowing, proposed"] = enriched["width before"] / enriched["after 20 proposed"]
    enriched["narrowing, random"] = enriched["width before"] / enriched["after 20 random"]
    publish(
        "reliability",
        arguments,
        f"Brackets of P = 0.01 from 80 runs, over {designs} designs, with the median ratio of their ends:",
        brackets.reset_index(),
        f"The rigorous bound on P = 0.2 from 80 runs, 56 of them held out; means over {repeats} designs:",
        bounds.groupby(["model", "confidence"], sort=False).mean().reset_index(),
        f"The bracket's width before and after 20 more runs; medians over {designs // 2} designs:",
        enriched.groupby("model", sort=False).median().reset_index(),
    )


if __name__ == "__main__":
    main()

"""Chosen runs against as many random ones, the cost of choosing them, and the learning curve's accuracy."""

from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import openturns as ot
import pandas as pd

import uqbands
from uqbands.conformal.calibrate import calibrate

from .harness import (
    LIBRARY,
    band_figures,
    bounds_of,
    fingerprint,
    fit,
    geometric_mean,
    options,
    publish,
    run_cells,
    timed,
    with_error,
)
from .problems import DETERMINISTIC, SET_ASIDE, TEST_POINTS
from .simulators import TABLES, read_runs

LEVEL = 0.9
VERSION = LIBRARY + fingerprint("uqbands/studies/planning/*.py")
LADDER = 40, 80, 160, 320
STUDIES = (80, True), (160, True), (80, False)  # a budget, and whether the proof is kept
REAL = (
    *("rod_ejection max_power", "rod_ejection burst_width", "rod_ejection max_Tf", "bwr K-eff", "bwr Max3Pin"),
    *("microreactor k", "clogging clogging_rate", "genie_climate SAT"),
    *("building_energy heating", "mitr A-2", "volcano_conduit response_fn_1", "volcano_conduit response_fn_4"),
)
FORMULAS = "ishigami", "borehole", "flood", "cantilever", "peak", "kink", "wing-weight", "stiffened-panel", "piston"


class Problem(NamedTuple):
    population: Any  # a law, or the rows of a table that are not test runs
    simulate: Any
    random: np.ndarray
    x_test: np.ndarray

    def figures(self, result):
        lower, upper = bounds_of(result, self.x_test)
        typical = {"typical width": np.median(upper - lower)}
        return band_figures(self.simulate(self.x_test), lower, upper, LEVEL) | typical


def problem_of(name, seed, data):
    if name in FORMULAS:
        ot.RandomGenerator.SetSeed(seed)
        law = DETERMINISTIC[name].inputs
        random, x_test = (np.array(law.getSample(size)) for size in (LADDER[-1], TEST_POINTS))
        return Problem(law, DETERMINISTIC[name].function, random, x_test)
    simulator, output = name.split()
    table = read_runs(data, simulator).sample(frac=1, random_state=seed)
    x = table.iloc[:, : TABLES[simulator].inputs].to_numpy(float)
    outputs = dict(zip(map(tuple, x), table[output], strict=True))
    x_test, candidates = np.split(x, [len(x) // 3])
    return Problem(candidates, lambda rows: np.array([outputs[tuple(row)] for row in rows]), candidates, x_test)


def is_set_aside(name):
    return name in SET_ASIDE if name in FORMULAS else TABLES[name.split()[0]].set_aside


def groups_of(names):
    return {"all": names, "real": REAL, "formulas": FORMULAS, "set aside": list(filter(is_set_aside, names))}


def random_cell(name, runs, seed, data):
    """The default on the first random runs, which are nested from one size to the next."""
    problem = problem_of(name, seed, data)
    x = problem.random[:runs]
    y = problem.simulate(x)
    seconds, result = timed(lambda: fit(x, y, level=LEVEL, seed=seed))
    row = {"problem": name, "runs": runs, "seed": seed} | problem.figures(result)
    if runs == LADDER[0]:
        curve = result.computeLearningCurve()
        fewest, most = curve.range_for(curve.width / 2)
        row |= {"planned": curve.runs_for(curve.width / 2), "fewest": fewest, "most": most}
    if runs == LADDER[1]:
        row["fits"] = timed(lambda: uqbands.Enrichment.resume(result, problem.population).proposeRuns(10))[0] / seconds
    return row


def study_cell(name, runs, proof, seed, data):
    problem = problem_of(name, seed, data)
    study = uqbands.Enrichment.start(problem.population, runs, seed, level=LEVEL, proof=proof, progress=False)
    while not study.isFinished():
        x = np.array(study.proposeRuns())
        study.addRuns(x, problem.simulate(x))
    result = study.getResult()
    row = {"problem": name, "runs": runs, "proof": proof, "seed": seed} | problem.figures(result)
    if (runs, proof) == STUDIES[0]:
        row["curve"] = result.computeLearningCurve()
    if (runs, proof) == STUDIES[1]:
        row["no head start"] = problem.figures(without_head_start(result))["score"] / row["score"]
    return row


def without_head_start(result):
    band = result.predictor.band
    with patch.object(uqbands.GaussianProcess, "head_start", return_value=()):
        return uqbands.BandResult(calibrate(band.design, band.plan, band.recipe), result.predictor.promise)


def score_tables(studies, random):
    """Return the summaries, and each problem's ratios."""
    baseline = random.groupby(["problem", "runs"])["score"].mean()
    means = studies.groupby(["problem", "runs", "proof"], sort=False)["score"].mean().reset_index()
    means["ratio"] = means["score"] / baseline[list(zip(means["problem"], means["runs"], strict=True))].to_numpy()
    groups = groups_of(list(means["problem"].unique()))
    rows = []
    for (runs, proof), own in means.groupby(["runs", "proof"], sort=False):
        for label, members in groups.items():
            if len(ratios := own[own["problem"].isin(members)]["ratio"]):
                chosen, drawn = (t[(t["runs"] == runs) & t["problem"].isin(members)] for t in (studies, random))
                rows.append(
                    {"runs": runs, "proof": "kept" if proof else "given up", "problems": f"{label} ({len(ratios)})"}
                    | {"score ratio": geometric_mean(ratios), "worst": ratios.max()}
                    | {"coverage": with_error(chosen[chosen["proof"] == proof]["coverage"])}
                    | {"on random runs": drawn["coverage"].mean()}
                )
    means["study"] = means["runs"].astype(str) + np.where(means["proof"], " runs", " runs, no proof")
    return pd.DataFrame(rows), means.pivot_table("ratio", "problem", "study", sort=False).reset_index()


def runs_to_reach(aim, sizes, figures):
    """Interpolate in logarithms between the first size whose figure is at most the aim, and the one before."""
    gaps = np.log(np.asarray(figures, float) / aim)
    if not (place := np.argmax(gaps <= 0)):
        return sizes[0] if gaps[0] <= 0 else np.inf
    pair = [place, place - 1]
    return np.exp(np.interp(0, gaps[pair], np.log(sizes)[pair]))


def runs_to_halve(ladder):
    return runs_to_reach(ladder["typical width"].iloc[0] / 2, ladder["runs"].tolist(), ladder["typical width"])


def curve_sentences(random):
    plans = random[random["runs"] == LADDER[0]].set_index(["problem", "seed"])
    truth = random.groupby(["problem", "seed"]).apply(runs_to_halve)[plans.index]
    by_problem = np.log(pd.DataFrame({"planned": plans["planned"], "truth": truth})).groupby("problem").median()
    gaps = (by_problem["planned"] - by_problem["truth"]).abs()
    near, far, truth = plans[truth < np.inf], plans[truth == np.inf], truth[truth < np.inf]
    factors = np.exp(np.abs(np.log(near["planned"] / truth)))
    return (
        f"From {LADDER[0]} random runs, {len(near)} designs halve their width within {LADDER[-1]} runs. The planned "
        f"number is within a factor of 1.5 of the truth on {np.sum(factors <= 1.5)}, and of 2 on "
        f"{np.sum(factors <= 2)}; its range holds the truth on {np.sum(truth.between(near['fewest'], near['most']))}. "
        f"Of the other {len(far)}, the plan asks for more than {LADDER[-1]} runs on "
        f"{np.sum(far['planned'] > LADDER[-1])}. Over a problem's designs, the median plan is within 1.5 of the median "
        f"truth on {np.sum(gaps <= np.log(1.5))} of {len(gaps)} problems."
    )


def study_sentences(studies):
    """Compare the two budgets: what the head start earns at the larger, and what the smaller's curve foresees."""
    small, large = (
        studies[studies["proof"] & (studies["runs"] == runs)].set_index(["problem", "seed"]) for runs, _ in STUDIES[:2]
    )
    planned = [curve.runs_for(width) for curve, width in zip(small["curve"], large["typical width"], strict=True)]
    factors = np.exp(np.abs(np.log(np.divide(planned, STUDIES[1][0]))))
    printed = [curve.width for curve in small["curve"]] / small["typical width"]
    real, formulas = (geometric_mean(large["no head start"][list(names)]) for names in (REAL, FORMULAS))
    return (
        f"A finished study of {STUDIES[0][0]} runs prints a typical width of {printed.min():.2f} to "
        f"{printed.max():.2f} times that at the test runs. Asked for the width that {STUDIES[1][0]} gave, it plans "
        f"that number within a factor of 1.5 in {np.sum(factors <= 1.5)} of {len(factors)}, and of 2 in "
        f"{np.sum(factors <= 2)}. Without the head start, the score at {STUDIES[1][0]} runs is {real:.2f} times as "
        f"large on real outputs, and {formulas:.2f} times on formulas."
    )


def main():
    arguments = options(__doc__)
    names, seeds = (REAL[:1] + FORMULAS[:1], range(1)) if arguments.quick else (REAL + FORMULAS, range(3))

    def measure(function, settings):
        cells = [(name, *setting, seed, arguments.data) for seed in seeds for name in names for setting in settings]
        return pd.DataFrame(run_cells(function, cells, f"chosen-{function.__name__}-{VERSION}", arguments.jobs))

    studies = measure(study_cell, STUDIES[: 1 if arguments.quick else None])
    random = measure(random_cell, [(runs,) for runs in LADDER[: 2 if arguments.quick else None]])
    summaries, by_problem = score_tables(studies, random)
    cost = (
        f"From a band on {LADDER[1]} random runs, choosing ten more takes {random['fits'].median():.2f} times as long "
        f"as its fit in the median, and {random['fits'].max():.2f} at most."
    )
    later = [] if arguments.quick else [study_sentences(studies)]
    publish("chosen_runs", arguments, summaries, by_problem, cost, curve_sentences(random), *later)


if __name__ == "__main__":
    main()

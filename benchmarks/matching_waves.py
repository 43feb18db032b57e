"""A matching study's region after 100 runs, over the simulator's own, and beside that of 100 random runs."""

import numpy as np
import openturns as ot
import pandas as pd
from scipy.special import ndtri

import uqbands

from .harness import fingerprint, options, publish, run_cells, timed
from .matching import SOURCE, band_of, holds, label, laid_out, rematched, share, uniform
from .matching_peers import Scan
from .matching_problems import PROBLEMS

BUDGET, TRUTHS = 100, 60


def truth_of(problem, number):
    generator = np.random.default_rng([number, 100])
    truth = generator.uniform(size=(1, problem.unknowns))
    return truth, problem.measured(truth)[0] + problem.errors * generator.normal(size=len(problem.errors))


def judged(problem, match, truth):
    """Return whether the region holds the truth, and its volume over the simulator's."""
    starts = np.vstack([ndtri(truth), match.peaks.u[np.argsort(match.peaks.depths)[:3]]])
    exact = Scan(lambda x: (problem.measured(x), 0.0), match.measured, problem.errors, starts, truth)
    return match.contains(ndtri(truth))[0], share(match) / exact.highest_density()[1]


def in_waves(problem, number):
    truth, measured = truth_of(problem, number)
    values, errors, conditions = laid_out(problem, measured), laid_out(problem, problem.errors), None
    if problem.conditions:  # the study must run at the condition to predict at
        values, errors = (np.vstack([table, np.full(table.shape[1], np.nan)]) for table in (values, errors))
        conditions = [*problem.conditions, problem.new_condition]
    if problem.times is not None:
        values, errors = ot.Field(ot.Mesh(problem.times[:, None]), values.T), errors[0]
    study = uqbands.MatchingStudy(uniform(problem.unknowns), values, errors, conditions, BUDGET, number)

    def whole():
        study.run(lambda point: problem.simulator(np.array([point]))[0])
        return study.getResult()

    seconds, posterior = timed(whole)
    low, high = posterior.match.intervals
    row = dict(zip(("region", "volume"), judged(problem, posterior.match, truth), strict=True))
    predicted = holds(posterior, *problem.to_predict, problem.predicted(truth)[0])
    row |= {"intervals": np.mean((low <= truth) & (truth <= high)), "predictions": predicted.mean()}
    return row | {"false alarms": not posterior.is_consistent, "seconds": seconds}


def at_random(problem, count):
    x = np.random.default_rng(0).uniform(size=(BUDGET, problem.inputs))
    given = (
        laid_out(problem, truth_of(problem, 0)[1]),
        laid_out(problem, problem.errors),
        list(problem.conditions) or None,
    )
    first = band_of(x, problem.simulator(x), problem.times).computePosterior(uniform(problem.unknowns), *given)
    truths = (truth_of(problem, number) for number in range(count))
    return [judged(problem, rematched(first, measured), truth) for truth, measured in truths]


def cell(name, way, number):
    return (in_waves if way == "waves" else at_random)(PROBLEMS[name], number)


def summary(name, rows, random):
    means, medians = rows.mean(), rows.median()
    return {
        "problem": name,
        "truths": len(rows),
        "volume, in the median": medians["volume"],
        **means[["region", "intervals", "predictions", "false alarms"]],
        "seconds": medians["seconds"],
        "random runs: volume": np.median(random[:, 1]),
        "and coverage": random[:, 0].mean(),
    }


def main():
    arguments = options(__doc__, only={"nargs": "+", "help": "some of the problems"}, truths={"type": int})
    names = arguments.only or (["hardening"] if arguments.quick else list(PROBLEMS))
    count = arguments.truths or (2 if arguments.quick else TRUTHS)
    cells = [(name, "random", count) for name in names]
    cells += [(name, "waves", number) for number in range(count) for name in names]
    found = run_cells(
        cell, cells, f"matching_waves-{SOURCE}{fingerprint('benchmarks/matching_waves.py')}", arguments.jobs
    )
    random, rows = np.array(found[: len(names)], float), pd.DataFrame(found[len(names) :], dtype=float)
    table = [summary(label(name), rows[place :: len(names)], random[place]) for place, name in enumerate(names)]
    publish("matching_waves", arguments, pd.DataFrame([*table, summary("all", rows, np.vstack(random))]))


if __name__ == "__main__":
    main()

"""Coverage of the default when its runs were chosen: by a finished study of each kind, or in one batch."""

import numpy as np
import openturns as ot
import pandas as pd

import uqbands
from uqbands import metrics

from .audit import LEVELS, PROBLEM_CYCLE, by_level, significantly_below
from .chosen_runs import VERSION
from .harness import bounds_of, fit, options, publish, run_cells
from .problems import PROBLEMS

REPEATS = 18


def started(budget, **aims):
    """Each aim is a function of some outputs, which no study sees."""

    def band(law, simulate, seed):
        y = simulate(np.array(law.getSample(200)))
        study = uqbands.Enrichment.start(law, budget, seed, **{name: aim(y) for name, aim in aims.items()})
        return study.run(lambda point: simulate(np.array([point])))

    return band


def resumed(law, simulate, seed):
    x = np.array(law.getSample(40))
    study = uqbands.Enrichment.resume(fit(x, simulate(x), seed=seed), law)
    return study.run(lambda point: simulate(np.array([point])), 10)


def in_one_batch(law, simulate, seed):
    x = np.array(uqbands.generateDesign(law, 40, seed=seed))
    return fit(x, simulate(x), seed=seed)


KINDS = {
    "a budget of 30": started(30),
    "a budget of 50": started(50),
    "50, near a threshold": started(50, threshold=lambda y: np.quantile(y, 0.9)),
    "at most 60, stopping at a width": started(60, width=np.std),
    "40 random runs and 10 chosen": resumed,
    "30, with no proof": started(30, proof=lambda _: False),
    "`generateDesign` of 40": in_one_batch,
}


def cell(kind, repeat):
    problem, generator = PROBLEMS[PROBLEM_CYCLE[repeat % len(PROBLEM_CYCLE)]], np.random.default_rng(repeat)
    seed = 1000 * list(KINDS).index(kind) + repeat
    ot.RandomGenerator.SetSeed(seed)
    new = np.array(problem.inputs.getSample(1000))
    result, y_new = KINDS[kind](problem.inputs, lambda x: problem.run(x, generator), seed), problem.run(new, generator)
    runs = result.getGuarantee().runs
    return [
        {"design": kind, "runs": runs, "level": level}
        | {"coverage": metrics.coverage(y_new, *bounds_of(result, new, level))}
        for level in LEVELS
        if uqbands.computeRequiredRuns(level) <= runs
    ]


def main():
    arguments = options(__doc__)
    cells = [(kind, repeat) for repeat in range(2 if arguments.quick else REPEATS) for kind in KINDS]
    found = run_cells(cell, cells, f"audit-studies-{VERSION}", arguments.jobs)
    table = pd.DataFrame([row for rows in found for row in rows])
    summaries = [
        {"runs": kind, "calibration runs": rows["runs"].min()} | by_level(rows)
        for kind, rows in table.groupby("design", sort=False)
    ]
    below = f"Each row has {len(cells) // len(KINDS)} designs. Cells significantly below their level: "
    publish("audit_studies", arguments, pd.DataFrame(summaries), f"{below}{significantly_below(table)}.")


if __name__ == "__main__":
    main()

"""What each rule of matching earns: the sizes of its answers without it, over those with it."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from uqbands.plugin.matching.posterior import Posterior

from .harness import fingerprint, geometric_mean, options, patched, publish, run_cells
from .matching import SOURCE, band_of, laid_out, rematched, share, spoiled, uniform
from .matching_problems import PROBLEMS

TRUTHS = 5
NOISES = (1, 1, 12)  # each design's errors, over the problem's. Large ones leave a broad posterior

# For each rule, what to replace in the package to switch it off.
RULES = {
    "nothing": {},
    "heavy tails": {"likelihood._FACTORS": (1,), "likelihood._CHANCES": (1,)},
    "widths that vary": {"likelihood.Likelihood.scales": lambda _, u: np.ones(len(u))},
    "correlation between outputs": {"surrogate.Surrogate._trust": 0.0},
    "its shrinkage": {"surrogate.Surrogate._trust": 1.0},
    "draws of a broad posterior": {"peaks._MIN_EFFECTIVE_POINTS": np.inf},
}
SIZES = "region", "intervals", "predictions"


def figures(problem, posterior, truth):
    new, cells = problem.to_predict
    _, lower, upper = (np.ravel(side)[cells] for side in posterior.predict(new))
    (low, high), predicted = posterior.match.intervals, problem.predicted(truth)[0]
    sizes = share(posterior.match), geometric_mean(high - low), geometric_mean(upper - lower)
    held = posterior.match.contains(ndtri(truth)), (low <= truth) & (truth <= high)
    held += ((lower <= predicted) & (predicted <= upper),)
    return dict(zip(SIZES, sizes, strict=True)) | {
        f"{key} held": np.mean(is_so) for key, is_so in zip(SIZES, held, strict=True)
    }


def cell(name, design):
    problem, generator, rows, found = PROBLEMS[name], np.random.default_rng([design, 29]), [], []
    x, errors = generator.uniform(size=(problem.runs, problem.inputs)), NOISES[design] * problem.errors
    result = band_of(x, problem.simulator(x), problem.times)
    truths = generator.uniform(size=(TRUTHS, problem.unknowns))
    measured = problem.measured(truths) + errors * generator.normal(size=(TRUTHS, len(errors)))
    off = [spoiled(problem, truth[None], generator, np.inf) for truth in truths if NOISES[design] == 1]
    off = [values + errors * generator.normal(size=len(errors)) for values in off]
    given = laid_out(problem, measured[0]), laid_out(problem, errors), list(problem.conditions) or None
    for rule, replacements in RULES.items():
        with patched({f"studies.matching.{target}": value for target, value in replacements.items()}):
            first = result.computePosterior(uniform(problem.unknowns), *given)
            posteriors = (Posterior(rematched(first, values), first.provenance, first.units) for values in measured)
            rows.append(
                pd.DataFrame([figures(problem, *pair) for pair in zip(posteriors, truths[:, None], strict=True)])
            )
            alarms = np.mean([not rematched(first, values).is_consistent for values in off] or np.nan)
        ratios = {key: (rows[-1][key] / rows[0][key]).median() for key in SIZES}
        found.append({"rule": rule, "problem": name, "alarms": alarms} | rows[-1].mean().to_dict() | ratios)
    return found


def summary(rule, rows):
    row = {"without": rule}
    for key in SIZES:
        row[key] = f"{geometric_mean(rows[key]):.2f}, {rows[f'{key} held'].mean():.2f}"
        row[f"worst {key}"] = f"{rows[key].max():.2g}"
    return row | {"alarms": rows["alarms"].mean()}


def main():
    arguments = options(__doc__)
    cells = [(name, design) for name in PROBLEMS if not PROBLEMS[name].set_aside for design in range(len(NOISES))]
    cache = f"matching_ablation-{SOURCE}{fingerprint('benchmarks/matching_ablation.py')}"
    found = run_cells(cell, cells[: 1 if arguments.quick else None], cache, arguments.jobs)
    rows = pd.DataFrame([row for rows in found for row in rows]).groupby("rule", sort=False)
    publish("matching_ablation", arguments, pd.DataFrame([summary(*group) for group in rows]))


if __name__ == "__main__":
    main()

"""How often the 90% intervals of Sobol' indices hold the true ones, and how wide they are."""

import numpy as np
import openturns as ot
import pandas as pd
from scipy.stats import qmc

from .harness import LIBRARY, fingerprint, fit, options, publish, run_cells
from .problems import DETERMINISTIC, Simulator, cube

DESIGNS = {40: 6, 80: 6, 200: 4}
_G = np.array([0, 1, 4.5, 9, 99, 99])
PROBLEMS = {name: DETERMINISTIC[name] for name in ("ishigami", "wing-weight", "borehole")} | {
    "g-function": Simulator(cube(6), lambda x: np.prod((np.abs(4 * x - 2) + _G) / (1 + _G), axis=1))
}


def true_indices(name):
    """OpenTURNS' estimators, on 131,072 quasi-random points of the function itself."""
    problem, size = PROBLEMS[name], 2**17
    count = problem.inputs.getDimension()
    uniform = qmc.Sobol(2 * count, seed=0).random(size).T
    both = [
        np.ravel(problem.inputs.getMarginal(place % count).computeQuantile(own)) for place, own in enumerate(uniform)
    ]
    a, b = np.transpose(both[:count]), np.transpose(both[count:])
    x = np.vstack([a, b, *(np.where(np.arange(count) == place, b, a) for place in range(count))])
    algorithm = ot.JansenSensitivityAlgorithm(x, np.reshape(problem.function(x), (-1, 1)), size)
    return np.array([algorithm.getFirstOrderIndices(), algorithm.getTotalOrderIndices()]).clip(0, 1)


def our_cell(name, runs, seed):
    problem = PROBLEMS[name]
    ot.RandomGenerator.SetSeed(1000 * runs + seed)
    x = np.array(problem.inputs.getSample(runs))
    indices = fit(x, np.ravel(problem.function(x)), seed=seed).computeSobolIndices(problem.inputs, seed=seed)
    intervals = indices.first_order_interval, indices.total_interval
    return np.array([[own.getLowerBound() for own in intervals], [own.getUpperBound() for own in intervals]])


def main():
    arguments, rows = options(__doc__), []
    names, source = list(PROBLEMS)[: 1 if arguments.quick else None], LIBRARY + fingerprint("uqbands/studies/sens*.py")
    for name, truth in zip(
        names, run_cells(true_indices, [(own,) for own in names], "sobol-truths", arguments.jobs), strict=True
    ):
        for runs, count in ({40: 1} if arguments.quick else DESIGNS).items():
            cells = [(name, runs, seed) for seed in range(count)]
            lower, upper = np.array(run_cells(our_cell, cells, f"sobol-{source}", arguments.jobs)).swapaxes(0, 1)
            held = (lower - 1e-5 <= truth) & (truth <= upper + 1e-5)  # the reference's own error
            rows.append(
                {
                    "function": name,
                    "runs": runs,
                    "indices held": held.mean(),
                    "of those above 0.05": held[:, truth > 0.05].mean(),
                }
                | {"mean width": np.mean(upper - lower), "of those": np.mean((upper - lower)[:, truth > 0.05])}
            )
    publish("sobol", arguments, pd.DataFrame(rows))


if __name__ == "__main__":
    main()

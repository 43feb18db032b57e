"""How often the 90% intervals of Sobol' indices and Shapley effects hold the true ones, and how wide they are."""

import time

import numpy as np
import openturns as ot
import pandas as pd

from .fields import fit_field
from .harness import LIBRARY, fingerprint, fit, options, publish, run_cells, timed
from .known_shares import KNOWN, TIMES, ringing, true_shares
from .problems import cube

DESIGNS, MATERIAL = {40: 8, 80: 8, 160: 4}, 0.05


def fitted(known, runs, seed):
    ot.RandomGenerator.SetSeed(1000 * runs + seed)
    y = known.function(x := np.array(known.law.getSample(runs)))
    return fit(x, y, seed=seed) if known.times is None else fit_field(x, y, mesh=known.times, seed=seed)


def judged(known, result, seed):
    """Return a row for each share: of single inputs, and then with the first and the third in one group."""
    count, rows = known.law.getDimension(), []
    for groups in ([[place] for place in range(count)], [[0, 2], [1], *([place] for place in range(3, count))]):
        truths, found = true_shares(known, groups), [result.computeShapleyEffects(known.law, groups, seed=seed)]
        if known.law.hasIndependentCopula():
            found.append(result.computeSobolIndices(known.law, groups, second_order=True, seed=seed))
        for label, kind in (pair for own in found for pair in own.analysis.kinds.items()):
            table = np.array([truths[label], *kind.table])[:, : None if len(groups) == count else 1]
            rows += [(label, *row) for row in table.reshape(4, -1).T]
    return pd.DataFrame(rows, columns=["kind", "truth", "value", "lower", "upper"])


def cell(name, runs, seed):
    return judged(KNOWN[name], fitted(KNOWN[name], runs, seed), seed).assign(function=name, runs=runs)


def summary(rows):
    """The excess is the factor by which the intervals could shrink around their estimates, and hold nine in ten.

    It leaves out the small shares, since a true zero lies on its bound however wide the interval is.
    """
    errors = rows.truth - rows.value
    needed = (errors.abs() - 1e-9) / (np.where(errors > 0, rows.upper - rows.value, rows.value - rows.lower) + 1e-12)
    is_material = rows.truth > MATERIAL
    return pd.Series(
        {
            "held": np.mean(needed <= 1),
            f"above {MATERIAL}: held": np.mean(needed[is_material] <= 1),
            "their excess width": 1 / needed[is_material].quantile(0.9),
            "their mean width": (rows.upper - rows.lower)[is_material].mean(),
        }
    )


def seconds():
    """Time each analysis at 80 runs of ten inputs."""
    law, x = cube(10), np.random.default_rng(0).uniform(size=(80, 10))
    dependent = ot.JointDistribution([ot.Uniform(0, 1)] * 10, KNOWN["linear Gaussian"].law.getCopula())
    y = KNOWN["g-function of 10*"].function(x)
    for name, result in {
        "a scalar": fit(x, y),
        "a curve": fit_field(x, ringing(x) * y[:, None] ** 0.5, mesh=TIMES),
    }.items():
        calls = {
            "Sobol' indices (s)": lambda result=result: result.computeSobolIndices(law),
            "with the second order": lambda result=result: result.computeSobolIndices(law, second_order=True),
            "Shapley effects": lambda result=result: result.computeShapleyEffects(dependent),
        }
        yield {"80 runs of ten inputs": name} | {
            label: timed(call, clock=time.perf_counter)[0] for label, call in calls.items()
        }


def main():
    arguments = options(__doc__)
    designs = {40: 1} if arguments.quick else DESIGNS
    names = ["Ishigami"] if arguments.quick else KNOWN
    cells = [(name, runs, seed) for name in names for runs, count in designs.items() for seed in range(count)]
    source = fingerprint("uqbands/studies/sensitivity/*.py", "benchmarks/sobol.py", "benchmarks/known_shares.py")
    rows = pd.concat(run_cells(cell, cells, f"sobol-{LIBRARY}{source}", arguments.jobs), ignore_index=True)
    tables = (rows.groupby(key, sort=False).apply(summary).reset_index() for key in ("function", "kind", "runs"))
    publish("sobol", arguments, *tables, pd.DataFrame(seconds()))


if __name__ == "__main__":
    main()

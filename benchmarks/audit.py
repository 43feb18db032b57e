"""Coverage of every method and calibration, on random, Latin hypercube and Sobol' designs."""

import numpy as np
import openturns as ot
import pandas as pd
from scipy import stats

import uqbands
from uqbands import metrics
from uqbands.means.gp.process import PLAIN

from .harness import LIBRARY, bounds_of, fit, options, publish, run_cells, with_error
from .problems import PROBLEMS

LEVELS = (0.8, 0.9, 0.95, 0.99)
DESIGNS = ("random", "Latin hypercube", "Sobol'")
PROBLEM_CYCLE = ("ishigami", "skewed", "step", "heavy-tailed", "piston", "kink")
METHODS = {
    "ResidualKSoS": {"method": uqbands.ResidualKSoS(), "mean": PLAIN},
    "GPScaled": {"method": uqbands.GPScaled(), "mean": PLAIN},
    "ConstantWidth": {"method": uqbands.ConstantWidth(), "mean": PLAIN},
    "CQR": {"method": uqbands.CQR(trees=60)},
    "CaliPSo": {"method": uqbands.CaliPSo(epochs=40), "mean": PLAIN},
    "KSoS": {"method": uqbands.KSoS()},
}
CALIBRATIONS = {"split": uqbands.Split(0.5), "CV+": uqbands.CVPlus(5)}


def experiment(design, inputs, runs):
    if design == "Sobol'":
        sequence = ot.LowDiscrepancyExperiment(ot.SobolSequence(), inputs, runs)
        sequence.setRandomize(True)
        return sequence.generate()
    return inputs.getSample(runs) if design == "random" else ot.LHSExperiment(inputs, runs).generate()


def cell(method, calibration, design, runs, repeat):
    problem, seed = (
        PROBLEMS[PROBLEM_CYCLE[repeat % len(PROBLEM_CYCLE)]],
        1000 * runs + 3 * repeat + DESIGNS.index(design),
    )
    ot.RandomGenerator.SetSeed(seed)
    generator = np.random.default_rng(seed)
    x, new = np.array(experiment(design, problem.inputs, runs)), np.array(problem.inputs.getSample(1000))
    choices = {} if method == "default" else METHODS[method] | {"calibration": CALIBRATIONS[calibration]}
    result, y_new = fit(x, problem.run(x, generator), seed=seed, **choices), problem.run(new, generator)
    levels = [level for level in LEVELS if uqbands.computeRequiredRuns(level) <= result.getGuarantee().runs]
    key = {"method": method, "calibration": calibration, "design": design, "runs": runs}
    return [
        key | {"level": level, "coverage": metrics.coverage(y_new, *bounds_of(result, new, level))} for level in levels
    ]


def significantly_below(table):
    """Count the cells that Holm's procedure rejects at 5%, by one-sided t-tests."""
    cells = table.groupby(["design", "runs", "level"])["coverage"]
    p_values = np.sort([stats.ttest_1samp(values, key[-1], alternative="less").pvalue for key, values in cells])
    return f"{np.cumprod(p_values < 0.05 / np.arange(len(p_values), 0, -1)).sum()} of {len(p_values)}"


def by_level(table):
    return {f"level {level}": with_error(values) for level, values in table.groupby("level")["coverage"]}


def main():
    arguments = options(__doc__)
    plan = {("default", "CV+"): {20: 18, 50: 12, 100: 6, 200: 6}}
    for method in METHODS:
        for calibration in CALIBRATIONS:
            repeats = 24 if method in ("GPScaled", "ConstantWidth") else 12 if calibration == "split" else 4
            sizes = (50, 200) if method == "CaliPSo" else (20, 50, 200)  # it needs 25 runs to train
            plan[method, calibration] = dict.fromkeys(sizes, repeats // 2 if method == "KSoS" else repeats)
    if arguments.quick:
        plan = {key: {50: 2} for key in plan if key[0] in ("default", "GPScaled")}
    cells = [
        (*key, design, runs, repeat)
        for key, sizes in plan.items()
        for runs, repeats in sizes.items()
        for design in DESIGNS
        for repeat in range(repeats)
    ]
    table = pd.DataFrame([row for rows in run_cells(cell, cells, f"audit-{LIBRARY}", arguments.jobs) for row in rows])
    overall = [
        {"method": method, "calibration": calibration, "fits": np.sum(rows["level"] == 0.9)}
        | by_level(rows)
        | {"cells below": significantly_below(rows)}
        for (method, calibration), rows in table.groupby(["method", "calibration"], sort=False)
    ]
    default = table[table["method"] == "default"].groupby(["design", "runs"], sort=False)
    detail = [{"design": design, "runs": runs} | by_level(rows) for (design, runs), rows in default]
    publish("audit", arguments, pd.DataFrame(overall), "The default, cell by cell:", pd.DataFrame(detail))


if __name__ == "__main__":
    main()

"""Coverage of every method and calibration on random designs, and of the default on other patterns."""

import numpy as np
import openturns as ot
import pandas as pd
from scipy import stats

import uqbands
from uqbands import metrics
from uqbands.data.patterns.recognition import recognise
from uqbands.means.gp.process import PLAIN

from . import designs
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
# Each pattern's runs, in three inputs. New points are drawn like them for the last, and uniformly for the others.
PATTERNS = {
    "3³ grid": lambda _: designs.grid(3, 3, 3),
    "4³ grid, a tenth missing": lambda generator: generator.permutation(designs.grid(4, 4, 4))[:58],
    "5³ grid": lambda _: designs.grid(5, 5, 5),
    "4 levels beside 2 random inputs": lambda generator: np.c_[
        np.tile(designs.grid(4), (12, 1)), generator.random((48, 2))
    ],
    "15 runs × 8 time steps": lambda generator: designs.time_steps(generator, 15, 8),
    "15 runs × 2 to 8 time steps": lambda generator: designs.time_steps(generator, 15, 8, times="unequal"),
    "20 runs and a rounded copy": lambda generator: designs.rounded_copies(generator, 20),
    "15 runs with finite differences": lambda generator: designs.stencils(generator, 15),
    "60 runs, 30% on one point": lambda generator: designs.with_atom(generator, 60, 3),
}
FUNCTIONS = (
    lambda x: np.sin(4 * x[:, 0]) + x[:, 1] * np.exp(x[:, 2]),
    lambda x: np.abs(x[:, 0] - 0.4) + x[:, 1] * x[:, 2] ** 3,
    lambda x: np.exp(-8 * np.sum((x - 0.4) ** 2, axis=1)),
    lambda x: np.sqrt(x[:, 0] + 0.05) / (0.3 + x[:, 1]) + np.cos(5 * x[:, 2] * x[:, 1]),
)


def experiment(design, inputs, runs):
    if design == "Sobol'":
        sequence = ot.LowDiscrepancyExperiment(ot.SobolSequence(), inputs, runs)
        sequence.setRandomize(True)
        return sequence.generate()
    return inputs.getSample(runs) if design == "random" else ot.LHSExperiment(inputs, runs).generate()


def cell(method, calibration, design, runs, repeat):
    problem = PROBLEMS[PROBLEM_CYCLE[repeat % len(PROBLEM_CYCLE)]]
    seed = 1000 * runs + 3 * repeat + DESIGNS.index(design)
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


def pattern_cell(pattern, calibration, repeat):
    """The default. A grid has no chance in it, so each repeat also shifts and turns the function."""
    generator = np.random.default_rng(repeat)
    x, order, shift = PATTERNS[pattern](generator), generator.permutation(3), 0.2 * generator.random(3)
    has_atom = pattern == list(PATTERNS)[-1]
    new = designs.with_atom(generator, 1000, 3) if has_atom else generator.random((1000, 3))
    y, y_new = (
        FUNCTIONS[repeat % len(FUNCTIONS)](own[:, order] + shift) + has_atom * ~own.any(axis=1) for own in (x, new)
    )
    result = fit(x, y, seed=repeat, calibration=uqbands.Split() if calibration == "split" else None)
    lower, upper = bounds_of(result, new, 0.9)
    return {
        "design": pattern,
        "calibration": calibration,
        "taken for": result.getGuarantee().design,
        "coverage": metrics.coverage(y_new, lower, upper),
        "width": metrics.sharpness(lower, upper, y_new),
    }


def pattern_table(arguments):
    cells = [
        (pattern, calibration, repeat)
        for pattern in PATTERNS
        for calibration in (("CV+",) if arguments.quick else ("CV+", "split"))
        for repeat in range(1 if arguments.quick else 8 if calibration == "CV+" else 16)
    ]
    table = pd.DataFrame(run_cells(pattern_cell, cells, f"audit-patterns-{LIBRARY}", arguments.jobs))
    return pd.DataFrame(
        {
            "design": design,
            "calibration": calibration,
            "taken for": ", ".join(sorted(set(rows["taken for"]))),
            "coverage": with_error(rows["coverage"]),
            "median width, in output ranges": f"{rows['width'].median():.2g}",
        }
        for (design, calibration), rows in table.groupby(["design", "calibration"], sort=False)
    )


def recognition_table(count):
    def is_misjudged(x):
        every = np.ones(len(x), bool)
        return recognise(x, ("",) * x.shape[1], every, every, None).pattern.name != "random"

    misjudged = {
        sampler: sum(is_misjudged(designs.ordinary_design(sampler, 1000 + seed)) for seed in range(count))
        for sampler in designs.SAMPLERS
    }
    return pd.DataFrame(
        {"design": sampler, "designs": count, "taken for something else": f"{wrong} ({wrong / count:.1%})"}
        for sampler, wrong in misjudged.items()
    )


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
    publish(
        "audit",
        arguments,
        pd.DataFrame(overall),
        "The default, cell by cell:",
        pd.DataFrame(detail),
        "The default at level 0.9, on designs that are no random sample:",
        pattern_table(arguments),
        f"Ordinary designs of 10 to 500 runs, 1 to 20 inputs and {len(designs.MARGINALS)} kinds of marginals:",
        recognition_table(60 if arguments.quick else 1200),
    )


if __name__ == "__main__":
    main()

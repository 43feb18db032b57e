"""How often FORM converges on the default's mean and upper bound, with OpenTURNS' own settings."""

import numpy as np
import openturns as ot
import pandas as pd

from .harness import LIBRARY, bounds_of, fit, options, publish, run_cells
from .problems import PROBLEMS, Simulator

MODELS = {
    "curved": Simulator(
        ot.Normal(4), lambda x: x @ [1, 0.5, 0, 0.2] + 0.1 * x[:, 0] * x[:, 1] + 0.4 * np.sin(2 * x[:, 2])
    ),
    "rippled": Simulator(
        ot.Normal(3), lambda x: np.exp(0.3 * x[:, 0]) + 0.3 * x[:, 1] + 0.05 * np.sin(37 * x.sum(axis=1))
    ),
    **{name: PROBLEMS[name] for name in ("borehole", "cantilever", "piston")},
}


def converges(solver, function, law, threshold):
    solver.setStartingPoint(law.getMean())
    event = ot.ThresholdEvent(ot.CompositeRandomVector(function, ot.RandomVector(law)), ot.Greater(), threshold)
    try:
        ot.FORM(solver, event).run()
    except RuntimeError:
        return False
    return True


def cell(name, runs, seed):
    ot.Log.Show(ot.Log.NONE)
    draw = MODELS[name].draw(runs, seed)
    result, law = fit(draw.x, draw.y, seed=seed), MODELS[name].inputs
    smooth, (lower, upper) = result.getUpperBound(smooth=True), bounds_of(result, draw.x_test)
    functions = {"the mean": result.getMetaModel(), "the bound": result.getUpperBound(), "`smooth=True`": smooth}
    moved = np.median(np.abs(np.ravel(smooth(draw.x_test)) - upper) / (upper - lower))
    return [
        {
            "function": label,
            "solver": solver.__name__,
            "converges": converges(solver(), function, law, threshold),
            "moved": moved,
        }
        for label, function in functions.items()
        for solver in (ot.AbdoRackwitz, ot.SQP)
        for threshold in np.quantile(draw.y_test, [0.9, 0.97, 0.99])
    ]


def main():
    arguments = options(__doc__)
    sizes, repeats = ((25,), 1) if arguments.quick else ((25, 50, 100), 2)
    cells = [(name, runs, seed) for name in MODELS for runs in sizes for seed in range(repeats)]
    table = pd.DataFrame([row for rows in run_cells(cell, cells, f"form-{LIBRARY}", arguments.jobs) for row in rows])
    counts = table.groupby(["function", "solver"], sort=False)["converges"].agg(
        lambda own: f"{own.sum()} of {len(own)}"
    )
    moved = f"Smoothing moves the bound by {table['moved'].median():.1%} of the band's width, in the median."
    publish("form", arguments, counts.unstack(sort=False).reset_index(), moved)


if __name__ == "__main__":
    main()

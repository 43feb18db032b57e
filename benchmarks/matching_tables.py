"""Regions for the inputs of two real simulators, whose held-out runs stand for the truth."""

from functools import cache

import numpy as np
import pandas as pd

from uqbands.plugin.matching.posterior import Posterior

from .harness import fingerprint, fit, options, run_cells
from .matching import SOURCE, compared, holds, publish_tables, rematched, surrogate_model, uniform

TRUTHS = 200
# For each: its file, its number of inputs, the runs of a design, and the number of designs.
REAL = {"flyer_plate": ("flyer_plate.csv.gz", 11, 120, 4), "jetscape": ("jetscape.csv", 5, 60, 7)}


@cache
def real_runs(data, name):
    """Return the inputs in the unit cube, the outputs, and the errors: CMS's, or 1% of the measured velocities."""
    file, inputs, *_ = REAL[name]
    runs, measured = (pd.read_csv(data / "simulators" / table) for table in (file, f"{name}_measured.csv"))
    x, margin = runs.to_numpy()[:, :inputs], 0.5 / len(runs)
    errors = np.hypot(measured.stat_high, measured.sys_high) if name == "jetscape" else 0.01 * measured.iloc[0]
    return (
        margin + (1 - 2 * margin) * (x - x.min(axis=0)) / np.ptp(x, axis=0),
        runs.to_numpy()[:, inputs:],
        errors.to_numpy(),
    )


def cell(name, design, count, data):
    """Runs that the band never saw stand for the truth. The last output is left to be predicted."""
    (x, y, errors), generator, rows = real_runs(data, name), np.random.default_rng([design, 28]), []
    size, designs = REAL[name][2:]
    tests, others = np.split(
        np.roll(np.random.default_rng(0).permutation(len(x)), design * len(x) // designs), [len(x) // designs]
    )
    result, errors = fit(x[others[:size]], y[others[:size]]), errors[:-1]
    model = surrogate_model(result, lambda x, function: function(x)[:, :-1])
    first = result.computePosterior(uniform(x.shape[1]), [*y[others[0], :-1], np.nan], [*errors, np.nan], seed=design)
    for number, run in enumerate(np.resize(tests, count)):
        measured = y[run, :-1] + errors * generator.normal(size=len(errors))
        posterior = Posterior(rematched(first, measured), first.provenance, first.units)
        row = compared(posterior, model, measured, errors, x[run], number < count // 5 or not number)
        rows.append(row | {("uqbands", "predictions"): holds(posterior, None, [-1], y[run, -1])})
    return rows


def label(name):
    return name + "*" * (name == "jetscape")


def main():
    arguments = options(__doc__)
    cells = [
        (name, design, -(-TRUTHS // designs), arguments.data)
        for name, (*_, designs) in REAL.items()
        for design in range(designs)
    ]
    cells = [("jetscape", 0, 4, arguments.data)] if arguments.quick else cells
    found = run_cells(
        cell, cells, f"matching_tables-{SOURCE}{fingerprint('benchmarks/matching_tables.py')}", arguments.jobs
    )
    publish_tables("matching_tables", arguments, cells, found, label)


if __name__ == "__main__":
    main()

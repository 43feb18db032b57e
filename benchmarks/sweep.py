"""Newton on random awkward problems: exceptions, false certificates, missed tolerances."""

import time
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd

from uqbands import ksos
from uqbands.numerics.kernels import matern52

from .harness import LIBRARY, options, publish, run_cells

CHECKED_RUNS = 40  # up to this size, cvxpy gives an independent feasible value


def random_problem(seed, most_runs):
    """Residuals that are zero, equal or Cauchy; extreme scales and lengthscales; repeated inputs; b or λ₁ at 0."""
    generator = np.random.default_rng(seed)
    count, dimension = int(9 * (most_runs / 9) ** generator.random()), int(generator.choice([1, 2, 4, 8, 20]))
    x = generator.uniform(-1.7, 1.7, (count, dimension))
    if generator.random() < 0.15:
        x[count // 2 :] = x[: count - count // 2]
    signal, normal = np.sin(2 * x[:, 0]), generator.normal(size=count)
    kinds = [normal * (0.2 + np.abs(x[:, 0])), normal, signal, normal * (generator.random(count) < 0.2), np.ones(count)]
    kind, joint = generator.integers(6), generator.random() < 0.5
    y = [*kinds, generator.standard_cauchy(count)][kind]
    y = (signal + 0.3 * y if joint else y) * generator.choice([1, 1, 1, 1e-6, 1e3])
    settings = {
        "band_scale": np.sqrt(dimension) * 0.05 * 1000 ** generator.random(),
        "b": generator.choice([0.0, 1.0, 10.0, 100.0]),
        "lambda1": generator.choice([0.0, 1.0, 1.0, 1.0]),
    }
    if generator.random() < 0.5:
        settings["cap"] = max(settings["b"], 1) / (0.2 * count)
    if joint:
        scale = np.sqrt(dimension) * generator.choice([0.5, 1.5, 4])
        gram = matern52(x / scale, x / scale)
        alpha = np.linalg.solve(gram + (1e-6 if kind == 2 else 0.1) * np.eye(count), y)
        settings |= {
            "mean_scale": scale,
            "norm_bound": abs(alpha @ gram @ alpha),
            "a": generator.choice([0, 0, 10, 1000]),
        }
    return x, y, settings


def cell(seed, most_runs):
    x, y, settings = random_problem(seed, most_runs)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        start = time.process_time()
        solution = ksos.solve(x, y, **settings)
        seconds, feasible = time.process_time() - start, solution.objective
        if len(y) <= CHECKED_RUNS:
            with suppress(RuntimeError):  # cvxpy gives up on a few
                feasible = min(feasible, ksos.solve(x, y, solver="sdp", **settings).objective)
    false = solution.lower_bound > feasible * (1 + 1e-7) + 1e-30
    return {"joint": "a" in settings, "missed": not solution.converged, "false": false, "seconds": seconds}


def main():
    arguments = options(__doc__)
    cells = [(seed, 100) for seed in range(30)] if arguments.quick else [(seed, 1000) for seed in range(400)]
    groups = pd.DataFrame(run_cells(cell, cells, f"sweep-{LIBRARY}", arguments.jobs)).groupby("joint")
    rows = [
        {"problem": "joint" if joint else "fixed residuals", "solved with no exception": len(table)}
        | {"false certificates": table["false"].sum(), "gap above 1e-4, and said so": table["missed"].sum()}
        | {"median seconds": table["seconds"].median(), "over 2 s": (table["seconds"] > 2).sum()}
        for joint, table in groups
    ]
    publish("sweep", arguments, pd.DataFrame(rows))


if __name__ == "__main__":
    main()

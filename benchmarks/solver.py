"""Newton against a dense eigendecomposition and against the authors' accelerated gradient, on one thread."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import uqbands
from uqbands import ksos
from uqbands.means.gp.process import PLAIN
from uqbands.numerics.kernels import matern52
from uqbands.protocols import Runs

from .harness import geometric_mean, options, publish, timed


def runs(count, dimension):
    generator = np.random.default_rng([count, dimension])
    x = generator.uniform(-(3**0.5), 3**0.5, (count, dimension))
    y = np.sin(2 * x[:, 0]) + 0.5 * np.cos(x).sum(axis=1) + (0.2 + 0.3 * np.abs(x[:, 0])) * generator.normal(size=count)
    return Runs(x, (y - y.mean()) / y.std(), np.arange(count))


def joint_settings(data, scale, noise):
    gram = matern52(data.x / scale, data.x / scale)
    alpha = np.linalg.solve(gram + noise * np.eye(len(gram)), data.y)
    return {"mean_scale": scale, "norm_bound": alpha @ gram @ alpha}


def against_eigh(count):
    data, scale = runs(count, 8), 1.5 * 8**0.5
    noise = uqbands.GaussianProcess("matern52", "constant", False, lengthscales=scale).regress(data, 0).members[0].noise
    joint, gram = joint_settings(data, scale, noise), matern52(data.x / scale, data.x / scale)
    cases = {
        "joint, a = 0": joint,
        "joint, a = 1000": joint | {"a": 1000},
        "fixed residuals, hard": {},
        "fixed residuals, soft": {"b": 100, "cap": 100 / (0.2 * count)},
    }
    rows = []
    for label, settings in cases.items():
        eigh = timed(partial(np.linalg.eigh, gram), 3)[0]
        seconds, solution = timed(partial(ksos.solve, data.x, data.y, band_scale=scale, **settings), 3)
        rows.append({"problem": label, "gap": solution.gap, "seconds": seconds, "in eigh calls": seconds / eigh})
    return pd.DataFrame(rows)


def against_agd(count, dimension, patience):
    """Solve at the lengthscales that KSoS tunes. Stop "agd" once it has taken about `patience` times as long."""
    data = runs(count, dimension)
    search_seconds, family = timed(partial(uqbands.KSoS().fit, data, PLAIN, 0.9, 0))
    process = family.process
    settings = joint_settings(data, process.lengthscales(), process.members[0].noise)
    band_scale = family.scaling.scale / np.maximum(family.band_rates, 1e-9)
    solve = partial(ksos.solve, data.x, data.y, band_scale=band_scale, **settings)
    newton = timed(solve, 3)[0]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        short, longer = (timed(partial(solve, solver="agd", max_steps=steps))[0] for steps in (5, 15))
        steps = int(np.clip(patience * newton / max((longer - short) / 10, 1e-5), 20, 20_000))
        seconds, solution = timed(partial(solve, solver="agd", max_steps=steps))
    row = {"runs": count, "inputs": dimension, "Newton, s": newton, "agd, s": seconds, "agd's steps": solution.steps}
    row |= {"agd's gap": solution.gap, "stopped early": "" if solution.converged else "yes", "ratio": seconds / newton}
    return row | {"whole KSoS fit, in agd steps": search_seconds / (seconds / solution.steps)}


@threadpool_limits.wrap(limits=1)
def main():
    arguments = options(__doc__)
    sizes = {100: 20} if arguments.quick else {500: 100, 2000: 100}
    table = pd.DataFrame([against_agd(count, dimension, sizes[count]) for count in sizes for dimension in (1, 4, 8)])
    means = [f"{geometric_mean(rows['ratio']):.0f} at {count:,} runs" for count, rows in table.groupby("runs")]
    first = "`ksos.solve` at 2,000 runs and 8 inputs, lengthscales 1.5√8, kernels and features included:"
    second = f"Time of `agd` over Newton's, to a gap of 1e-4. Geometric means: {' and '.join(means)}."
    publish("solver", arguments, first, against_eigh(200 if arguments.quick else 2000), second, table)


if __name__ == "__main__":
    main()

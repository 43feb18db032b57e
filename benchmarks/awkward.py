"""The default against the plain process, on awkward problems drawn at random."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import uqbands
from uqbands.means.gp.process import PLAIN

from .harness import LIBRARY, band_figures, bounds_of, fit, geometric_mean, options, publish, run_cells
from .problems import Draw

LEVEL, TEST_POINTS = 0.9, 2000
FAR = 5  # ranges of the runs' outputs


class Base(NamedTuple):
    """A smooth function of standardised inputs `z`, with zero mean and unit variance, and another like it."""

    z: np.ndarray
    y: np.ndarray
    other: np.ndarray
    rng: np.random.Generator

    def share(self, low, high):
        return np.quantile(self.y, self.rng.uniform(low, high))


def second_mode(base):
    """Another mechanism takes over on 2% to 25% of the inputs."""
    rival = base.rng.uniform(1.5, 4) * base.other
    return np.maximum(base.y, rival - np.quantile(rival - base.y, base.rng.uniform(0.75, 0.98)))


def stepped(base):
    step = base.y > base.share(0.2, 0.85)
    return step + base.rng.choice([0.0, 0.05, 0.3]) * base.other


OUTPUTS: dict[str, Callable[[Base], np.ndarray]] = {
    "clipped": lambda base: np.maximum(base.rng.choice([-1, 1]) * base.y - base.rng.uniform(-0.8, 0.9), 0),
    "saturated": lambda base: np.tanh(base.rng.uniform(1, 5) * (base.y - base.share(0.15, 0.85))),
    "stepped": stepped,
    "rounded": lambda base: np.round(base.y * base.rng.uniform(0.7, 8)),
    "many decades": lambda base: 10 ** (base.rng.uniform(3, 12) * base.y / np.ptp(base.y)),
    "second mode": second_mode,
    "heavy-tailed inputs": lambda base: base.y,
}


def smooth_function(z, rng):
    """A few waves along random directions, a trend and an interaction, in which some inputs matter far more."""
    dimension = z.shape[1]
    importance = rng.permutation(rng.uniform(0.4, 0.9) ** np.arange(dimension))
    y = z @ (importance * rng.normal(size=dimension))
    for _ in range(3):
        direction = importance * rng.normal(size=dimension) * (rng.uniform(size=dimension) < 0.6)
        phase = z @ direction / (np.linalg.norm(direction) or 1) * rng.uniform(0.4, 1.6)
        y = y + rng.uniform(0.2, 1) * np.sin(phase + rng.uniform(0, 7))
    first, second = rng.choice(dimension, 2, p=importance / importance.sum())
    y = y + rng.uniform(0, 0.4) * z[:, first] * z[:, second]
    return (y - y.mean()) / y.std()


def heavy_tailed(rng, shape):
    """Return inputs, and what the output is smooth in: themselves, or their logarithms."""
    normal, law = rng.normal(size=shape), rng.integers(4)
    if law == 0:
        x = rng.standard_t(3, shape)
        return x, np.arcsinh(x) if rng.uniform() < 0.5 else x / 2
    if law == 1:
        return np.exp(normal), np.exp(normal) / 2
    exponents = normal if law == 2 else rng.uniform(-1.7, 1.7, shape)
    return np.exp(rng.uniform(1, 4, shape[1]) * exponents), exponents


def problem(seed):
    """Return the kind of problem, and its runs: 20 to 120 of them, with 1 to 10 inputs."""
    rng, kind = np.random.default_rng(seed), list(OUTPUTS)[seed % len(OUTPUTS)]
    runs, inputs = round(20 * 6 ** rng.uniform()), int(rng.integers(1, 11))
    shape = runs + TEST_POINTS, inputs
    if kind == "heavy-tailed inputs":
        x, z = heavy_tailed(rng, shape)
    else:
        x = z = rng.normal(size=shape) if rng.uniform() < 0.3 else rng.uniform(-1.7, 1.7, shape)
    y = OUTPUTS[kind](Base(z, smooth_function(z, rng), smooth_function(z, rng), rng))
    return kind, Draw(x[:runs], y[:runs], x[runs:], y[runs:])


def far_bounds(y, y_test, lower, upper):
    """Tell whether a bound lies far from the runs' outputs `y`, and whether it does so where the simulator does not."""
    bottom, top = y.min() - FAR * np.ptp(y), y.max() + FAR * np.ptp(y)
    far = (lower < bottom) | (upper > top)
    # Some simulators really go that far: the run is then at least halfway to the bound.
    followed = np.where(upper > top, y_test > (y.max() + upper) / 2, y_test < (y.min() + lower) / 2)
    return far.any(), (far & ~followed).any()


def figures(draw, seed, **choices):
    lower, upper = bounds_of(fit(draw.x, draw.y, level=LEVEL, seed=seed, **choices), draw.x_test)
    far, astray = far_bounds(draw.y, draw.y_test, lower, upper)
    return band_figures(draw.y_test, lower, upper, LEVEL) | {"far": far, "astray": astray}


def cell(seed):
    kind, draw = problem(seed)
    ours, plain = figures(draw, seed), figures(draw, seed, mean=PLAIN, method=uqbands.GPScaled())
    return {
        "kind": kind,
        "ratio": ours["score"] / plain["score"],
        "far": ours["far"] and not plain["far"],
        "astray": ours["astray"] and not plain["far"],
        "coverage": ours["coverage"],
        "plain coverage": plain["coverage"],
    }


def summary(label, rows):
    return {
        "problems": f"{label} ({len(rows)})",
        "score ratio": geometric_mean(rows["ratio"]),
        "worst": rows["ratio"].max(),
        "above 1.25": np.sum(rows["ratio"] > 1.25),
        "above 2": np.sum(rows["ratio"] > 2),
        "far bounds": rows["far"].sum(),
        "of which the simulator is not there": rows["astray"].sum(),
        "coverage": rows["coverage"].mean(),
        "plain coverage": rows["plain coverage"].mean(),
    }


def main():
    arguments = options(__doc__, first={"type": int, "default": 70_000, "help": "the first problem's seed"})
    cells = [(arguments.first + place,) for place in range(14 if arguments.quick else 350)]
    table = pd.DataFrame(run_cells(cell, cells, f"awkward-{LIBRARY}", arguments.jobs))
    rows = [summary("all", table), *(summary(kind, rows) for kind, rows in table.groupby("kind"))]
    publish("awkward", arguments, pd.DataFrame(rows))


if __name__ == "__main__":
    main()

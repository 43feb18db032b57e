"""Codes that return their gradient: two tables of adjoint runs, and formulas that are differentiated exactly."""

from typing import NamedTuple

import numpy as np

from .problems import friedman, piston, read_frame

TEST_POINTS = 500


class Draw(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    gradients: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def robot_arm(x):
    """The reach of an arm of four segments (An and Owen, 2001)."""
    angles, lengths = np.cumsum(x[:, :4], axis=1), x[:, 4:]
    return np.sqrt((lengths * np.cos(angles)).sum(axis=1) ** 2 + (lengths * np.sin(angles)).sum(axis=1) ** 2)


def wing_weight(x):
    """A light aircraft's wing (Forrester, Sóbester and Keane, 2008)."""
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = x.T
    cosine = np.cos(np.pi / 180 * sweep)
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    return 0.036 * area**0.758 * fuel**0.0035 * pressure**0.006 * shape * (load * gross) ** 0.49 + area * paint


def welch(x):
    """The screening function of Welch et al. (1992), in which two inputs do nothing."""
    slopes = np.array([0, 0.05, 0.08, 0, 1, -0.03, 0.03, 0, -0.09, -0.01, -0.07, 0, 0, -0.04, 0.06, 0, -0.01, -0.03])
    strong = 5 * x[:, 11] / (1 + x[:, 0]) + 5 * (x[:, 3] - x[:, 19]) ** 2 + 40 * x[:, 18] ** 3 - 5 * x[:, 18]
    return strong + 0.25 * x[:, 12] ** 2 + x[:, :18] @ slopes


def diffusion(x):
    """The middle of the solution of −(a u')' = 1 on [0, 1], where log a has 50 modes of falling size."""
    places, modes = (np.arange(200) + 0.5) / 200, np.arange(1, 51)[:, None]
    resistance = np.exp(-x @ (np.cos(np.pi * modes * places) / modes))
    flux = ((resistance @ places) / resistance.sum(axis=1))[:, None] - places
    return (flux * resistance)[:, :100].sum(axis=1) / 200


# The function, and the lowest and the highest inputs.
FORMULAS = {
    "friedman": (friedman, [0] * 5, [1] * 5),
    "piston": (piston, [30, 0.005, 0.002, 1000, 9e4, 290, 340], [60, 0.02, 0.01, 5000, 11e4, 296, 360]),
    "robot_arm": (robot_arm, [0] * 8, [2 * np.pi] * 4 + [1] * 4),
    "wing_weight": (
        wing_weight,
        [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
        [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
    ),
    "welch": (welch, [-0.5] * 20, [0.5] * 20),
    "diffusion": (diffusion, [-1] * 50, [1] * 50),
}
# The table, its number of inputs, the output, and how the names of its derivatives begin.
TABLES = {
    "naca0012 lift": ("naca0012", 18, "Lift", "dlift"),
    "naca0012 drag": ("naca0012", 18, "Drag", "ddrag"),
    "mhd": ("mhd", 5, "B_ind", "dB_"),
}
SET_ASIDE = ("piston", "wing_weight", "diffusion")


def complex_step(function, x):
    return np.column_stack([function(x + 1e-30j * step).imag * 1e30 for step in np.eye(x.shape[1])])


def of_formula(function, low, high, runs, seed):
    x = np.random.default_rng([seed, runs]).uniform(low, high, (runs + TEST_POINTS, len(low)))
    y = function(x)
    return Draw(x[:runs], y[:runs], complex_step(function, x[:runs]), x[runs:], y[runs:])


def with_gradients(name, runs, seed, data):
    if name in FORMULAS:
        return of_formula(*FORMULAS[name], runs, seed)
    file, inputs, output, prefix = TABLES[name]
    table = read_frame(data / "simulators", file)
    table = table.iloc[np.random.default_rng([seed, runs]).permutation(len(table))[: runs + TEST_POINTS]]
    x, y, gradients = table.iloc[:, :inputs].to_numpy(), table[output].to_numpy(), table.filter(regex=f"^{prefix}")
    return Draw(x[:runs], y[:runs], gradients.to_numpy()[:runs], x[runs:], y[runs:])


FAULTS = ("noise", "one unit", "output's unit", "one sign", "every sign", "swap", "reversed", "unconverged", "few runs")
MIN_INFLUENCE = 0.02


def spoiled(draw, fault, seed):
    """Return wrong gradients, and the inputs or, for "few runs", the runs that are wrong.

    One wrong input is drawn among those with 2% or more of the gradients' mean square, in units of the ranges.
    """
    generator, gradients, every = np.random.default_rng(seed), draw.gradients.copy(), list(range(draw.x.shape[1]))
    sizes = np.sqrt(np.mean(gradients**2, axis=0))
    influences = (sizes * np.ptp(draw.x, axis=0)) ** 2
    least = min(MIN_INFLUENCE * influences.sum(), np.sort(influences)[-2])
    one, other = generator.permutation(np.flatnonzero(influences >= least))[:2].tolist()
    noise = sizes * generator.normal(size=gradients.shape)
    match fault:
        case "noise":
            return noise, every
        case "one unit":
            gradients[:, one] *= generator.choice([1e-3, np.pi / 180, 180 / np.pi, 1e3])
            return gradients, [one]
        case "output's unit":
            return gradients * generator.choice([1e-3, 1e3]), every
        case "one sign":
            gradients[:, one] *= -1
            return gradients, [one]
        case "every sign":
            return -gradients, every
        case "swap":
            gradients[:, [one, other]] = gradients[:, [other, one]]
            return gradients, [one, other]
        case "reversed":
            return gradients[:, ::-1], every
        case "unconverged":  # each run stops part of the way, with some noise left
            return gradients * generator.uniform(0.3, 1, (len(gradients), 1)) + 0.3 * noise, every
    runs = generator.permutation(len(gradients))[:2].tolist()
    gradients[runs] = 3 * noise[runs]
    return gradients, runs

"""Problems with categorical inputs, and pairs of a fine and a coarse code."""

import numpy as np
from scipy.stats import qmc

from .problems import Draw, friedman
from .simulators import draw_runs

TEST_POINTS = 1000


def beam(u, section):
    """A cantilever's deflection, with six cross-sections (Zhang, Tao, Chen and Apley, 2020)."""
    inertia = np.array([0.0491, 0.0833, 0.0449, 0.0633, 0.0373, 0.0167])[section]
    return 600 * (10 + 10 * u[:, 0]) ** 3 / (3 * 600e9 * (1 + u[:, 1]) ** 4 * inertia)


def borehole(u, radius, head):
    """Its radius and its lower head take four and three values, in no order."""
    rw, lower = np.array([0.117, 0.05, 0.15, 0.083])[radius], np.array([820, 700, 760])[head]
    low, high = np.array([[100, 63070, 990, 63.1, 1120, 9855], [50000, 115600, 1110, 116, 1680, 12045]])
    r, tu, upper, tl, length, kw = (low + (high - low) * u).T
    logarithm = np.log(r / rw)
    return 2 * np.pi * tu * (upper - lower) / (logarithm * (1 + 2 * length * tu / (logarithm * rw**2 * kw) + tu / tl))


def families(u, kind):
    """Eight curves in two families, of opposite phases (after Roustant et al., 2020)."""
    shift = np.array([0.0, 1.0, 0.1, 1.08, 0.2, 0.15, 1.16, 0.05])[kind]
    return np.cos(np.pi * (2.5 * u[:, 0] + shift)) * (1 + u[:, 1]) + 0.5 * u[:, 2] ** 2


_SCALES, _SHIFTS = np.array([1.0, 2.5, 0.6, 4.0, 1.6]), np.array([0.0, 3.0, -2.0, 1.0, 6.0])


def scaled_wave(u, kind):
    return _SHIFTS[kind] + _SCALES[kind] * (np.sin(4 * u[:, 0] + 2 * u[:, 1]) + u[:, 2] * np.exp(u[:, 0]))


def scaled_friedman(u, kind):
    return 10 * _SHIFTS[kind] + _SCALES[kind] * friedman(u)


def scaled_peak(u, kind):
    """One category mirrors the others."""
    bump = np.exp(-6 * (u[:, 0] - 0.4) ** 2 - 3 * (u[:, 1] - 0.6) ** 2) + 0.3 * u[:, 0] * u[:, 1]
    return _SHIFTS[kind] + np.where(kind == 2, -1, 1) * _SCALES[kind] * bump


# Five categories that only scale and shift one function. The last was set aside.
SCALED = {"wave": (scaled_wave, 3, (5,)), "friedman": (scaled_friedman, 5, (5,)), "peak": (scaled_peak, 2, (5,))}
# The function, its real inputs, and each category's number of levels.
FORMULAS = {"beam": (beam, 2, (6,)), "borehole": (borehole, 6, (4, 3)), "families": (families, 3, (8,))}
# The output, and the places of the categories.
TABLES = {"building_energy": ("heating", [5, 7]), "humanity": ("day3", [11, 12])}


def with_categories(name, runs, seed, data):
    """Return a draw whose categories are numbered from 0, and their places."""
    if name in TABLES:
        draw, places = draw_runs(name, TABLES[name][0], runs, seed, data), TABLES[name][1]
        x = np.vstack([draw.x, draw.x_test])
        for place in places:
            x[:, place] = np.unique(x[:, place], return_inverse=True)[1]
        return draw._replace(x=x[:runs], x_test=x[runs:]), places
    (function, inputs, sizes), generator = (FORMULAS | SCALED)[name], np.random.default_rng([seed, runs])
    u = generator.uniform(size=(runs + TEST_POINTS, inputs))
    levels = [generator.integers(size, size=len(u)) for size in sizes]
    x, y = np.column_stack([u, *levels]), function(u, *levels)
    return Draw(x[:runs], y[:runs], x[runs:], y[runs:]), list(range(inputs, x.shape[1]))


def forrester(u):
    x = u[:, 0]
    fine = (6 * x - 2) ** 2 * np.sin(12 * x - 4)
    return fine, 0.5 * fine + 10 * (x - 0.5) - 5


def currin(u):
    def fine(a, b):
        ratio = (2300 * a**3 + 1900 * a**2 + 2092 * a + 60) / (100 * a**3 + 500 * a**2 + 4 * a + 20)
        return (1 - np.exp(-0.5 / np.maximum(b, 1e-9))) * ratio

    a, b = u.T
    return fine(a, b), np.mean([fine(a + i, b + j) for i in (-0.05, 0.05) for j in (-0.05, 0.05)], axis=0)


def park(u):
    a, b, c, d = np.maximum(u, 1e-6).T
    fine = a / 2 * (np.sqrt(1 + (b + c**2) * d / a**2) - 1) + (a + 3 * d) * np.exp(1 + np.sin(c))
    return fine, (1 + np.sin(a) / 10) * fine - 2 * a + b**2 + c**2 + 0.5


def two_boreholes(u):
    low = np.array([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855])
    high = np.array([0.15, 50000, 115600, 1110, 116, 820, 1680, 12045])
    rw, r, tu, upper, tl, lower, length, kw = (low + (high - low) * u).T
    logarithm = np.log(r / rw)
    drive, drag = tu * (upper - lower) / logarithm, 2 * length * tu / (logarithm * rw**2 * kw) + tu / tl
    return 2 * np.pi * drive / (1 + drag), 5 * drive / (1.5 + drag)


def two_branins(u):
    """The pair of Dong, Song, Wang and Huang (2015)."""

    def branin(a, b):
        return (b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10

    a, b = 15 * u[:, 0] - 5, 15 * u[:, 1]
    return branin(a, b) - 22.5 * b, branin(0.7 * a, 0.7 * b) - 15.75 * b + 20 * (0.9 + a) ** 2 - 50


def two_hartmanns(u):
    """The peaks' heights differ, as in Kandasamy et al. (2016)."""
    rates = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    centres = np.array([[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]) / 1e4
    peaks, heights = np.exp(-(rates * (u[:, None] - centres) ** 2).sum(axis=2)), np.array([1, 1.2, 3, 3.2])
    return peaks @ heights, peaks @ (heights + 2 * np.array([0.01, -0.01, -0.1, 0.1]))


# The pairs of Forrester, Sóbester and Keane (2007) and of Xiong, Qian and Wu (2013): inputs, fine and coarse runs.
PAIRS = {
    "Forrester": (forrester, 1, 10, 30),
    "Currin": (currin, 2, 15, 60),
    "Park": (park, 4, 20, 100),
    "borehole": (two_boreholes, 8, 20, 120),
    "Branin": (two_branins, 2, 15, 60),
    "Hartmann": (two_hartmanns, 3, 20, 100),
}
PAIRS_SET_ASIDE = ("Branin", "Hartmann")


def with_two_fidelities(name, seed):
    """Return a draw of the fine code, and the coarse code's inputs and outputs, on a design of their own."""
    (pair, inputs, fine, coarse), generator = PAIRS[name], np.random.default_rng(seed)
    x = generator.uniform(size=(fine + TEST_POINTS, inputs))
    x_coarse = qmc.LatinHypercube(inputs, seed=seed).random(coarse)
    y = pair(x)[0]
    return Draw(x[:fine], y[:fine], x[fine:], y[fine:]), x_coarse, pair(x_coarse)[1]

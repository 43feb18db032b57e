"""Designs that are no random sample, and those that must be taken for one. Each is drawn from a NumPy generator."""

import itertools
import warnings

import numpy as np
from scipy import optimize, stats
from scipy.stats import qmc


def grid(*levels):
    """Each argument is a number of even levels on [0, 1], or the levels themselves."""
    return np.array(list(itertools.product(*(np.linspace(0, 1, own) if np.isscalar(own) else own for own in levels))))


def time_steps(generator, runs, steps, parameters=2, times="shared"):
    """The last input is the time."""
    rows, even = [], np.linspace(0, 1, steps)
    for values in generator.uniform(size=(runs, parameters)):
        own = {
            "shared": even,
            "unequal": even[: generator.integers(2, steps + 1)],
            "own": even * generator.uniform(0.5, 1),
            "random": np.sort(generator.uniform(size=steps)),
        }
        rows += [[*values, time] for time in own[times]]
    return np.array(rows)


def rounded_copies(generator, runs, inputs=3, decimals=4):
    x = generator.uniform(size=(runs, inputs))
    return np.vstack([x, x.round(decimals)])


def stencils(generator, runs, inputs=3, step=1e-3):
    moves = step * np.vstack([np.zeros(inputs), np.eye(inputs)])
    return (generator.uniform(size=(runs, 1, inputs)) + moves).reshape(-1, inputs)


def with_atom(generator, runs, inputs=1, share=0.3):
    """All the inputs are exactly 0 in this share of the runs."""
    return generator.uniform(size=(runs, inputs)) * (generator.uniform(size=(runs, 1)) > share)


def sweep(inputs, levels, base=0.5):
    moved = [np.where(np.arange(inputs) == axis, value, base) for axis in range(inputs) for value in grid(levels)[:, 0]]
    return np.unique(moved, axis=0)


def history(generator, method, inputs, runs):
    best, weights, points = generator.uniform(0.2, 0.8, inputs), generator.uniform(1, 5, inputs), []

    def cost(x):
        points.append(x.copy())
        return weights @ (x - best) ** 2 + np.sum((x - best) ** 4)

    optimize.minimize(cost, generator.uniform(size=inputs), method=method, tol=1e-10)
    return np.array(points[:runs])


def _correlated(u, correlation):
    matrix = correlation + (1 - correlation) * np.eye(u.shape[1])
    return stats.norm.ppf(u) @ np.linalg.cholesky(matrix).T


MARGINALS = {
    "uniform": lambda u: u,
    "normal": stats.norm.ppf,
    "log-normal": lambda u: np.exp(2 * stats.norm.ppf(u)),
    "eight decades": lambda u: 10 ** (8 * u),
    "Cauchy": stats.cauchy.ppf,
    "correlated": lambda u: _correlated(u, 0.9),
    "correlated log-normal": lambda u: np.exp(_correlated(u, 0.8)),
    "two decimals": lambda u: u.round(2),
    "rounded log-normal": lambda u: np.exp(stats.norm.ppf(u)).round(1),
    "Poisson": lambda u: stats.poisson.ppf(u, 3),
    "half discrete": lambda u: np.where(np.arange(u.shape[1]) % 2, np.floor(5 * u), u),
    "often zero": lambda u: np.maximum(u - 0.3, 0),
}
SAMPLERS = {
    "random": lambda generator, runs, inputs: generator.uniform(size=(runs, inputs)),
    "Latin hypercube": lambda generator, runs, inputs: qmc.LatinHypercube(inputs, seed=generator).random(runs),
    "centred Latin hypercube": lambda generator, runs, inputs: qmc.LatinHypercube(
        inputs, scramble=False, seed=generator
    ).random(runs),
    "Sobol'": lambda generator, runs, inputs: qmc.Sobol(inputs, seed=generator).random(runs),
    "unscrambled Sobol'": lambda _, runs, inputs: qmc.Sobol(inputs, scramble=False).random(runs + 1)[1:],
}


def ordinary_design(sampler, seed):
    """Draw a size from 10 to 500, a dimension from 1 to 20, and marginals. One table in five is sorted."""
    generator = np.random.default_rng(seed)
    runs, inputs = round(10 * 50 ** generator.uniform()), int(generator.choice([1, 2, 3, 4, 6, 10, 20]))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of sizes that are no power of 2
        x = list(MARGINALS.values())[seed % len(MARGINALS)](SAMPLERS[sampler](generator, runs, inputs))
    return x[np.argsort(x.sum(axis=1))] if generator.uniform() < 0.2 else x

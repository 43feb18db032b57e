"""The yardstick's problems: simulators, noisy functions with known laws, and tables."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openturns as ot
import pandas as pd
from openturns.usecases import (
    cantilever_beam,
    fire_satellite,
    flood_model,
    four_branch_function,
    ishigami_function,
    stiffened_panel,
    wingweight_function,
)
from scipy import stats

TEST_POINTS = 2000


class Draw(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def read_frame(folder: Path, name: str) -> pd.DataFrame:
    files = sorted(folder.glob(f"{name}.csv*"))
    if not files:
        raise SystemExit(f"{name}.csv is not in {folder}: give the data folder with --data")
    return pd.read_csv(files[0])


def read_table(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    values = read_frame(data, name).to_numpy(float)
    return values[:, :-1], values[:, -1]


def random_split(x, y, runs, seed):
    order = np.random.default_rng([seed, runs]).permutation(len(x))
    train, test = order[:runs], order[runs : runs + TEST_POINTS]
    return Draw(x[train], y[train], x[test], y[test])


def box(*ranges):
    return ot.JointDistribution([ot.Uniform(low, high) for low, high in ranges])


def cube(dimension):
    return box(*[(0.0, 1.0)] * dimension)


@dataclass(frozen=True)
class Simulator:
    """A deterministic function, run on a Latin hypercube and tested on random points."""

    inputs: ot.Distribution
    function: Callable

    @classmethod
    def of(cls, case, output=0):
        inputs = getattr(case, "independentDistribution", case.distribution)
        return cls(inputs, lambda x: np.array(case.model(x))[:, output])

    def run(self, x, rng):
        return self.function(x)

    def design(self, runs):
        return ot.LHSExperiment(self.inputs, runs).generate()

    def draw(self, runs, seed, data=None):
        ot.RandomGenerator.SetSeed(1000 * seed + runs)
        rng = np.random.default_rng([seed, runs])
        x, x_test = np.array(self.design(runs)), np.array(self.inputs.getSample(TEST_POINTS))
        return Draw(x, self.run(x, rng), x_test, self.run(x_test, rng))


@dataclass(frozen=True)
class Noisy(Simulator):
    """`function` gives the SciPy law of the output at each point."""

    def run(self, x, rng):
        return self.function(x).rvs(random_state=rng)

    def design(self, runs):
        return self.inputs.getSample(runs)


@dataclass(frozen=True)
class Table:
    name: str

    def draw(self, runs, seed, data):
        return random_split(*read_table(data, self.name), runs, seed)


def borehole(x):
    well, reach, upper, upper_head, lower, lower_head, length, conductivity = x.T
    spread = np.log(reach / well)
    resistance = 1 + 2 * length * upper / (spread * well**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (upper_head - lower_head) / (spread * resistance)


def piston(x):
    mass, area, volume, spring, pressure, ambient, gas = x.T
    force = pressure * area + 19.62 * mass - spring * volume / area
    charge = pressure * volume * ambient / gas
    swept = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * charge) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * charge / swept**2))


def peak(x):
    return np.exp(-((x - [0.6, 0.35]) ** 2).sum(axis=1) / (2 * 0.08**2)) + 0.3 * x[:, 0] + 0.2 * np.sin(3 * x[:, 1])


def kink(x):
    return np.abs(x[:, 0] + 0.6 * x[:, 1] - 0.8) + 0.5 * np.sin(3 * x[:, 2]) + 0.3 * x[:, 0] * x[:, 3]


def step(x):
    return (x[:, 0] + 0.4 * x[:, 1] > 0.7) + 0.5 * np.sin(4 * x[:, 1]) + 0.5 * x[:, 2] ** 2


def friedman(x):
    return 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]


def wave(x):
    return np.sin(2 * np.pi * x[:, 0]) + x[:, 1] ** 2


BOREHOLE_INPUTS = box(
    (0.05, 0.15), (100, 50000), (63070, 115600), (990, 1110), (63.1, 116), (700, 820), (1120, 1680), (9855, 12045)
)
PISTON_INPUTS = box((30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000), (9e4, 11e4), (290, 296), (340, 360))

DETERMINISTIC = {
    "ishigami": Simulator.of(ishigami_function.IshigamiModel()),
    "borehole": Simulator(BOREHOLE_INPUTS, borehole),
    "flood": Simulator.of(flood_model.FloodModel(), output=1),
    "cantilever": Simulator.of(cantilever_beam.CantileverBeam()),
    "fire-satellite": Simulator.of(fire_satellite.FireSatelliteModel()),
    "peak": Simulator(cube(2), peak),
    "kink": Simulator(cube(4), kink),
    "step": Simulator(cube(3), step),
    "inert": Simulator(cube(20), friedman),
    "clogging": Table("clogging"),
    "wing-weight": Simulator.of(wingweight_function.WingWeightModel()),
    "stiffened-panel": Simulator.of(stiffened_panel.StiffenedPanel()),
    "piston": Simulator(PISTON_INPUTS, piston),
    "four-branch": Simulator.of(four_branch_function.FourBranchModel()),
    "energy": Table("energy"),
}
NOISY = {
    "hetero-1d": Noisy(cube(1), lambda x: stats.norm(np.sin(9 * x[:, 0]), 0.1 + 0.6 * np.sin(4 * x[:, 0]) ** 2)),
    "hetero-8d": Noisy(cube(8), lambda x: stats.norm(wave(x) + x[:, 2] * x[:, 3], 0.05 + 0.6 * x[:, 4] ** 2)),
    "skewed": Noisy(cube(2), lambda x: stats.gamma(1.5, wave(x), 0.08 + 0.35 * x[:, 1])),
    "ato": Table("ato"),
    "concrete": Table("concrete"),
    "heavy-tailed": Noisy(cube(3), lambda x: stats.t(3, wave(x), 0.08 + 0.3 * x[:, 2])),
    "kin8nm": Table("kin8nm"),
    "auto-mpg": Table("auto-mpg"),
}
PROBLEMS = DETERMINISTIC | NOISY

# No default may be tuned on these.
SET_ASIDE = {"wing-weight", "stiffened-panel", "piston", "four-branch", "energy", "heavy-tailed", "kin8nm", "auto-mpg"}


def sample(name, runs, seed, data):
    return PROBLEMS[name].draw(runs, seed, data)


def untuned(runs, inputs, seed=0):
    """Runs of a simulator that only the speed benchmarks use, so that no default was tuned to it."""
    x = np.random.default_rng([seed, runs, inputs]).uniform(size=(runs, inputs))
    couplings = np.log1p(x * np.roll(x, 1, axis=1)) @ (1 / np.arange(1, inputs + 1))
    return x, np.exp(-x[:, 0] * x[:, -1]) * np.cos(3 * x[:, 1]) + couplings + np.sqrt(0.1 + x[:, 0] + x[:, 1])

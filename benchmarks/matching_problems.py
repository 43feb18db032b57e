"""Simulators whose inputs are to be found from measurements. Every input is uniform between 0 and 1.

A simulator maps (points, unknowns + conditions) to (points, cells). Those `set_aside` played no part in the design.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

NOISE = 0.05  # each measurement's standard error, over its standard deviation under the prior


@dataclass(frozen=True)
class Problem:
    simulator: Callable
    unknowns: int
    runs: int
    conditions: tuple = ()  # the values of one further input, at which the measurements are made
    new_condition: float | None = None
    times: np.ndarray | None = None
    unmeasured: tuple = ()  # the cells to predict
    set_aside: bool = False

    @property
    def inputs(self):
        return self.unknowns + bool(self.conditions)

    def points(self, unknowns, conditions):
        """Return each row of unknowns at each condition."""
        if not self.conditions:
            return unknowns
        return np.column_stack([np.repeat(unknowns, len(conditions), axis=0), np.tile(conditions, len(unknowns))])

    def cells(self, unknowns, simulator=None):
        return (simulator or self.simulator)(self.points(unknowns, self.conditions)).reshape(len(unknowns), -1)

    @cached_property
    def is_measured(self):
        return ~np.isin(np.arange(self.cells(np.full((1, self.unknowns), 0.5)).size), self.unmeasured)

    def measured(self, unknowns, simulator=None):
        return self.cells(unknowns, simulator)[:, self.is_measured]

    @property
    def to_predict(self):
        """The new conditions, if any, and the cells."""
        return ([self.new_condition], slice(None)) if self.conditions else (None, list(self.unmeasured))

    def predicted(self, unknowns):
        if self.conditions:
            return self.simulator(self.points(unknowns, [self.new_condition]))
        return self.simulator(unknowns)[:, list(self.unmeasured)]

    @cached_property
    def errors(self):
        return NOISE * self.measured(np.random.default_rng(0).uniform(size=(4000, self.unknowns))).std(axis=0)


def two_modes(x):
    """A source whose side of a line of sensors is unknown: it and its mirror image give the same readings."""
    along, across, sensors = x[:, :1], x[:, 1:] - 0.5, np.linspace(0, 1, 7)
    return 1 / (0.03 + (along - sensors) ** 2 + across**2) ** 0.5


def spill(x):
    """A pollutant's concentration after two spills, at two places and six times (Bliznyuk et al., 2008)."""
    low, high = np.array([7, 0.02, 0.01, 30.01]), np.array([13, 0.12, 3, 30.295])
    mass, diffusion, place, delay = (low + (high - low) * x).T[:, :, None]
    s, t = np.repeat([0.5, 2.5], 6), np.tile([10.0, 20, 35, 40, 50, 60], 2)
    later = np.maximum(t - delay, 1e-9)
    second = (t > delay) * np.exp(-((s - place) ** 2) / (4 * diffusion * later)) / np.sqrt(later)
    return mass / np.sqrt(diffusion) * (np.exp(-(s**2) / (4 * diffusion * t)) / np.sqrt(t) + second)


def hardening(x):
    """A metal's stress at a strain, by Voce's law with a linear term."""
    yield_stress, saturation, rate, strain = 200 + 200 * x[:, 0], 50 + 250 * x[:, 1], 10 * 8 ** x[:, 2], 0.1 * x[:, 3]
    return (yield_stress + saturation * (1 - np.exp(-rate * strain)) + 300 * strain)[:, None]


_TIMES = np.linspace(0.2, 8, 40)


def oscillator(x):
    """A damped spring's motion."""
    frequency, damping, start = 1 + 1.2 * x[:, :1], 0.05 + 0.3 * x[:, 1:2], 0.5 + x[:, 2:]
    return start * np.exp(-damping * _TIMES) * np.cos(frequency * _TIMES)


def ridges(x):
    """Ten inputs that all matter, to twenty outputs."""
    generator = np.random.default_rng(3)
    linear, curved = generator.normal(size=(2, 10, 20)) / np.sqrt(10)
    return np.tanh(2 * (x - 0.5) @ linear) + 0.3 * np.sin(4 * (x - 0.5) @ curved)


_DAYS = np.arange(2.0, 62, 2)


def epidemic(x):
    """The share who are ill in an SEIR model, every second day."""
    contact, recovery, onset, first = (
        0.4 + 0.5 * x[:, 0],
        0.08 + 0.12 * x[:, 1],
        0.2 + 0.3 * x[:, 2],
        0.002 * 10 ** x[:, 3],
    )
    susceptible, exposed, ill, curve = 1 - first, 0 * first, first, []
    for _ in range(240):
        caught, fallen = contact * susceptible * ill / 4, onset * exposed / 4
        susceptible, exposed, ill = susceptible - caught, exposed + caught - fallen, ill + fallen - recovery * ill / 4
        curve.append(ill)
    return np.transpose(curve[7::8])


def reactor(x):
    """What is left of A and made of B in A → B → C, at a temperature."""
    coldness = 1 - 2 * x[:, 4]
    first = 0.5 * 6 ** x[:, 0] * np.exp(-(0.5 + x[:, 1]) * coldness)
    second = 0.1 * 6 ** x[:, 2] * np.exp(-(0.5 + x[:, 3]) * coldness)
    return np.column_stack([np.exp(-first), first * (np.exp(-second) - np.exp(-first)) / (first - second)])


def frame(x):
    """Six storeys' stiffnesses give six natural frequencies, and the sway of each floor under a load at the top."""
    stiffness, drifts = 0.5 + x, np.eye(6) - np.eye(6, k=-1)
    frequencies = np.sqrt(np.linalg.eigvalsh(np.einsum("si,ps,sj->pij", drifts, stiffness, drifts)))
    return np.hstack([frequencies, np.cumsum(1 / stiffness, axis=1)])


PROBLEMS = {
    "two_modes": Problem(two_modes, 2, 30, unmeasured=(3,)),
    "spill": Problem(spill, 4, 40, unmeasured=(5, 11)),  # the delay is undetermined
    "hardening": Problem(hardening, 3, 30, conditions=(0.02, 0.1, 0.2, 0.35, 0.5, 0.7), new_condition=0.95),
    "oscillator": Problem(oscillator, 3, 40, times=_TIMES, unmeasured=(36, 37, 38, 39)),
    "ridges": Problem(ridges, 10, 80, unmeasured=(18, 19)),
    "epidemic": Problem(epidemic, 4, 40, times=_DAYS, unmeasured=(26, 27, 28, 29), set_aside=True),
    "reactor": Problem(reactor, 4, 50, conditions=(0.1, 0.3, 0.5, 0.7), new_condition=0.9, set_aside=True),
    "frame": Problem(frame, 6, 50, unmeasured=(5, 9), set_aside=True),
}

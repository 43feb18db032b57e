"""Problems whose output is a curve or a field: six real simulators and four simulated transients."""

import numpy as np

from .problems import Draw, random_split, read_frame

TEST_RUNS = 400
TIMES = np.linspace(0, 1, 150)


def oscillating(u, generator, t=TIMES):
    frequency, damping = 12 + 8 * u[:, [0]], 1 + 2 * u[:, [1]]
    return (1 + u[:, [2]]) * np.exp(-damping * t) * np.cos(frequency * t) + 0.3 * u[:, [3]] * t


def front(u, generator, t=TIMES):
    arrival, thickness = 0.2 + 0.5 * u[:, [0]] / (1 + 0.4 * u[:, [1]]), 0.02 + 0.03 * u[:, [2]]
    return (1 + 0.5 * u[:, [3]]) * (1 + np.tanh((t - arrival) / thickness)) / 2


def jump(u, generator, t=TIMES):
    """A pressure rises until a valve opens."""
    opening = 0.35 + 0.25 * u[:, [0]] + 0.1 * u[:, [1]] ** 2
    return (1 + u[:, [2]]) * (1 - np.exp(-3 * t)) - (t > opening) * (0.3 + 0.3 * u[:, [3]]) * np.exp(opening - t)


def noisy(u, generator, t=TIMES):
    """A pulse, counted by Monte Carlo."""
    scaled = t / (0.15 + 0.2 * u[:, [0]])
    pulse = (1 + u[:, [1]] + u[:, [2]] ** 2) * scaled ** (1 + u[:, [3]]) * np.exp(-scaled)
    return pulse + 0.03 * np.sqrt(pulse) * generator.normal(size=pulse.shape)


SIMULATED = {own.__name__: own for own in (oscillating, front, jump, noisy)}
# The inputs, and the runs of a design.
TABLES = {"sicopolis": (5, 60), "mitr": (6, 80), "reaction_diffusion": (2, 40), "matter_low": (5, 40)}
TABLES |= {"famous_map": (7, 60), "artery_flow": (5, 60)}  # neither was used to choose anything


def field_runs(name, seed, data):
    """The simulated transients have 40 runs under even seeds, and 80 under odd ones."""
    if name in TABLES:
        inputs, runs = TABLES[name]
        table = read_frame(data / "simulators", name).to_numpy()
        draw = random_split(table[:, :inputs], table[:, inputs:], runs, seed)
        return draw._replace(x_test=draw.x_test[:TEST_RUNS], y_test=draw.y_test[:TEST_RUNS])
    generator, runs = np.random.default_rng(seed), 80 if seed % 2 else 40
    u = generator.uniform(size=(runs + TEST_RUNS, 4))
    y = SIMULATED[name](u, generator)
    return Draw(u[:runs], y[:runs], u[runs:], y[runs:])

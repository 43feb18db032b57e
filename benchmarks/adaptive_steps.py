"""Bands from an adaptive ODE solver's own steps, beside bands from the same solver on a common fine grid."""

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import uqbands

from .fields import fit_field
from .harness import LIBRARY, fingerprint, geometric_mean, options, publish, run_cells

RUNS, TEST_RUNS, DESIGNS, FINE_NODES, TOLERANCE = 50, 100, 10, 1000, 1e-6


def duffing(u):
    """A hardening spring rings down, by RK45."""
    stiffness, damping, hardening = 30 + 20 * u[0], 0.5 + u[1], 20 * u[2]

    def slopes(_, state):
        return state[1], -damping * state[1] - stiffness * state[0] - hardening * state[0] ** 3

    return {"fun": slopes, "t_span": (0, 3), "y0": (0.5 + 0.5 * u[3], 0)}


def ignition(u):
    """A cooled batch reactor runs away, and burns its fuel. It is stiff, so by BDF."""
    rate, heat, cooling = 0.02 + 0.03 * u[0], 7 + 3 * u[1], 0.05 + 0.1 * u[2]

    def slopes(_, state):
        burning = rate * state[1] * np.exp(state[0] / (1 + 0.05 * state[0]))
        return heat * burning - cooling * state[0], -burning

    return {"fun": slopes, "t_span": (0, 20), "y0": (0.3 * u[3], 1), "method": "BDF"}


def flight(u):
    """A projectile's height with drag, by LSODA."""
    speed, angle, drag = 30 + 20 * u[0], 0.5 + 0.6 * u[1], 0.002 + 0.01 * u[2]

    def slopes(_, state):
        braking = drag * np.hypot(state[1], state[2])
        return state[1], -9.81 - braking * state[1], -braking * state[2]

    start = 1 + 9 * u[3], speed * np.sin(angle), speed * np.cos(angle)
    return {"fun": slopes, "t_span": (0, 6.5), "y0": start, "method": "LSODA"}


def landing(u):
    """The same, until it reaches the ground. About one run in five is still in the air at the last time."""

    def ground(_, state):
        return state[0]

    ground.terminal = True
    return flight(u) | {"events": ground}


PROBLEMS = {problem.__name__: problem for problem in (duffing, ignition, flight, landing)}


def solved(problem, u, times=None):
    found = solve_ivp(**problem(u), t_eval=times, rtol=TOLERANCE, atol=TOLERANCE / 1000)
    return pd.Series(found.y[0], found.t)


def holds_at_its_steps(result, u, run):
    steps = run[run.index <= np.array(result.getMesh().getVertices()).max()]
    lower, upper = (np.array(side)[0] for side in result.computeBounds([u], times=steps.index))
    has_ended_well = lower.shape[1] == 1 or lower[0, 1] <= run.index[-1] <= upper[0, 1]
    return has_ended_well and len(steps) == len(run) and ((lower[:, 0] <= steps) & (steps <= upper[:, 0])).all()


def mean_width(result, u, times):
    return np.mean(np.diff(np.array(result.computeBounds(u, times=times))[..., 0], axis=0))


def cell(name, seed):
    problem, u = PROBLEMS[name], np.random.default_rng([seed, 29]).uniform(size=(RUNS + TEST_RUNS, 4))
    runs, times = [solved(problem, own) for own in u], np.linspace(*problem(u[0])["t_span"], FINE_NODES)
    result, new = fit_field(u[:RUNS], runs[:RUNS], seed=seed), u[RUNS:]
    row = {
        "steps": np.median(list(map(len, runs))),
        "nodes": result.getMesh().getVerticesNumber(),
        "coverage at the nodes": uqbands.BandValidation(result, new, runs[RUNS:]).computeCoverage(),
        "at the runs' own steps": np.mean(
            [holds_at_its_steps(result, *pair) for pair in zip(new, runs[RUNS:], strict=True)]
        ),
        "width": mean_width(result, new, times),
    }
    if name == "landing":
        return row | {"width of the end": np.ptp(np.array(result.computeEndTime(new)), axis=1).mean()}
    fine = np.array([solved(problem, own, times) for own in u])
    on_grid = fit_field(u[:RUNS], fine[:RUNS], mesh=times, seed=seed)
    row["over the fine grid's"] = row["width"] / mean_width(on_grid, new, times)
    return row | {"its coverage": uqbands.BandValidation(on_grid, new, fine[RUNS:]).computeCoverage()}


def main():
    arguments = options(__doc__)
    cells = [(name, seed) for name in PROBLEMS for seed in range(1 if arguments.quick else DESIGNS)]
    cache = f"adaptive_steps-{LIBRARY}{fingerprint('benchmarks/adaptive_steps.py', 'uqbands/plugin/fields/*.py')}"
    rows = pd.DataFrame(
        run_cells(cell, cells, cache, arguments.jobs), pd.Index([own[0] for own in cells], name="problem")
    )
    means = {column: geometric_mean if column.startswith(("width", "over")) else "mean" for column in rows}
    publish("adaptive_steps", arguments, rows.groupby("problem", sort=False).agg(means).reset_index())


if __name__ == "__main__":
    main()

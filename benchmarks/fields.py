"""Bands on whole curves against a hand-built peer, and their cost."""

import resource

import numpy as np
import pandas as pd

import uqbands

from . import field_peers
from .baseline import warm_up
from .harness import LIBRARY, fit, geometric_mean, in_own_process, options, publish, run_cells, timed
from .transients import SIMULATED, TABLES, field_runs

LEVEL = 0.9
PEERS = ["scikit-learn", "scikit-learn, Gaussian", "sparse chaos"]
DESIGNS = dict.fromkeys([*TABLES, *SIMULATED], 6) | {"reaction_diffusion": 10, "matter_low": 10}  # ten test runs each


def fit_field(x, y, **choices):
    algorithm = uqbands.FieldBandAlgorithm(x, y, progress=False, **choices)
    algorithm.run()
    return algorithm.getResult()


def figures(y, lower, upper):
    y, lower, upper = (values[:, ~np.isnan(y[0])] for values in (y, lower, upper))
    return {"coverage": np.mean(((lower <= y) & (y <= upper)).all(axis=1)), "width": np.mean(upper - lower)}


def peer_cell(name, seed, peer, data):
    """The peer gets no masked nodes."""
    draw = field_runs(name, seed, data)
    kept = ~np.isnan(draw.y[0])
    draw = draw._replace(y=draw.y[:, kept], y_test=draw.y_test[:, kept])
    return figures(draw.y_test, *field_peers.split_band(peer, draw, LEVEL))


def our_cell(name, seed, data):
    draw = field_runs(name, seed, data)
    lower, upper = fit_field(draw.x, draw.y, level=LEVEL, seed=seed).computeBounds(draw.x_test)
    return figures(draw.y_test, np.array(lower)[:, :, 0], np.array(upper)[:, :, 0])


def compare(name, table):
    """A split of so few runs is now and then very wide, so widths are geometric means over the designs."""
    means = table.groupby("band").agg({"coverage": "mean", "width": geometric_mean})
    ours, chaos, best = means.loc["ours"], means.loc[PEERS[2]], means.loc[means.loc[PEERS[:2], "width"].idxmin()]
    return (
        {"problem": name, "coverage": ours["coverage"], "width over the peer's": ours["width"] / best["width"]}
        | {"its coverage": best["coverage"], "width over chaos": ours["width"] / chaos["width"]}
        | {"chaos' coverage": chaos["coverage"]}
    )


def cost(name, nodes):
    """Return the seconds of a fit and of 20 bounds, those of a scalar fit, and the memory that the first two add."""
    generator = np.random.default_rng(0)
    u = generator.uniform(size=(100, 4))
    warm_up()
    scalars = SIMULATED[name](u[:80], generator, np.array([0.3, 0.5, 0.8])).T
    scalar = np.mean([timed(lambda y=y: fit(u[:80], y))[0] for y in scalars])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    y = np.vstack([SIMULATED[name](own[None], generator, np.linspace(0, 1, nodes)) for own in u[:80]])
    seconds, result = timed(lambda: fit_field(u[:80], y))
    return {
        "transient": name,
        "nodes": nodes,
        "fit (s)": seconds,
        "in scalar fits": seconds / scalar,
        "bounds at 20 points (s)": timed(lambda: result.computeBounds(u[80:]))[0],
        "added memory (MB)": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024,
    }


def outputs_cell(seed):
    """Twenty steps of a transient, as ordinary outputs."""
    draw = field_runs("noisy", 2 * seed + 1, None)
    y, y_test = (own[:, 5::7][:, :20] for own in (draw.y, draw.y_test))
    result = fit(draw.x, y, simultaneous=True, mean=uqbands.GaussianProcess(share=False), seed=seed)
    return figures(y_test, *np.array(result.computeBounds(draw.x_test)))["coverage"]


def main():
    arguments = options(__doc__)
    designs, rows = {"noisy": 1} if arguments.quick else DESIGNS, []
    cells = [(name, seed) for name, count in designs.items() for seed in range(count)]
    theirs = [(*cell, peer, arguments.data) for cell in cells for peer in PEERS]
    ours = [(*cell, arguments.data) for cell in cells]
    for cell, tasks, cache in ((peer_cell, theirs, "fields-peers"), (our_cell, ours, f"fields-{LIBRARY}")):
        for task, own in zip(tasks, run_cells(cell, tasks, cache, arguments.jobs), strict=True):
            rows.append({"problem": task[0], "band": task[2] if cell is peer_cell else "ours"} | own)
    table = pd.DataFrame([compare(*pair) for pair in pd.DataFrame(rows).groupby("problem", sort=False)])
    overall = geometric_mean(table["width over the peer's"])
    seeds = [(seed,) for seed in range(1 if arguments.quick else 4)]
    together = np.mean(run_cells(outputs_cell, seeds, f"fields-outputs-{LIBRARY}", arguments.jobs))
    sizes = [(name, 1000) for name in SIMULATED] + [("front", 10_000), ("front", 100_000)]
    publish(
        "fields",
        arguments,
        table,
        f"The geometric mean of the widths over the peer's is {overall:.2f}, at a coverage of "
        f"{table['coverage'].mean():.3f}.",
        pd.DataFrame([in_own_process(cost, *size) for size in sizes[: 1 if arguments.quick else None]]),
        f"With `simultaneous=True`, 80 runs covered twenty ordinary outputs at once at {together:.3f}.",
    )


if __name__ == "__main__":
    main()

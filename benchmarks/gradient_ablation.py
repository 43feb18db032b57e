"""What each rule of the process on gradients earns: the interval score without it, over the score with it."""

from dataclasses import replace

import numpy as np
import pandas as pd

import uqbands
from uqbands.means.gp.fitting.gradients.search import _RICHEST
from uqbands.protocols import Runs

from .ablation import FIRST_SEED, LEVEL, change, figures, skip
from .adjoint_problems import FAULTS, FORMULAS, SET_ASIDE, TABLES, spoiled, with_gradients
from .harness import LIBRARY, options, patched, publish, run_cells

RULES = {
    "gradients' subspace": {"parameters.DIRECTIONS": 0},
    "one-input terms": {"search._RICHEST": replace(_RICHEST, additive=False)},
    "warps": {"search._RICHEST": replace(_RICHEST, warps_inputs=False, warps_output=False)},
    "Gaussian kernel": {"search._RICHEST": replace(_RICHEST, kernel="matern52")},
    "three starts": {"search._INVERSE_LENGTHSCALES": (1.0,)},
    "first noise floor": {"parameters._FIRST_FLOOR": 1e-9},
    "values' smooth part": {"conditioning._DISCREPANCIES": (0.0,)},
    "doubled errors of the values alone": {"enhancement._FLATTERY": 1.0},
    "refits of the values alone": {"enhancement._IN_DOUBT": 1.0},
    "the check": {"agreement.Agreement.fault": skip},
}


def cell(kind, name, runs, seed, data):
    draw, rows = with_gradients(name, runs, seed, data), []
    gradients, turns = draw.gradients, (draw.x - draw.x.mean(axis=0))[:, ::-1] / draw.x.std(axis=0)[::-1]
    if kind == "biased":
        gradients = gradients * (1 + 0.08 * np.sin(turns)) + 0.03 * gradients.std(axis=0)
    elif kind == "wrong":
        gradients = spoiled(draw, np.random.default_rng([seed, runs, len(name)]).choice(FAULTS), seed)[0]
    for rule in ["", *RULES]:
        with patched({f"means.gp.fitting.gradients.{target}": value for target, value in RULES.get(rule, {}).items()}):
            (base,) = uqbands.GaussianProcess().fit([Runs(draw.x, draw.y, np.arange(runs), gradients=gradients)], 0)
        score = figures(uqbands.ResidualKSoS().fit(base.runs, base, LEVEL, 0), draw)["score"]
        rows.append({"kind": kind, "without": rule, "score": score})
    return [row | {"ratio": row["score"] / rows[0]["score"]} for row in rows[1:]]


def main():
    arguments = options(__doc__)
    names, seeds = [name for name in [*TABLES, *FORMULAS] if name not in SET_ASIDE], (FIRST_SEED, FIRST_SEED + 1)
    cells = [
        (kind, name, runs, seed, arguments.data)
        for kind in ("right", "biased", "wrong")
        for name in names
        for runs in (20, 40)
        for seed in seeds
    ][: 2 if arguments.quick else None]
    found = pd.DataFrame(
        [row for rows in run_cells(cell, cells, f"gradient-rules-{LIBRARY}", arguments.jobs) for row in rows]
    )
    table = found.groupby(["without", "kind"], sort=False)["ratio"].agg(change).unstack(sort=False)
    publish("gradient_ablation", arguments, table.reset_index())


if __name__ == "__main__":
    main()

"""Each guarantee's rate on the flood model: user means, one side, 95/95, simultaneous, service."""

import numpy as np
import openturns as ot
import pandas as pd
from openturns.usecases import flood_model
from sklearn.linear_model import LinearRegression

import uqbands
from uqbands.means.gp.process import PLAIN

from .harness import LIBRARY, bounds_of, fit, options, publish, run_cells, with_error

QUICK = {"mean": PLAIN, "method": uqbands.GPScaled()}


def cell(seed):
    ot.RandomGenerator.SetSeed(seed)
    flood = flood_model.FloodModel()

    def draw(size, law=flood.distribution):
        x = law.getSample(size)
        return np.array(x), np.array(flood.model(x))

    def inside(result, test, level=None):
        lower, upper = bounds_of(result, test[0], level)
        return (lower <= test[1]) & (test[1] <= upper)

    (x, y), (x_held, y_held), (x_own, y_own), test = draw(60), draw(200), draw(40), draw(3000)
    split = fit(x, y, calibration=uqbands.Split(inputs=x_held, outputs=y_held), **QUICK)
    folded = fit(x, y, calibration=uqbands.CVPlus(10), seed=seed, **QUICK)
    own = fit(x, y[:, 0], mean=LinearRegression().fit(x_own, y_own[:, 0]), calibration=uqbands.Split(), seed=seed)
    learned = fit(x, y[:, 0], mean=LinearRegression(), calibration=uqbands.CVPlus(5), seed=seed)
    height = test[0], test[1][:, 0]
    certified = inside(split.recalibrate(level=0.95, confidence=0.95), draw(20_000)).mean(axis=0)
    found = {
        ("your fitted model, split", 0.9): inside(own, height).mean(),
        ("your learner, CV+", 0.9): inside(learned, height).mean(),
        ("upper bound, split", 0.9): inside(split.recalibrate(side="upper"), test).mean(),
        ("lower bound, CV+", 0.9): inside(folded.recalibrate(side="lower"), test).mean(),
        ("95/95: share of bands that cover 0.95", 0.95): np.mean(certified >= 0.95),
    }
    for name, result in {"split": split, "CV+": folded}.items():
        together = result.recalibrate(simultaneous=True)
        widths = [
            np.diff(bounds_of(*call), axis=0)[0].mean(axis=0)
            for call in ((together, test[0]), (result, test[0], 1 - 0.1 / 3))
        ]
        found[f"three outputs at once, {name}", 0.9] = inside(together, test).all(axis=1).mean()
        found[f"... its width over Bonferroni's, worst output, {name}", np.nan] = np.max(widths[0] / widths[1])

    # In service the flow runs high.
    marginals = [flood.distribution.getMarginal(place) for place in range(8)]
    service = ot.JointDistribution(
        [ot.TruncatedDistribution(marginals[0], 1700.0, ot.TruncatedDistribution.LOWER), *marginals[1:]]
    )
    served = draw(3000, service)
    plain = fit(x_held, y_held[:, 0], mean=LinearRegression().fit(x, y[:, 0]), method=uqbands.ConstantWidth())
    weighted = plain.recalibrate(design_distribution=flood.distribution, service_distribution=service)
    served = served[0], served[1][:, 0]
    found["in service, unweighted", np.nan] = inside(plain, served).mean()
    found["in service, weighted", 0.9] = inside(weighted, served).mean()
    return [{"guarantee": name, "promised": promised, "value": value} for (name, promised), value in found.items()]


def main():
    arguments = options(__doc__)
    cells = [(seed,) for seed in range(4 if arguments.quick else 100)]
    table = pd.DataFrame(
        [row for rows in run_cells(cell, cells, f"guarantees-{LIBRARY}", arguments.jobs) for row in rows]
    )
    rates = table.groupby("guarantee", sort=False).agg(promised=("promised", "first"), measured=("value", with_error))
    publish(
        "guarantees", arguments, f"Means over {len(cells)} designs, with their standard errors:", rates.reset_index()
    )


if __name__ == "__main__":
    main()

"""CaliPSo on a stochastic simulator: the mean wait of 20 customers in a queue, whose noise is skewed and grows."""

import sys

import matplotlib.pyplot as plt
import numpy as np

import uqbands

runs = 300 if "--small" in sys.argv else 2000
generator = np.random.default_rng(0)


def mean_wait(load):
    """Lindley's recursion, with exponential arrivals and services."""
    wait, total = np.zeros(len(load)), np.zeros(len(load))
    for _ in range(20):
        wait = np.maximum(wait + generator.exponential(load) - generator.exponential(size=len(load)), 0)
        total += wait
    return total / 20


load, fresh, grid = generator.uniform(0.2, 1.2, runs), generator.uniform(0.2, 1.2, 5000), np.linspace(0.2, 1.2, 200)
waits = mean_wait(load)
algorithm = uqbands.BandAlgorithm(load, waits, method=uqbands.CaliPSo())
algorithm.run()
result = algorithm.getResult()
print(result, uqbands.BandValidation(result, fresh, mean_wait(fresh)), sep="\n\n")

figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
axes.fill_between(grid, *map(np.ravel, result.computeBounds(grid)), alpha=0.25, label="conformalised 90% band")
axes.plot(load, waits, ".", color="grey", markersize=2)
axes.plot(grid, result.computeRawQuantiles(grid, [0.05, 0.95]), "C1", label=["raw 5% and 95% quantiles", None])
truth = np.quantile([mean_wait(grid) for _ in range(2000)], [0.05, 0.95], axis=0)
axes.plot(grid, truth.T, "k--", linewidth=1, label=["true quantiles", None])
axes.set(xlabel="load", ylabel="mean wait")
axes.legend()
figure.savefig("skewed_noise.png")

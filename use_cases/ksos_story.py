"""kSoS in one dimension: four bands side by side, the effect of b and θ^f, the HSIC curve, and local coverage."""

import sys

import matplotlib.pyplot as plt
import numpy as np
from openturns.viewer import View
from scipy import stats

import uqbands

runs = 100 if "--small" in sys.argv else 1200
generator = np.random.default_rng(0)


def law(x):
    return stats.norm(np.sin(np.pi * x) + 0.3 * x, 0.05 + 0.5 * np.cos(0.75 * np.pi * (x - 0.4)) ** 2)


x, grid = generator.uniform(-1, 1, runs), np.linspace(-1, 1, 400)
y = law(x).rvs(random_state=generator)


def show(axes, title, method):
    """Fit and draw a band. Return it with its coverage at each point of the grid."""
    algorithm = uqbands.BandAlgorithm(x, y, method=method, calibration=uqbands.Split(0.4))
    algorithm.run()
    lower, upper = map(np.ravel, algorithm.getResult().computeBounds(grid))
    local = uqbands.metrics.local_coverage_from_law(law(grid).cdf, lower, upper)
    axes.fill_between(grid, lower, upper, alpha=0.3)
    axes.plot(x, y, ".", color="grey", markersize=2)
    axes.plot(grid, np.transpose(law(grid).interval(0.9)), "k--", linewidth=0.8)
    figures = f"coverage {local.mean():.3f}, width {np.mean(upper - lower):.2f}"
    axes.set_title(f"{title}\n{figures}", fontsize=10)
    print(f"{title}: {figures}")
    return algorithm.getResult(), local


methods = {
    "Constant width": uqbands.ConstantWidth(),
    "CQR": uqbands.CQR(),
    "Gaussian process": uqbands.GPScaled(),
    "kSoS, by HSIC": uqbands.KSoS(b=(1, 10, 100)),
}
figure, panels = plt.subplots(2, 4, figsize=(12, 5.5), sharey="row", layout="constrained")
for (title, method), (band_axes, histogram) in zip(methods.items(), panels.T, strict=True):
    result, local = show(band_axes, title, method)
    histogram.hist(local, np.linspace(0.5, 1, 26))
    histogram.axvline(0.9, color="black", linestyle="--")
    histogram.set_xlabel("local coverage")
figure.savefig("ksos_bands.png")
View(result.drawSearch(), figure_kw={"figsize": (6, 4), "layout": "constrained"}).save("ksos_search.png")

figure, panels = plt.subplots(2, 3, figsize=(10, 5.5), sharex=True, sharey=True, layout="constrained")
for b, row in zip((0.1, 100), panels, strict=True):
    for scale, axes in zip((0.1, 0.8, 8), row, strict=True):
        show(axes, f"b = {b}, θ^f = {scale}", uqbands.KSoS(band_scale=scale, b=b))
figure.savefig("ksos_settings.png")

"""A leak rate from a Monte Carlo code with known errors, helped by a coarse deterministic code."""

import sys

import matplotlib.pyplot as plt
import numpy as np

import uqbands

generator = np.random.default_rng(0)


def coarse_code(pressure):
    return pressure + 0.25 * np.sin(14 * pressure)


def leak(pressure):
    return 0.4 + 1.5 * coarse_code(pressure) + 0.5 * pressure**2


def fine_code(count):
    """A third of the runs have a hundredth of the histories, and so ten times the error."""
    pressure, errors = generator.uniform(size=count), generator.choice([0.015, 0.015, 0.15], count)
    return pressure, leak(pressure) + errors * generator.normal(size=count), errors


(X, Y, errors), (fresh, observed, fresh_errors) = fine_code(19), fine_code(2000)
cheap, axis = np.linspace(0, 1, 40), np.linspace(0, 1, 200)
means = {"The fine runs alone": None, "With 40 coarse runs": uqbands.MultiFidelity(cheap, coarse_code(cheap))}
folds = uqbands.CVPlus(4 if "--small" in sys.argv else None)

figure, panels = plt.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
for panel, (title, mean) in zip(panels, means.items(), strict=True):
    algorithm = uqbands.BandAlgorithm(X, Y, standard_errors=errors, limits=(0, None), mean=mean, calibration=folds)
    algorithm.run()
    result = algorithm.getResult()
    check = uqbands.BandValidation(result, fresh, observed, standard_errors=fresh_errors)
    print(f"{title}: coverage {check.computeCoverage()[0]:.3f}, mean width {check.computeMeanWidth()[0]:.3f}")
    lower, upper = map(np.ravel, result.computeBounds(axis))
    held = np.mean((lower <= leak(axis)) & (leak(axis) <= upper))
    print(f"  for the noise-free value: coverage {held:.3f}, mean width {np.mean(upper - lower):.3f}")
    for error, label, alpha in ((0.15, "for a quick run", 0.2), (0.0, "for the noise-free value", 0.6)):
        panel.fill_between(
            axis,
            *map(np.ravel, result.computeBounds(axis, standard_errors=error)),
            color="C0",
            alpha=alpha,
            label=label,
        )
    panel.plot(axis, leak(axis), "k--", linewidth=0.8, label="the true rate")
    panel.errorbar(X, Y, errors, fmt="k.", label="fine runs")
    panel.set(xlabel="pressure", title=title)
panels[0].set(ylabel="leak rate")
panels[0].legend()
figure.savefig("monte_carlo_code.png")

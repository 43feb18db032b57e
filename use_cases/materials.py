"""A bracket in four materials with a whole number of bolts. Some runs crash, and one did not converge."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import uqbands

MODULI = {"steel": 210, "titanium": 115, "brass": 105, "aluminium": 70}
generator = np.random.default_rng(0)


def draw(count):
    columns = {"load": generator.uniform(1, 5, count), "thickness": generator.uniform(4, 10, count)}
    return pd.DataFrame(
        columns | {"material": generator.choice(list(MODULI), count), "bolts": generator.integers(4, 13, count)}
    )


def simulator(runs):
    """The sag in mm. The solver crashes on a thin plate under a high load."""
    sag = 2000 * runs.load / (runs.material.map(MODULI) * runs.thickness**2) + np.sqrt(runs.load) * np.exp(
        -runs.bolts / 5
    )
    sag += 0.15 * np.sin(runs.load * runs.thickness / 4)  # the contact
    return sag.where(runs.load < runs.thickness - 2.2).rename("sag")


X = draw(80)
Y = simulator(X)
Y[Y.first_valid_index()] *= 6
folds = uqbands.CVPlus(3 if "--small" in sys.argv else None)
algorithm = uqbands.BandAlgorithm(X, Y, limits=(0, None), drop_failed=True, calibration=folds)
algorithm.run()
result, fresh = algorithm.getResult(), draw(1000)
check = uqbands.BandValidation(result, fresh, simulator(fresh), drop_failed=True)
print(result, check, f"Mean width: {check.computeMeanWidth()[0]:.3g} mm", sep="\n\n")
check.writeReport("materials.html", study="Bracket")

figure, (cuts, crashes) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
for material in MODULI:
    line = pd.DataFrame({"load": 2.0, "thickness": np.linspace(4.8, 10), "material": material, "bolts": 8})
    cuts.fill_between(line.thickness, *map(np.ravel, result.computeBounds(line)), alpha=0.6, label=material)
    cuts.plot(line.thickness, simulator(line), "k--", linewidth=0.7)
cuts.set(xlabel="thickness", ylabel="sag", title="90% bands, and the simulator dashed")
cuts.legend()
chances = crashes.tricontourf(
    fresh.load, fresh.thickness, np.ravel(result.computeCrashProbability(fresh)), np.linspace(0, 1, 6), cmap="Reds"
)
for rows, style, label in (
    (Y.notna(), "b.", "succeeded"),
    (Y.isna(), "kx", "crashed"),
    (list(result.getSuspectRuns()), "go", "suspect"),
):
    crashes.plot(X.load[rows], X.thickness[rows], style, label=label)
crashes.set(xlabel="load", ylabel="thickness")
crashes.legend(loc="upper left")
figure.colorbar(chances, label="chance of a crash")
figure.savefig("materials.png")

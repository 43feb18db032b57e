"""The probability that a beam bends too far, and runs added where they narrow its bracket."""

import sys

import matplotlib.pyplot as plt
import openturns as ot
from openturns.usecases import cantilever_beam

import uqbands

batches = 1 if "--small" in sys.argv else 3
beam, limit = cantilever_beam.CantileverBeam(), 0.225
ot.RandomGenerator.SetSeed(0)
X = beam.distribution.getSample(30)

# The default mean finds this power law at once. The plain process leaves something to enrich.
plain = uqbands.GaussianProcess(kernel="matern52", trend="constant", warp=False)
study = uqbands.Enrichment(
    X, beam.model(X), beam.distribution, threshold=limit, mean=plain, calibration=uqbands.Split(0.6)
)
history = {30: study.getResult().computeFailureProbability(limit, beam.distribution)}
for _ in range(batches):
    points = study.proposeRuns(5)
    result = study.addRuns(points, beam.model(points))
    history[result.getInputSample().getSize()] = result.computeFailureProbability(limit, beam.distribution)
print(history[max(history)], study.getResult().getGuarantee(), sep="\n\n")

truth = beam.model(beam.distribution.getSample(10**6)).computeEmpiricalCDF([limit], True)
figure, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
axes.vlines(list(history), *zip(*(found.bracket for found in history.values()), strict=True), label="bracket")
axes.plot(list(history), [found.estimate for found in history.values()], "o", label="metamodel")
axes.axhline(truth, color="black", linestyle="--", label="a million true runs")
axes.set(xticks=list(history), xlabel="runs", ylabel=f"P(deflection > {limit} m)")
axes.legend()
figure.savefig("cantilever.png")

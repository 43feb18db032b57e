"""Three outputs covered at once, and a band that holds in service, where the river runs higher than in the design."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import openturns as ot
from openturns.usecases import flood_model

import uqbands

runs = 120 if "--small" in sys.argv else 400
flood = flood_model.FloodModel()
ot.RandomGenerator.SetSeed(0)
X = flood.distribution.getSample(runs)
algorithm = uqbands.BandAlgorithm(X, flood.model(X), simultaneous=True, calibration=uqbands.Split(0.7))
algorithm.run()
together = algorithm.getResult()
fresh = flood.distribution.getSample(2000)
check = uqbands.BandValidation(together, fresh, flood.model(fresh))
print(f"Coverage of all three outputs at once: {check.computeSimultaneousCoverage():.3f}")

flow, *others = (flood.distribution.getMarginal(place) for place in range(8))
service = ot.JointDistribution([ot.TruncatedDistribution(flow, 1700.0, ot.TruncatedDistribution.LOWER), *others])
plain = together.recalibrate(simultaneous=False)
weighted = plain.recalibrate(design_distribution=flood.distribution, service_distribution=service)
print(weighted.getGuarantee())

served = service.getSample(2000)
figure, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
for offset, (label, result) in zip((-0.2, 0.2), {"unweighted": plain, "weighted": weighted}.items(), strict=True):
    check = uqbands.BandValidation(result, served, flood.model(served))
    print(f"In service, {label}: coverage {check.computeCoverage()}, mean width {check.computeMeanWidth()}")
    axes.bar(np.arange(3) + offset, check.computeCoverage(), 0.4, label=label)
axes.axhline(0.9, color="black", linestyle="--")
axes.set(xticks=range(3), xticklabels=["height", "overflow", "cost"], ylabel="coverage in service", ylim=(0, 1.15))
axes.legend(ncols=2, loc="upper center")
figure.savefig("flood.png")

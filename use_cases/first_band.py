"""A band around the cost of a river dyke, from 60 runs in physical units, checked on fresh runs."""

import openturns as ot
from openturns.usecases import flood_model
from openturns.viewer import View

import uqbands

flood = flood_model.FloodModel()
simulator = flood.model.getMarginal(2)  # the cost of the dyke and of its floods
ot.RandomGenerator.SetSeed(0)
X = ot.LHSExperiment(flood.distribution, 60).generate()

algorithm = uqbands.BandAlgorithm(X, simulator(X), level=0.9)
algorithm.run()
result = algorithm.getResult()
print(result)

fresh = flood.distribution.getSample(1000)
check = uqbands.BandValidation(result, fresh, simulator(fresh), distribution=flood.distribution)
print(f"\nCoverage on 1,000 fresh runs: {check.computeCoverage()[0]:.3f}, mean width {check.computeMeanWidth()[0]:.3g}")

check.writeReport(
    "first_band.html", study="River dyke", data="A Latin hypercube of 60 runs", simulator="OpenTURNS flood model"
)
View(result.draw(), figure_kw={"figsize": (11, 8), "layout": "constrained"}).save("first_band.png")
print("Saved first_band.png and first_band.html")

"""A metal's constants from a tensile test of six points, and its stress at a strain that was not tested."""

import sys

import numpy as np
import openturns as ot
from openturns.viewer import View

import uqbands

inputs = ot.JointDistribution([ot.Uniform(200, 400), ot.Uniform(50, 300), ot.LogUniform(2.3, 4.4), ot.Uniform(0, 0.1)])
inputs.setDescription(["yield_stress", "saturation", "rate", "strain"])
voce = ot.SymbolicFunction(inputs.getDescription(), ["yield_stress + saturation * (1 - exp(-rate * strain))"])
voce.setOutputDescription(["stress"])

ot.RandomGenerator.SetSeed(0)
X = inputs.getSample(50)
algorithm = uqbands.BandAlgorithm(X, voce(X), calibration=uqbands.CVPlus(5 if "--small" in sys.argv else None))
algorithm.run()

truth = [310.0, 180.0, 35.0]  # the stresses are this metal's, give or take 3 MPa
measured = {"strain": [0.002, 0.01, 0.02, 0.035, 0.05, 0.07], "stress": [320, 366, 399, 440, 457, 477]}
posterior = algorithm.getResult().computePosterior(inputs, measured, standard_errors=3.0)
print(posterior)
print("The region holds the truth:", posterior.contains(truth)[0])
best, lower, upper = np.ravel(posterior.predict({"strain": 0.095}))
print(f"At a strain of 0.095: {best:.0f} MPa, from {lower:.0f} to {upper:.0f}.")
print(f"The truth is {voce([*truth, 0.095])[0]:.0f} MPa.")

posterior.writeReport("tensile_test.html", study="Tensile test")
for name, graph, size in (("pairs", posterior.drawPairs(), (8, 7)), ("fit", posterior.drawFit(), (9, 3.6))):
    View(graph, figure_kw={"figsize": size, "layout": "constrained"}).save(f"tensile_{name}.png")

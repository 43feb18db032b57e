"""The temperature of a wall after a loss of cooling: a band on whole curves, and the time that a limit is reached."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import openturns as ot
from openturns.viewer import View
from scipy.integrate import solve_ivp

import uqbands

LIMIT, TIMES = 1000.0, np.linspace(0, 600, 121)
inputs = ot.JointDistribution([ot.Uniform(3.0, 5.0), ot.Uniform(120.0, 260.0), ot.Uniform(0.01, 0.03)])
inputs.setDescription(["heating", "delay", "cooling"])


def simulator(points):
    """Decay heat warms the wall until the emergency cooling starts."""
    heating, delay, cooling = np.array(points).T

    def slope(time, temperature):
        return heating / (1 + time / 100) ** 0.5 - cooling * (1 + np.tanh((time - delay) / 15)) / 2 * (
            temperature - 320
        )

    return solve_ivp(slope, TIMES[[0, -1]], np.full(len(delay), 320.0), t_eval=TIMES, rtol=1e-8).y


ot.RandomGenerator.SetSeed(0)
X, fresh = inputs.getSample(40), inputs.getSample(500)
folds = uqbands.CVPlus(4 if "--small" in sys.argv else None)
algorithm = uqbands.FieldBandAlgorithm(X, simulator(X), TIMES, names="temperature", calibration=folds)
algorithm.run()
result, truth = algorithm.getResult(), simulator(fresh)
check = uqbands.BandValidation(result, fresh, truth)
print(check, f"Mean width: {check.computeMeanWidth()[0]:.3g} K", sep="\n")
risk = result.computeFailureProbability(LIMIT, inputs, size=1000)
print(risk)
check.writeReport("transient.html", study="Loss of cooling")

hot = int(np.argsort(truth.max(axis=1))[-30])
print(result.computeMaximum(fresh[hot]), result.computeFirstPassage(fresh[hot], LIMIT), sep="\n")
figure, (curve, error) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
View(result.draw(fresh[hot], truth[hot]), figure=figure, axes=[curve])
mean, (lower, upper) = np.ravel(result.getMetaModel()(fresh[hot])), map(np.ravel, result.computeBounds(fresh[hot]))
error.fill_between(TIMES, lower - mean, upper - mean, color="#c5daf0")
error.plot(TIMES, truth[hot] - mean, "k--")
error.set(xlabel="t", ylabel="the same, less the mean")
figure.savefig("transient.png")

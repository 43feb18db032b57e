"""A band around your own polynomial chaos, refitted in each fold."""

import sys

import openturns as ot
from openturns.usecases import wingweight_function
from openturns.viewer import View

import uqbands

runs, folds = (60, 3) if "--small" in sys.argv else (100, 10)
wing = wingweight_function.WingWeightModel()
ot.RandomGenerator.SetSeed(0)
X = wing.distribution.getSample(runs)


def chaos(inputs, outputs):
    basis = ot.OrthogonalProductPolynomialFactory([wing.distribution.getMarginal(place) for place in range(10)])
    sparse = ot.LeastSquaresStrategy(ot.LeastSquaresMetaModelSelectionFactory())
    algorithm = ot.FunctionalChaosAlgorithm(inputs, outputs, wing.distribution, ot.FixedStrategy(basis, 66), sparse)
    algorithm.run()
    return algorithm.getResult()


algorithm = uqbands.BandAlgorithm(X, wing.model(X), mean=chaos, calibration=uqbands.CVPlus(folds))
algorithm.run()
fresh = wing.distribution.getSample(1000)
check = uqbands.BandValidation(algorithm.getResult(), fresh, wing.model(fresh))
print(algorithm.getResult(), check.getVerdict(), sep="\n\n")
View(check.draw(), figure_kw={"figsize": (9, 6.5), "layout": "constrained"}).save("wing_weight.png")

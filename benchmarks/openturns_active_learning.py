"""OpenTURNS' own `ActiveLearningReliabilityAlgorithm`, with the U criterion around subset simulation.

It works in standard normal space, from the same wide first design as AK-SS. Its kernel is the likelier of a Gaussian
and a Matérn 5/2 one, and may take far longer scales than by default. Its last model is sampled again, with more points.
"""

import numpy as np
import openturns as ot
import openturns.experimental as otexp

from uqbands.studies.rare import acquisition
from uqbands.studies.rare.sampler import RareEvent

from .ak_ss import FIRST_RUNS, NUGGET

INNER_POINTS, FINAL_POINTS = 2000, 50_000


def _subset_sampling(function, points):
    vector = ot.CompositeRandomVector(function, ot.RandomVector(ot.Normal(function.getInputDimension())))
    algorithm = ot.SubsetSampling(ot.ThresholdEvent(vector, ot.Greater(), 0.0))
    algorithm.setBlockSize(INNER_POINTS)
    algorithm.setMaximumOuterSampling(points // INNER_POINTS)
    algorithm.setKeepSample(points == INNER_POINTS)
    return algorithm


def _fitter(u, y):
    dimension, fitters = u.shape[1], []
    for covariance in (ot.SquaredExponential([3.0] * dimension), ot.MaternModel([3.0] * dimension, 2.5)):
        covariance.setNuggetFactor(NUGGET)
        fitters.append(ot.GaussianProcessFitter(u, y, covariance, ot.ConstantBasisFactory(dimension).build()))
        fitters[-1].run()
    return max(fitters, key=lambda fitter: fitter.getResult().getOptimalLogLikelihood())


def active_learning(function, law, threshold, budget, seed):
    """Return the estimate, its ±2σ interval, and the estimate by our sampler; NaN if the algorithm raises."""
    ot.TBB.Disable()
    ot.Log.Show(ot.Log.NONE)
    ot.RandomGenerator.SetSeed(seed)
    ot.ResourceMap.SetAsScalar("GaussianProcessFitter-OptimizationUpperBoundScaleFactor", 20.0)
    u = acquisition.initial_design(FIRST_RUNS, law.dimension, np.random.default_rng(seed))
    scale = function(law.physical(u)).std()

    def excess(points):
        return (function(law.physical(np.asarray(points)))[:, None] - threshold) / scale

    model = ot.PythonFunction(law.dimension, 1, func_sample=excess)
    try:
        algorithm = otexp.ActiveLearningReliabilityAlgorithm(
            _fitter(u, excess(u)), _subset_sampling(model, INNER_POINTS), otexp.ActiveLearningUFunction(0.0, 2.0)
        )
        algorithm.setConvergenceCriterion(algorithm.ACTIVE_LEARNING)
        algorithm.setMaximumIterations(budget - FIRST_RUNS)
        algorithm.setSimulationAlgorithmSeed(seed)
        algorithm.run()
        result = algorithm.getResult()
        (final := _subset_sampling(result.getGprResult().getMetaModel(), FINAL_POINTS)).run()
    except RuntimeError, TypeError:
        return np.nan, np.nan, np.nan, np.nan
    interval = result.getProbabilityConfidenceInterval()
    ends = interval.getLowerBound()[0], interval.getUpperBound()[0]
    generator, metamodel = np.random.default_rng(seed), result.getGprResult().getMetaModel()

    def height(points):
        return np.ravel(metamodel(points)) if len(points) else np.empty(0)  # an empty array would crash OpenTURNS

    sample = RareEvent.of(height, law.dimension, generator).sample(height, 2**17, generator)
    return final.getResult().getProbabilityEstimate(), *ends, sample.weights @ (height(sample.u) >= 0)

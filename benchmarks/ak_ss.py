"""AK-SS (Huang, Chen and Zhu, 2016): kriging enriched one run at a time, where subset simulation leaves it least sure.

OpenTURNS fits the process, with the likelier of a Gaussian and a Matérn 5/2 kernel. Its predictions are recomputed with
NumPy, which is many times quicker. The estimate is OpenTURNS' subset simulation at 100,000 points a level. It is also
made by uqbands' own sampler, which leaves only the models and the runs to differ.
"""

import numpy as np
import openturns as ot
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from uqbands.studies.rare import acquisition
from uqbands.studies.rare.sampler import RareEvent, subset_simulation

NUGGET = 1e-9
FIRST_RUNS, REFITS, RESAMPLED = 30, (30, 50, 80, 110, 150), 10


def _fitted_scales(z, y, gaussian, start):
    """Return the log-likelihood and the scales. OpenTURNS' own bounds stop short of a smooth function's."""
    ot.TBB.Disable()
    ot.Log.Show(ot.Log.NONE)
    dimension = z.shape[1]
    covariance = ot.SquaredExponential([1.0] * dimension) if gaussian else ot.MaternModel([1.0] * dimension, 2.5)
    covariance.setNuggetFactor(NUGGET)
    fitter = ot.GaussianProcessFitter(z, y[:, None], covariance, ot.ConstantBasisFactory(dimension).build())
    names = [f"p{place}" for place in range(dimension)]
    from_logs = ot.SymbolicFunction(names, [f"exp({name})" for name in names])
    problem = ot.OptimizationProblem(ot.ComposedFunction(fitter.getReducedLogLikelihoodFunction(), from_logs))
    problem.setMinimization(False)
    problem.setBounds(ot.Interval([-3.0] * dimension, [6.0] * dimension))
    search = ot.NLopt(problem, "LN_BOBYQA")
    search.setStartingPoint(np.log(start).clip(-2.9, 5.9))
    search.setInitialStep([0.7] * dimension)
    search.setMaximumCallsNumber(25 + 6 * dimension)
    search.setMaximumAbsoluteError(0.02)
    search.setCheckStatus(False)
    search.run()
    return search.getResult().getOptimalValue()[0], np.exp(search.getResult().getOptimalPoint())


def _kriging(z, y, gaussian, scales):
    def kernel(a):
        r = cdist(a / scales, z / scales)
        return np.exp(-(r**2) / 2) if gaussian else (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r)

    whitening = solve_triangular(np.linalg.cholesky(kernel(z) + NUGGET * np.eye(len(z))), np.eye(len(z)), lower=True)
    ones, values = whitening.sum(axis=1), whitening @ y
    constant = ones @ values / (ones @ ones)
    residuals = values - constant * ones

    def predict(points, reach):
        """Return the mean, and `reach` times the deviation."""
        cross = kernel(points)
        mean = constant + cross @ (residuals @ whitening)
        if not reach:
            return mean, 0.0
        white = cross @ whitening.T
        variance = np.abs(1 - np.vecdot(white, white)) + (1 - white @ ones) ** 2 / (ones @ ones)
        return mean, reach * np.sqrt(variance * (residuals @ residuals) / (len(y) - 1))

    return predict


def by_openturns(height, dimension, seed, points=100_000):
    ot.RandomGenerator.SetSeed(seed)
    function = ot.PythonFunction(dimension, 1, func_sample=lambda u: height(np.asarray(u))[:, None])
    event = ot.ThresholdEvent(
        ot.CompositeRandomVector(function, ot.RandomVector(ot.Normal(dimension))), ot.Greater(), 0
    )
    algorithm = ot.SubsetSampling(event)
    algorithm.setBlockSize(2000)
    algorithm.setMaximumOuterSampling(points // 2000)
    algorithm.run()
    return algorithm.getResult().getProbabilityEstimate()


def ak_ss(function, law, threshold, budget, seed):
    """Return the estimate, the probabilities under the mean less and plus two deviations, and the other estimate."""
    generator, dimension = np.random.default_rng(seed), law.dimension
    x = law.physical(acquisition.initial_design(FIRST_RUNS, dimension, generator))
    centre, spread, y = x.mean(axis=0), x.std(axis=0), function(x) - threshold
    starts = dict.fromkeys((True, False), np.full(dimension, 2 * dimension**0.5))

    def height(u, reach=0):
        return sum(predict((law.physical(u) - centre) / spread, reach))

    while True:
        z = (x - centre) / spread
        if len(x) in REFITS:
            fits = {kind: _fitted_scales(z, y / y.std(), kind, start) for kind, start in starts.items()}
            gaussian = max(fits, key=lambda kind: fits[kind][0])
            starts = {kind: scales for kind, (_, scales) in fits.items() if len(x) < REFITS[2] or kind == gaussian}
        predict = _kriging(z, y, gaussian, starts[gaussian])
        if len(x) == budget:
            break
        if len(x) % RESAMPLED == 0:  # from the hopeful surface, so that doubtful regions are sampled too
            candidates = law.physical(
                subset_simulation(lambda u: height(u, 2), dimension, generator, 1e-9, 0.0)[1][:600]
            )
        mean, std = predict((candidates - centre) / spread, 1)
        best = np.argmin(np.abs(mean) / std)
        x, candidates = np.vstack([x, candidates[best]]), np.delete(candidates, best, axis=0)
        y = np.append(y, function(x[-1:]) - threshold)
    sample = RareEvent.of(lambda u: height(u, 2), dimension, generator).sample(lambda u: height(u, 2), 2**15, generator)
    failures = RareEvent.of(height, dimension, generator).sample(height, 2**17, generator)
    by_our_sampler = failures.weights @ (height(failures.u) >= 0)
    estimate = by_openturns(height, dimension, seed) if by_our_sampler else 0.0
    return estimate, sample.weights @ (height(sample.u, -2) >= 0), sample.weights.sum(), by_our_sampler

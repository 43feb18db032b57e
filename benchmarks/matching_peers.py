"""The usual ways to find inputs from measurements. All get uqbands' own mean, and its process's standard deviation.

The prior is uniform over the unit cube. A `model` maps unknowns to the measurements' means and their surrogate's
variances.
"""

import math

import numpy as np
import openturns as ot
from scipy.optimize import least_squares
from scipy.special import chdtri, ndtr, softmax

from uqbands.studies.matching.sampling import StudentMixture

POINTS = 3000


def process_variances(band, x):
    """Return (points, cells). A field's are those of its modes, plus what the modes leave out."""
    if band.design.response.mesh is None:
        return np.transpose([output.final.mean.predict_with_std(x).std ** 2 for output in band.outputs])
    model = band.outputs[0].final
    tables = model.tables(band.design.y, None, slice(None))
    truncated = tables.snapshots - tables.snapshots @ tables.modes.T @ tables.modes
    at = model.situation(*np.transpose([process.predict_with_std(x) for process in model.all_processes], (1, 2, 0)))
    stds = np.sqrt(at.variances @ tables.modes**2 + np.mean(truncated**2, axis=0)) * tables.units
    means = tables.centre + tables.units * (at.means @ tables.modes)
    return np.mean(model.transform.widths(means, stds, *at.landmarks.T, slice(None)), axis=0) ** 2


def fitted(residuals, start):
    """Minimise the squares of a function of many points at once."""

    def jacobian(u):
        values = residuals(u + np.vstack([np.zeros(len(u)), 1e-4 * np.eye(len(u))]))
        return (values[1:] - values[0]).T / 1e-4

    return least_squares(lambda u: residuals(u[None])[0], start, jacobian, xtol=1e-4, ftol=1e-3, max_nfev=30)


def weighted_points(model, measured, errors, starts, count=POINTS):
    """Return points around a model's best fits, and the volume that each stands for."""

    def residuals(u):
        means, variances = model(ndtr(u))
        return np.hstack([(measured - means) / np.sqrt(errors**2 + variances), u])

    fits, size = [fitted(residuals, start) for start in starts], starts.shape[1]
    fits = [fit for fit in fits if fit.cost < min(other.cost for other in fits) + 15]
    roots = [np.linalg.cholesky(fit.jac.T @ fit.jac / factor) for factor in (1, 3) for fit in fits]
    weights = np.append(np.full(len(roots), 0.9 / len(roots)), 0.1)
    mixture = StudentMixture(
        np.vstack([*[fit.x for fit in fits] * 2, np.zeros(size)]), np.array([*roots, np.eye(size)]), weights
    )
    u = mixture.draw(count, np.random.default_rng(0))
    return ndtr(u), np.exp(-(u**2).sum(axis=1) / 2 - size / 2 * np.log(2 * np.pi) - mixture.log_density(u)) / count


class Scan:
    """A model at the truth and around its best fits. Each region gives whether it holds the truth, and its volume."""

    def __init__(self, model, measured, errors, starts, truth):
        x, self.volumes = weighted_points(model, measured, errors, starts)
        means, variances = model(np.vstack([truth, x]))
        self.variances = variances + errors**2
        self.squares = (measured - means) ** 2 / self.variances

    def highest_density(self):
        """The posterior's 90% set."""
        at_truth, *heights = -(self.squares + np.log(self.variances)).sum(axis=1) / 2
        masses = softmax(np.array(heights) + np.log(self.volumes + 1e-300))
        lowest = np.quantile(heights, 0.1, weights=masses, method="inverted_cdf")
        return at_truth >= lowest, self.volumes[heights >= lowest].sum()

    def history_matching(self):
        """The points at which no measurement is over three standard deviations off."""
        inside = (self.squares <= 9).all(axis=1)
        return inside[0], self.volumes[inside[1:]].sum()


def openturns_calibration(model, measured, errors, starts, truth):
    """As `Scan`'s regions, for the 90% ellipsoid of `GaussianNonLinearCalibration`, with the prior's two moments."""
    size, count = starts.shape[1], len(measured)
    function = ot.PythonFunction(size, count, func_sample=lambda x: model(np.array(x))[0] / errors)
    parametric = ot.ParametricFunction(function, list(range(size)), [0.5] * size)
    prior = [0.5] * size, ot.CovarianceMatrix(np.eye(size) / 12)
    algorithm = ot.GaussianNonLinearCalibration(
        parametric, ot.Sample(1, 0), [measured / errors], *prior, ot.CovarianceMatrix(count)
    )
    solver = algorithm.getOptimizationAlgorithm()
    solver.setCheckStatus(False)  # it may stop at its limit of steps, near the optimum
    algorithm.setOptimizationAlgorithm(solver)
    algorithm.setBootstrapSize(0)
    algorithm.run()
    law = algorithm.getResult().getParameterPosterior()
    centre, root = np.array(law.getMean()), np.linalg.cholesky(np.array(law.getCovariance()) * chdtri(size, 0.1))
    generator = np.random.default_rng(0)
    ball = generator.normal(size=(POINTS, size + 2))  # dropping two coordinates of a sphere leaves a uniform ball
    x = centre + (ball / np.linalg.norm(ball, axis=1, keepdims=True))[:, :size] @ root.T
    volume = np.pi ** (size / 2) / math.gamma(size / 2 + 1) * np.prod(root.diagonal())
    return np.linalg.norm(np.linalg.solve(root, truth - centre)) <= 1, volume * ((x > 0) & (x < 1)).all(axis=1).mean()

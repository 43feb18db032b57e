"""Surrogates that read gradients, under MAPIE's 10-fold CV+: SMT's GEKPLS and GENN, and GPyTorch's derivative kernels.

Each sees inputs in [−1, 1] and a standardised output, after logarithms if every column spans a decade.
"""

from copy import deepcopy
from functools import partial

import numpy as np

from .smt_peers import cv_plus_bands

_LIKELIHOOD_ROWS = 500  # GPyTorch's parameters are fitted on the first runs, or a band would take an hour


def gekpls(x, y, gradients):
    from smt.design_space import DesignSpace
    from smt.surrogate_models import GEKPLS

    space = DesignSpace(np.tile([-1.0, 1.0], (x.shape[1], 1)))
    options = {"n_comp": 3, "theta0": [0.01] * 3, "extra_points": 2, "delta_x": 1e-2, "n_start": 1}
    model = GEKPLS(design_space=space, print_global=False, **options)
    model.set_training_values(x, y)
    for place, column in enumerate(gradients.T):
        model.set_training_derivatives(x, column[:, None], place)
    model.train()
    return model


def genn(x, y, gradients, **options):
    from smt.surrogate_models import GENN

    model = GENN(num_iterations=1000, seed=0, print_global=False, **options)
    model.load_data(x, y, gradients)
    model.train()
    return model


class DerivativeProcess:
    """GPyTorch's exact process on values and gradients, with a lengthscale and a noise for each input.

    Under its default softplus, L-BFGS stalls on long lengthscales. So the parameters may be searched `in_logs`.
    """

    def __init__(self, kernel, x, y, gradients, in_logs=False):
        import gpytorch
        import torch
        from linear_operator.utils.cholesky import psd_safe_cholesky

        torch.set_num_threads(1)
        self.torch, self.settings, inputs = torch, gpytorch.settings, x.shape[1]

        def above(least):
            transforms = {"transform": torch.exp, "inv_transform": torch.log} if in_logs else {}
            return gpytorch.constraints.GreaterThan(least, **transforms)

        class Process(gpytorch.models.ExactGP):
            def forward(self, points):
                return gpytorch.distributions.MultitaskMultivariateNormal(self.mean(points), self.covariance(points))

        x, targets = torch.tensor(x), torch.tensor(np.column_stack([y, gradients]))
        floor, few = above(1e-7), _LIKELIHOOD_ROWS // (inputs + 1)
        noise = gpytorch.likelihoods.MultitaskGaussianLikelihood(
            inputs + 1, noise_constraint=floor, has_global_noise=False
        )
        self.model = model = Process(x[:few], targets[:few], noise)
        model.mean = gpytorch.means.LinearMeanGrad(inputs)
        base = getattr(gpytorch.kernels, kernel)(ard_num_dims=inputs, lengthscale_constraint=above(0.05 * in_logs))
        model.covariance = gpytorch.kernels.ScaleKernel(base, outputscale_constraint=above(0.0))
        model.double()
        model.mean.initialize(weights=torch.tensor(gradients.mean(axis=0)[:, None]), bias=torch.zeros(1))
        spread = gradients.std(axis=0) + 1e-3
        model.covariance.base_kernel.lengthscale = torch.tensor(np.linalg.norm(spread) / spread).clamp(max=100)
        noise.task_noises = torch.tensor(1e-2 * np.append(1, spread) ** 2 + 2e-7)
        evidence = gpytorch.mlls.ExactMarginalLogLikelihood(noise, model)
        optimiser = torch.optim.LBFGS(model.parameters(), max_iter=40, line_search_fn="strong_wolfe")

        visited = []

        def loss():
            optimiser.zero_grad()
            (value := -evidence(model(x[:few]), targets[:few])).backward()
            visited.append((value.item(), deepcopy(model.state_dict())))
            return value

        with self.settings.fast_computations(False, False, False), self.settings.cholesky_max_tries(8):
            try:
                optimiser.step(loss)
            except RuntimeError:  # a trial step's covariance cannot be factorised
                model.load_state_dict(min(visited, key=lambda one: np.nan_to_num(one[0], nan=np.inf))[1])
        # Only the values are predicted, so the posterior is taken from the kernel: GPyTorch's holds every derivative.
        with torch.no_grad():
            law, self.x = noise(model.forward(x)), x
            with self.settings.cholesky_max_tries(12):
                self.root = psd_safe_cholesky(law.covariance_matrix)
            self.weights = torch.cholesky_solve((targets - law.mean).reshape(-1, 1), self.root)

    def _cross(self, x):
        parts = self.torch.tensor(x).split(25)
        return self.torch.cat(
            [self.model.covariance(part, self.x).to_dense()[:: x.shape[1] + 1].clone() for part in parts]
        )

    def _moments(self, x):
        if getattr(self, "last", (None,))[0] != x.tobytes():
            with self.torch.no_grad():
                cross = self._cross(x)
                mean = self.model.mean(self.torch.tensor(x))[:, 0] + (cross @ self.weights)[:, 0]
                explained = self.torch.linalg.solve_triangular(self.root, cross.T, upper=False).square().sum(dim=0)
                variance = self.model.covariance.outputscale - explained + self.model.likelihood.task_noises[0]
            self.last = x.tobytes(), mean.numpy(), variance.numpy()
        return self.last[1:]

    def predict_values(self, x):
        return self._moments(x)[0]

    def predict_variances(self, x):
        return self._moments(x)[1]


PEERS = {
    "GEKPLS": gekpls,
    "GENN": partial(genn, alpha=0.02, lambd=0.01),
    "GENN, line search": partial(genn, alpha=0.05, lambd=0.1, is_backtracking=True),
    "GPyTorch, Gaussian in logs": partial(DerivativeProcess, "RBFKernelGrad", in_logs=True),
    "GPyTorch, Gaussian": partial(DerivativeProcess, "RBFKernelGrad"),
    "GPyTorch, Matérn": partial(DerivativeProcess, "Matern52KernelGrad"),
}


def gradient_bands(peer, draw, level, seed):
    x, y, gradients, x_test = draw[:4]
    columns = np.column_stack([x, y])
    if in_logs := bool((columns.min(axis=0) > 0).all() and (columns.max(axis=0) > 4 * columns.min(axis=0)).all()):
        x, y, gradients, x_test = np.log(x), np.log(y), gradients * x / y[:, None], np.log(x_test)
    middle, half = (x.max(axis=0) + x.min(axis=0)) / 2, np.ptp(x, axis=0) / 2
    scaled = draw._replace(x=(x - middle) / half, y=(y - y.mean()) / y.std(), x_test=(x_test - middle) / half)
    by_run = dict(zip(map(bytes, scaled.x), gradients * half / y.std(), strict=True))

    def train(points, values):
        return PEERS[peer](points, values, np.array([by_run[bytes(point)] for point in points]))

    bands = cv_plus_bands(peer, train, scaled, level, seed, ["absolute"] + ["scaled"] * ("GENN" not in peer))
    bands = {name: y.mean() + y.std() * bounds for name, bounds in bands.items()}
    return {name: np.exp(bounds) if in_logs else bounds for name, bounds in bands.items()}

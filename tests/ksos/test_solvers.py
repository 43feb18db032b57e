import numpy as np
import pytest

from benchmarks.sweep import random_problem
from uqbands import ksos
from uqbands.ksos.features import Features
from uqbands.numerics.kernels import matern52


def problem(seed, joint, soft, noise, count=25):
    generator = np.random.default_rng(seed)
    x = generator.uniform(-1.7, 1.7, (count, 2))
    y = np.sin(2 * x[:, 0]) + noise * (0.3 + np.abs(x[:, 1])) * generator.normal(size=count)
    options = {"band_scale": generator.uniform(1, 3), "b": generator.choice([1.0, 10.0, 100.0])}
    if soft:
        options["cap"] = options["b"] / (0.2 * count)
    if joint:
        options |= {"mean_scale": 1.5, "norm_bound": generator.uniform(1, 4), "a": generator.choice([0.0, 30.0])}
    return x, y, options


@pytest.mark.parametrize("noise", [0.0, 0.4])
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_newton_agrees_with_the_sdp(seed, joint, soft, noise):
    x, y, options = problem(seed, joint, soft, noise)
    newton, sdp = (ksos.solve(x, y, solver=solver, **options) for solver in ("newton", "sdp"))
    assert newton.converged
    assert newton.objective == pytest.approx(sdp.objective, rel=1e-4)
    assert newton.lower_bound <= sdp.objective * (1 + 1e-9)


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("joint", [False, True])
def test_accelerated_gradient_reaches_the_same_optimum(joint, soft):
    x, y, options = problem(1, joint, soft, 0.4)
    newton, agd = (ksos.solve(x, y, solver=solver, **options) for solver in ("newton", "agd"))
    assert agd.converged
    assert agd.objective == pytest.approx(newton.objective, rel=2e-4)


def test_the_objective_is_that_of_the_slides_written_with_gram_matrices():
    import cvxpy as cp

    x, y, _ = problem(0, True, False, 0.4, count=15)
    solution = ksos.solve(x, y, mean_scale=1.0, band_scale=1.5, norm_bound=3.0, a=5.0, b=10.0, lambda1=0.5, lambda2=2.0)
    mean_root, band_root = (np.linalg.cholesky(matern52(x / scale, x / scale)) for scale in (1.0, 1.5))
    matrix, weights = cp.Variable((15, 15), PSD=True), cp.Variable(15)
    f, squares = cp.diag(band_root @ matrix @ band_root.T), cp.square(y - mean_root @ weights)
    cost = (5 * cp.sum(squares) + 10 * cp.sum(f)) / 15 + 0.5 * cp.trace(matrix) + 2 * cp.sum_squares(matrix)
    optimum = cp.Problem(cp.Minimize(cost), [squares <= f, cp.sum_squares(weights) <= 3]).solve(solver="CLARABEL")
    assert solution.objective == pytest.approx(optimum, rel=1e-4)
    np.testing.assert_allclose(solution.mean(x), mean_root @ weights.value, atol=0.01)
    assert (solution.squared_width(x) >= (y - solution.mean(x)) ** 2 - 1e-8).all()


@pytest.mark.filterwarnings("ignore:solver=")
@pytest.mark.parametrize("seed", range(40))
def test_awkward_problems_converge_with_a_true_certificate(seed):
    x, y, options = random_problem(seed, most_runs=30)
    newton = ksos.solve(x, y, **options)
    assert newton.converged
    assert newton.lower_bound <= ksos.solve(x, y, solver="sdp", **options).objective * (1 + 1e-7) + 1e-30


def test_a_soft_margin_leaves_about_its_share_outside():
    x, y, _ = problem(0, False, False, 1.0, count=300)
    solution = ksos.solve(x, y / y.std(), band_scale=3.0, b=300.0, cap=300 / (0.2 * 300))
    assert np.mean((y / y.std()) ** 2 > solution.squared_width(x)) == pytest.approx(0.2, abs=0.04)


def test_a_missed_tolerance_is_said():
    x, y, options = problem(0, True, False, 0.4)
    with pytest.warns(UserWarning, match="stopped at a gap"):
        assert not ksos.solve(x, y, solver="agd", max_steps=5, **options).converged


def test_low_rank_features_come_close_to_the_kernel():
    z = np.random.default_rng(0).normal(size=(900, 2)) / 3
    features = Features.build(z, rank=60)
    assert features.values.shape == (900, 60)
    assert np.abs(features.values @ features.values.T - matern52(z, z)).mean() < 1e-3
    np.testing.assert_allclose(features.expansion(np.eye(60))(z), features.values, atol=1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "sdp"}, "at most 200 runs.*solver='newton'"),
        ({"solver": "simplex"}, "'newton', 'agd', 'sdp'"),
        ({"lambda2": 0}, "lambda2"),
        ({"b": -1}, "b must"),
        ({"mean_scale": 1.0}, "norm_bound"),
        ({"band_scale": [1.0, 2.0, 3.0]}, "band_scale"),
    ],
)
def test_bad_calls_are_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        ksos.solve(np.zeros((5000, 2)), np.zeros(5000), **({"band_scale": 1.0} | options))

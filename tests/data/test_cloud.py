"""The domain follows the runs, and not only their box."""

import numpy as np
import pytest

from tests.helpers import around_zero
from uqbands.data.design import Design
from uqbands.data.table import as_table


def ring(generator, count):
    angles = generator.uniform(0, 2 * np.pi, count)
    return generator.uniform(0.9, 1, (count, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])


# A law, and a point within its box that it never gives.
LAWS = {
    "mixture": (lambda g, n: g.dirichlet([2, 2, 2], n), [0.4, 0.4, 0.3]),
    "rounded mixture": (
        lambda g, n: np.column_stack([g.dirichlet([1] * 5, n).round(3), g.uniform(size=n)]),
        [0.25] * 6,
    ),
    "correlated": (lambda g, n: g.normal(size=(n, 1)) + 0.23 * g.normal(size=(n, 4)), [1.3, -1.3, 0, 0]),
    "ring": (ring, [0, 0]),
    "line": (lambda g, n: g.uniform(size=(n, 1)), None),
    "cube": (lambda g, n: g.uniform(size=(n, 20)), None),
    "normal": (lambda g, n: g.normal(size=(n, 3)), None),
    "decades": (lambda g, n: 10 ** g.uniform(0, 5, (n, 2)), None),
}


@pytest.mark.parametrize("runs", [40, 400])
@pytest.mark.parametrize("name", LAWS)
@pytest.mark.sweep
def test_points_off_the_runs_are_flagged_and_those_of_their_law_rarely(name, runs):
    (draw, stray), generator, false_alarms, found = LAWS[name], np.random.default_rng(0), [], []
    for _ in range(10):
        design = Design.build(as_table(draw(generator, runs), "X"), as_table(np.arange(runs), "Y"))
        false_alarms.append(design.outside(draw(generator, 1000)).mean())
        found.append(stray is None or design.outside(np.array([stray], float))[0])
    assert np.mean(false_alarms) < (0.04 if runs == 40 else 0.004) and sum(found) == 10


@pytest.mark.parametrize("sign", [1, -1])
def test_an_input_that_spans_decades_is_outside_far_under_its_runs(sign):
    runs, fresh = (
        sign * 10 ** np.random.default_rng(seed).uniform(2, 6, (count, 1)) for seed, count in enumerate([40, 500])
    )
    result = around_zero(np.log(np.abs(runs[:, 0])), runs)
    points = sign * np.array([[-1e5], [0.0], [1.0], [50.0], [1e6], [2e6]])
    assert result.isOutsideDomain(points).tolist() == [True, True, True, False, False, True]
    assert result.isOutsideDomain(fresh).mean() < 0.03

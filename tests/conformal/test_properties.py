"""What holds of every band, over random problems and combinations of options."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import uqbands
from tests.helpers import QUICK, bounds, fit
from uqbands.means.gp.process import PLAIN

pytestmark = pytest.mark.filterwarnings("ignore::uqbands.SuspectRunsWarning")
MODELS = [
    {},
    QUICK,
    {"mean": PLAIN},
    {"mean": PLAIN, "method": uqbands.ConstantWidth()},
    {"mean": make_pipeline(StandardScaler(), LinearRegression())},
]


def problem(seed):
    """Return inputs whose last is a category, deterministic outputs with a feature, new points and options."""
    generator = np.random.default_rng([seed, 23])
    count, inputs, outputs = generator.integers([60, 1, 1], [90, 4, 4])
    x = np.column_stack([generator.uniform(size=(count + 60, inputs)), np.arange(count + 60) % 2])
    along = x @ generator.normal(size=(inputs + 1, outputs))
    centre = np.median(along, axis=0)
    features = [0, 3 * (along > centre), 8 * (np.abs(along - centre) < 0.03), np.abs(along - centre)]
    y = np.sin(2 * along) + features[generator.integers(4)]
    options = MODELS[seed % len(MODELS)] | {
        "calibration": [uqbands.CVPlus(3), uqbands.Split(0.7)][generator.integers(2)],
        "side": generator.choice(["both", "both", "lower", "upper"]).item(),
        "simultaneous": bool(generator.integers(2)),
        "by": [None, int(inputs)][generator.integers(2)],
        "categorical": [int(inputs)],
        "level": 0.8,
    }
    if generator.uniform() < 0.3:
        y, options["limits"] = y.clip(0), (0, None)
    return x[:count], y[:count], x[count:], options


def sides(result, x, level=None):
    return bounds(result, x, level).reshape(2, len(x), -1)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.sweep
def test_a_band_holds_its_own_runs_and_nests_by_level(seed):
    x, y, new, options = problem(seed)
    result, points = fit(x, y, **options), np.vstack([new, x, x + 0.004 * (np.arange(x.shape[1]) == 0)])
    each = np.array([sides(result, points, level) for level in (0.3, 0.6, 0.75, 0.8, 0.85, 0.88, 0.9, 0.92)])
    lower, upper = each[:, :, len(new) : len(new) + len(x)].swapaxes(0, 1)
    assert ((lower <= y) & (y <= upper)).all()
    assert (each[1:, 0] <= each[:-1, 0]).all() and (each[1:, 1] >= each[:-1, 1]).all()


@pytest.mark.parametrize("seed", range(30, 40))
@pytest.mark.sweep
def test_a_change_of_units_changes_nothing(seed):
    x, y, new, options = problem(seed)
    factors = np.append(10.0 ** np.random.default_rng(seed).integers(-6, 7, x.shape[1] - 1), 1)
    factor, offset = [(1e-7, 0), (3e5, 0), (1.8, 0 if "limits" in options else 273.15)][seed % 3]
    usual = sides(fit(x, y, **options), new)
    other = (sides(fit(x * factors, factor * y + offset, **options), new * factors) - offset) / factor
    np.testing.assert_allclose(other, usual, atol=1e-3 * np.ptp(y))

import numpy as np
import pytest

from uqbands import ksos
from uqbands.ksos.features import Features
from uqbands.ksos.quantile import fit_squares


@pytest.mark.parametrize("seed", range(4))
def test_the_low_rank_fit_is_close_to_the_certified_optimum(seed):
    generator = np.random.default_rng(seed)
    z = generator.uniform(size=(300, 2))
    residuals = (0.2 + z[:, 0]) * generator.normal(size=300)
    features = Features.build(z, 1e-6).values
    factor = fit_squares(features, residuals, np.ones((1, 300), bool), 300.0, 0.2)[0]
    f, a = ((factor @ features.T) ** 2).sum(axis=0), factor.T @ factor
    objective = 300 * np.mean(f + np.maximum(residuals**2 - f, 0) / 0.2) + a.trace() + (a**2).sum()
    assert objective < 1.06 * ksos.solve(z, residuals, band_scale=1.0, b=300.0, cap=300 / (0.2 * 300)).lower_bound
    assert 0.12 < np.mean(residuals**2 > f) < 0.25

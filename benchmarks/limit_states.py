"""Limit states with rare failures. Each fails above its threshold.

The RP problems are those of the black-box reliability challenge (Rózsás and Slobbe, 2019), as otbenchmark has them.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import openturns as ot
from openturns.usecases import cantilever_beam
from scipy import stats
from scipy.spatial.distance import cdist

from uqbands.plugin.laws.transform import law_of, names_in
from uqbands.studies.rare.sampler import RareEvent, tail_quantile


class LimitState(NamedTuple):
    inputs: ot.Distribution
    function: Callable
    set_aside: bool = False

    @property
    def law(self):
        return law_of(self.inputs, names_in(self.inputs))


def four_branches(x):
    along, across = (x[:, 0] + x[:, 1]) / np.sqrt(2), x[:, 0] - x[:, 1]
    return np.maximum(np.abs(along) - 3 - 0.1 * across**2, np.abs(across) - 7 / np.sqrt(2))


def tail_mode(x):
    """The second mode governs only past three deviations."""
    a, b, c, d = x.T
    return np.maximum(
        10 + a + 0.5 * b + 0.1 * a * b + 0.2 * np.sin(c) + 0.1 * d, 3.2 + 3.3 * (c - d) / np.sqrt(2) + 0.2 * a
    )


def oscillator(x):
    mass, first, second, resistance, force, duration = x.T
    frequency = np.sqrt(np.abs((first + second) / mass))
    return np.abs(2 * force / (mass * frequency**2) * np.sin(frequency * duration / 2)) - 3 * resistance


def shaft(x):
    return 32 / (np.pi * x[:, 1] ** 3) * np.sqrt(x[:, 2] ** 2 * x[:, 3] ** 2 / 16 + x[:, 4] ** 2) - x[:, 0]


def rp35(x):
    a, b = x.T
    return np.maximum(b - 2 - np.exp(-0.1 * a**2) - (0.2 * a) ** 4, a * b - 4.5)


def resonance(x):
    ratio = 0.62 * np.sqrt(x[:, 0] / x[:, 1])
    return x[:, 2] / x[:, 1] / np.hypot(1 - ratio**2, 0.16 * ratio)


def _joint(marginals, *copula):
    law = ot.JointDistribution(marginals, *copula)
    law.setDescription([f"X{place}" for place in range(len(marginals))])
    return law


def _lognormal(mean, std):
    return ot.LogNormalMuSigma(mean, std).getDistribution()


_OSCILLATOR = [(1, 0.05), (1, 0.1), (0.1, 0.01), (0.5, 0.05), (1, 0.2), (1, 0.2)]
_SHAFT = [ot.Uniform(70, 80), ot.Normal(39, 0.1), ot.GumbelMuSigma(1500, 350).getDistribution(), ot.Normal(400, 0.1)]
_TIED = ot.BlockIndependentCopula([ot.ClaytonCopula(1.0), ot.IndependentCopula(1)])
STATES = {
    "four branches": LimitState(ot.Normal(2), four_branches),
    "tail mode": LimitState(ot.Normal(4), tail_mode),
    "cantilever": LimitState(
        cantilever_beam.CantileverBeam().distribution, lambda x: x[:, 1] * x[:, 2] ** 3 / (3 * x[:, 0] * x[:, 3])
    ),
    "oscillator": LimitState(_joint([ot.Normal(*own) for own in _OSCILLATOR]), oscillator),
    "RP8": LimitState(
        _joint([_lognormal(*own) for own in [(120, 12)] * 4 + [(50, 10), (40, 8)]]),
        lambda x: x @ [-1, -2, -2, -1, 5, 5],
    ),
    "RP54": LimitState(_joint([ot.Exponential()] * 20), lambda x: -x.sum(axis=1)),
    "RP14": LimitState(_joint([*_SHAFT, ot.Normal(250_000, 35_000)]), shaft, set_aside=True),
    "RP35": LimitState(ot.Normal(2), rp35, set_aside=True),
    "resonance": LimitState(
        _joint([_lognormal(1, 0.12), _lognormal(1, 0.15), ot.WeibullMin(1, 5)], _TIED), resonance, set_aside=True
    ),
}


def reference(name, near):
    """Return a threshold whose probability is `near` this, and that probability to about a tenth of a percent."""
    state, law, generator = STATES[name], STATES[name].law, np.random.default_rng(1)
    threshold = float(f"{tail_quantile(state.function, law, near, 0, 0.9)[1]:.4g}")

    def height(u):
        return state.function(law.physical(u)) - threshold

    each = [
        RareEvent.of(height, law.dimension, generator).sample(height, 2**17, generator).weights.sum() for _ in range(8)
    ]
    return threshold, float(np.mean(each))


class Hard(NamedTuple):
    """A problem that no smooth model of a few runs describes. Its bracket must hold all the `truths`."""

    inputs: ot.Distribution
    function: Callable
    threshold: float
    truths: tuple[float, ...]


def islands(seed, width=0.3):
    """Four discs of radius 0.3, at 2.5 to 2.8 deviations, each at the top of a Gaussian bump."""
    generator = np.random.default_rng([seed, 81])
    distances = generator.uniform(2.5, 2.8, 4)
    angles = np.pi / 2 * (np.arange(4) + generator.uniform() + generator.uniform(-0.3, 0.3, 4))
    centres = distances[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])

    def function(x):
        return np.exp(-cdist(x, centres, "sqeuclidean") / (2 * width**2)).max(axis=1)

    truth = float(stats.ncx2.cdf(0.3**2, 2, distances**2).sum())
    return Hard(ot.Normal(2), function, float(np.exp(-(0.3**2) / (2 * width**2))), (truth,))


def thin_strip(seed):
    def function(x):
        return np.sin(2 * x[:, 0]) + x[:, 1] + 10 * (np.abs(x[:, 0] - x[:, 1]) < 0.015)

    return Hard(_joint([ot.Uniform(0.0, 1.0)] * 2), function, 5.0, (1 - 0.985**2,))


def chance_crashes(seed):
    """The bracket must hold the limit state's probability, and also that with the crashes."""
    generator, truth = np.random.default_rng([seed, 76]), float(stats.norm.sf(3.4))

    def function(x):
        return np.where(generator.uniform(size=len(x)) < 0.03, np.nan, x @ [0.6, 0.48, 0.64])

    return Hard(ot.Normal(3), function, 3.4, (truth, 0.03 + 0.97 * truth))


HARD = {
    "islands": islands,
    "islands, on narrower bumps": partial(islands, width=0.15),
    "thin strip": thin_strip,
    "chance crashes": chance_crashes,
}

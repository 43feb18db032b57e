"""OpenTURNS' containers and its global generator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.design import Design
from uqbands.data.table import Names, order_of
from uqbands.numerics.arrays import Array

_ATOM_DISTANCE = "Distribution-SupportEpsilon"
WITH_ADAPTIVE_RUNS = "runs, some chosen adaptively"  # the name of a result's input sample, which a new fit heeds
LAW_POINTS = 20_000  # a sample that stands for its law in a test


def to_sample(values: Array, names: Sequence[str]) -> ot.Sample:
    sample = ot.Sample(np.ascontiguousarray(values)) if len(values) else ot.Sample(0, len(names))
    sample.setDescription(list(names))
    return sample


def covariance_matrix(values: Array) -> ot.CovarianceMatrix:
    return ot.CovarianceMatrix(np.ascontiguousarray(values))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed OpenTURNS' generator, and leave it as it was found."""
    state = ot.RandomGenerator.GetState()
    ot.RandomGenerator.SetSeed(seed)
    try:
        yield
    finally:
        ot.RandomGenerator.SetState(state)


def input_law(distribution: ot.Distribution, names: Names, argument: str) -> ot.Distribution:
    """Return a private copy of the user's distribution, with its components in the design's order."""
    if not hasattr(distribution, "computePDF"):
        raise ValueError(f"{argument} must be an ot.Distribution; got a {type(distribution).__name__}")
    if distribution.getDimension() != len(names):
        raise ValueError(f"{argument} has dimension {distribution.getDimension()}, but there are {len(names)} inputs")
    order = np.argsort(order_of(distribution.getDescription(), names, argument)).tolist()
    return ot.Distribution(distribution) if order == sorted(order) else distribution.getMarginal(order)


def draw_points(distribution: ot.Distribution, size: int, seed: int) -> Array:
    with seeded(seed):
        return np.array(distribution.getSample(size))


def draw_inputs(design: Design, distribution: Any, size: int, seed: int) -> Array:
    """Draw from the user's law of a design's inputs, whose categories must be the design's."""
    points = draw_points(input_law(distribution, design.input_names, "distribution"), size, seed)
    return design.matched(points, "the sample of the distribution").values


def discrete_law(atoms: Array, weights: Array) -> ot.Distribution:
    """OpenTURNS merges atoms within an absolute distance, so those of a tiny output need that distance scaled too."""
    usual = ot.ResourceMap.GetAsScalar(_ATOM_DISTANCE)
    ot.ResourceMap.SetAsScalar(_ATOM_DISTANCE, usual * min(np.abs(atoms).max() or 1.0, 1.0))
    try:
        return ot.Distribution(ot.FiniteDiscreteDistribution(atoms[:, None], weights))
    finally:
        ot.ResourceMap.SetAsScalar(_ATOM_DISTANCE, usual)

"""All the quantile networks as one batched model, in operators that arrays and tensors share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from uqbands.numerics.arrays import Array, in_blocks


def forward(parameters: Sequence[Any], x: Any) -> Any:
    """Return (networks, points). `parameters` alternate weights and biases; a leading size of 1 is a shared layer."""
    for weights, biases in zip(parameters[:-2:2], parameters[1:-2:2], strict=True):
        x = (x @ weights + biases).clip(min=0)
    return (x @ parameters[-2] + parameters[-1])[:, :, 0]


def outputs_at(parameters: Sequence[Array], x: Array) -> Array:
    """Run `forward` in NumPy, on blocks whose layers stay in the cache."""
    return in_blocks(lambda block: forward(parameters, block), x, 128)


def initial_parameters(inputs: int, hidden: Sequence[int], generator: np.random.Generator) -> list[Array]:
    """Return one network, uniform within ±1/√(fan-in)."""
    parameters = []
    for fan_in, fan_out in pairwise([inputs, *hidden, 1]):
        bound = max(fan_in, 1) ** -0.5
        parameters += [generator.uniform(-bound, bound, (1, rows, fan_out)) for rows in (fan_in, 1)]
    return parameters


def replicated(parameters: Sequence[Array], networks: int, shared_trunk: bool) -> list[Array]:
    shared = len(parameters) - 2 if shared_trunk else 0
    return [np.repeat(layer, networks if place >= shared else 1, axis=0) for place, layer in enumerate(parameters)]

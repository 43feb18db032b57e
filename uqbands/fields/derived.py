"""Numbers read off a field. Each rises with the field, or falls, so a band that holds the field bounds it too."""

from collections.abc import Callable

import numpy as np

from uqbands.conformal.predictor import Predictor
from uqbands.data.outputs import Mesh, failing_sign
from uqbands.numerics.arrays import Array, in_blocks

Quantity = Callable[[Array], Array]  # of one component's fields, along their last axis
_VALUES_AT_ONCE = 2**23


def bounded(predictor: Predictor, x: Array, component: int, quantity: Quantity) -> Array:
    """Return (points, 3): the quantity's lower bound, its estimate and its upper bound, from the whole-field band."""
    whole, response = predictor.under(simultaneous=True), predictor.design.response

    def of_batch(points: Array) -> Array:
        fields = whole.mean(points), *whole.bounds(points)
        return np.array([quantity(response.shaped(values)[..., component]) for values in fields])

    return np.sort(in_blocks(of_batch, x, max(_VALUES_AT_ONCE // predictor.design.y.shape[1], 1)), axis=0).T


def integral(mesh: Mesh, is_mean: bool) -> Quantity:
    if not (used := mesh.weights > 0).any():
        raise ValueError(
            "an integral needs the mesh's cells, and this one has no simplices: the nodes alone do not say what lies "
            "between them. Fit with mesh=ot.Mesh(vertices, simplices)"
        )
    weights = mesh.weights[used] / (mesh.weights.sum() if is_mean else 1.0)
    return lambda fields: fields[..., used] @ weights


def first_passage(mesh: Mesh, threshold: float, fails: str) -> Quantity:
    """The time at which the straight lines between the nodes first pass the threshold; infinite if they never do."""
    if mesh.vertices.shape[1] != 1:
        raise ValueError(f"a first passage needs a time grid, and this mesh has {mesh.vertices.shape[1]} dimensions")
    sign, order = failing_sign(threshold, fails), np.argsort(mesh.vertices[:, 0], kind="stable")
    times = mesh.vertices[order, 0]

    def first_time(fields: Array) -> Array:
        excess = (sign * (fields[..., order] - threshold)).clip(-1e150, 1e150)
        after = (excess > 0).argmax(axis=-1)[..., None]
        before = np.maximum(after - 1, 0)
        under, over = (np.take_along_axis(excess, node, -1) for node in (before, after))
        share = -under / np.where(over > under, over - under, np.inf)
        return np.where(over > 0, times[before] + share * (times[after] - times[before]), np.inf)[..., 0]

    return first_time

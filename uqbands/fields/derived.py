"""Numbers read off a field. Each rises with the field, or falls, so a band that holds the field bounds it too."""

from collections.abc import Callable

import numpy as np

from uqbands.data.options import check_choice, check_finite
from uqbands.numerics.arrays import Array

from .curves import Curves
from .predictor import FieldPredictor

Quantity = Callable[[Array], Array]  # of one component's fields, along their last axis
_VALUES_AT_ONCE = 2**23


def bounded(predictor: FieldPredictor, x: Array, component: int, quantity: Quantity) -> Array:
    """Return (points, 3): the quantity's lower bound, its estimate and its upper bound, from the whole-field band."""
    whole, rows = predictor.under(simultaneous=True), max(_VALUES_AT_ONCE // predictor.curves.values.shape[1], 1)
    parts = [
        quantity(whole.bounds(x[start : start + rows])[..., component]) for start in range(0, max(len(x), 1), rows)
    ]
    return np.sort(np.hstack(parts), axis=0).T


def integral(curves: Curves, is_mean: bool) -> Quantity:
    if not (used := curves.weights > 0).any():
        raise ValueError(
            "an integral needs the mesh's cells, and this one has no simplices: the nodes alone do not say what lies "
            "between them. Fit with mesh=ot.Mesh(vertices, simplices)"
        )
    weights = curves.weights[used] / (curves.weights.sum() if is_mean else 1.0)
    return lambda fields: fields[..., used] @ weights


def direction(limit: float, fails: str) -> int:
    check_finite("the limit", limit)
    check_choice("fails", fails, ("above", "below"))
    return 1 if fails == "above" else -1


def first_passage(curves: Curves, limit: float, fails: str) -> Quantity:
    """The time at which the straight lines between the nodes first pass the limit; infinite if they never do."""
    if curves.vertices.shape[1] != 1:
        raise ValueError(f"a first passage needs a time grid, and this mesh has {curves.vertices.shape[1]} dimensions")
    sign, order = direction(limit, fails), np.argsort(curves.vertices[:, 0], kind="stable")
    times = curves.vertices[order, 0]

    def first_time(fields: Array) -> Array:
        excess = (sign * (fields[..., order] - limit)).clip(-1e150, 1e150)
        after = (excess > 0).argmax(axis=-1)[..., None]
        before = np.maximum(after - 1, 0)
        under, over = (np.take_along_axis(excess, node, -1) for node in (before, after))
        share = -under / np.where(over > under, over - under, np.inf)
        return np.where(over > 0, times[before] + share * (times[after] - times[before]), np.inf)[..., 0]

    return first_time

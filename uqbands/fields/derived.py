"""Numbers read off a field. Each rises with the field, or falls, so a band that holds the field bounds it too."""

from collections.abc import Callable

import numpy as np

from uqbands.conformal.predictor import Predictor
from uqbands.data.meshes import Mesh
from uqbands.data.outputs import Response, failing_sign
from uqbands.data.transients import Curve, interpolated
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


def integral_to_end(predictor: Predictor, x: Array, component: int, is_mean: bool) -> Array:
    """As `bounded`, for runs that end early. Each bound is the most extreme over the ends that the band allows."""
    from scipy.integrate import cumulative_trapezoid

    whole, response = predictor.under(simultaneous=True), predictor.design.response
    assert response.mesh is not None
    times = response.mesh.vertices[:, 0]
    lower, upper = whole.bounds(x)
    fields, found = response.shaped(np.array([lower, whole.mean(x), upper])), np.empty((len(x), 3))
    for point, (curves, ends) in enumerate(
        zip(fields[..., component].swapaxes(0, 1), fields[:, :, 0, -1].T, strict=True)
    ):
        earliest, likeliest, latest = ends.clip(times[1], times[-1])
        allowed = times.clip(earliest, latest)
        for place, (curve, stops) in enumerate(zip(curves, (allowed, likeliest, allowed), strict=True)):
            areas = np.interp(stops, times, cumulative_trapezoid(curve, times, initial=0))
            found[point, place] = (np.max if place else np.min)(areas / (stops - times[0] if is_mean else 1))
    return found


def between_nodes(response: Response, mean: Array, bounds: Array, times: Array) -> Array:
    """Turn a curve's (2 sides, points, cells) into the same at other times.

    The mean is interpolated as the runs were, and the bounds keep the larger of their distances from it at the two
    nearest nodes. To that is added the most that interpolation was seen to err there, but no more than this mean bends:
    another run's jump says nothing of this one.
    """
    assert response.mesh is not None
    grid, resampling = response.mesh.vertices[:, 0], response.mesh.resampling
    before, after = np.searchsorted(grid, times, "right") - 1, np.searchsorted(grid, times)
    mean, outward = response.shaped(mean), np.array([-1, 1])[:, None, None, None]
    at_nodes = outward * response.shaped(bounds)
    distances = at_nodes - outward * mean
    centres = np.reshape([interpolated(Curve(grid, curve), times) for curve in mean], mean[:, before].shape)
    found = outward * centres + np.maximum(distances[:, :, before], distances[:, :, after])
    if resampling is not None:
        bends, errors = _bends(grid, mean), np.zeros(mean.shape[1:])
        errors[:-1, : resampling.errors.shape[1]] = resampling.errors
        added = np.minimum(errors[before], np.maximum(bends[:, before], bends[:, after])) * (before < after)[:, None]
        # No further out than the bounds go at any node, but for a peak of the mean between two.
        peaks = np.maximum(outward * centres - (outward * mean).max(axis=2, keepdims=True), 0)
        found = np.minimum(found + added, at_nodes.max(axis=2, keepdims=True) + peaks)
    return (outward * found).clip(*response.limits).reshape(2, len(mean), len(times) * len(response.names))


def _bends(grid: Array, curves: Array) -> Array:
    """Return the change of slope at each node, times the longer of its two steps."""
    steps = np.diff(grid)[:, None]
    bends = np.abs(np.diff(np.diff(curves, axis=1) / steps, axis=1)) * np.maximum(steps[1:], steps[:-1])
    return np.pad(bends, [(0, 0), (1, 1), (0, 0)])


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


def out_to_nodes(mesh: Mesh, passages: Array) -> Array:
    """Move the bounds of a first passage outward to nodes, since between those a curve need not be straight."""
    times, (lower, estimate, upper) = np.append(np.sort(mesh.vertices[:, 0]), np.inf), passages.T
    earlier, later = np.maximum(times.searchsorted(lower, "right") - 1, 0), times.searchsorted(upper)
    return np.column_stack([times[earlier], estimate, times[later]])

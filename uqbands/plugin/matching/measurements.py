"""From readings to `Measurements`: their conditions, their places on a mesh, their errors and any tolerance."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import openturns as ot
from scipy.spatial import KDTree

from uqbands.data.categories import with_known_codes
from uqbands.data.columns import Column
from uqbands.data.meshes import Mesh
from uqbands.data.options import check_count
from uqbands.data.outputs import LARGEST_VALUE, Response
from uqbands.data.table import Names, Table, check_same_order, listed, place_of
from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.studies.matching.measurements import Measurements, Probes

from .readings import Readings, has_names, named_table

MAX_MEASUREMENTS = 1000
_MIN_FREEDOM = 4
_ON_A_NODE = 1e-6  # of the mesh's size
_SMALLEST_ERROR = 1e-12  # of the value: a smaller one is lost in rounding
_CONDITIONS = "the table of conditions"


def conditions_of(given: Any, inputs: Sequence[Column], usual: Sequence[int] = ()) -> Array:
    """Return (rows, inputs), with NaN for the unknown inputs. Columns with no name are those at the `usual` places."""
    names = tuple(column.name for column in inputs)
    if given is None:
        return np.full((1, len(names)), np.nan)
    table = named_table(given, _CONDITIONS, len(usual))
    places: list[Any] = list(usual)
    if has_names(table, names if len(usual) != table.values.shape[1] else ()):
        places = [place_of(name, names) for name in table.names_or("X")]
    if None in places:
        name = table.names_or("X")[places.index(None)]
        raise ValueError(f"the condition {name!r} names no input: the inputs are {listed(names, 30)}")
    if len(places) != table.values.shape[1] or not len(table):
        raise ValueError(
            f"{_CONDITIONS} has {len(table)} row(s) and {table.values.shape[1]} unnamed column(s), but {len(usual)} "
            f"input(s) are known: name each after one of {listed(names, 30)}"
        )
    conditions = np.full((len(table), len(names)), np.nan)
    conditions[:, places] = with_known_codes(table, [inputs[place] for place in places]).finite().values
    return conditions


def _on_mesh(vertices: Array, mesh: Mesh) -> tuple[Indices, Array]:
    """Return the two nodes that each lies between, and the second's weight. Only a curve is interpolated."""
    size = np.ptp(mesh.vertices, axis=0).max() or 1.0
    distances, nearest = KDTree(mesh.vertices).query(vertices)
    nodes, shares = np.column_stack([nearest, nearest]), np.zeros(len(vertices))
    if not (off := distances > _ON_A_NODE * size).any():
        return nodes, shares
    if vertices.shape[1] > 1:
        where, near = (listed(f"{value:g}" for value in at[off.argmax()]) for at in (vertices, mesh.vertices[nearest]))
        raise ValueError(f"the measurement at ({where}) lies on no node of the mesh: the nearest is ({near})")
    order = np.argsort(mesh.vertices[:, 0])
    rising, times = mesh.vertices[order, 0], vertices[off, 0]
    if len(beyond := times[(times < rising[0]) | (times > rising[-1])]):
        raise ValueError(
            f"a measurement lies at {mesh.axes[0]} = {beyond[0]:g}, but the runs' curves go from {rising[0]:g} to "
            f"{rising[-1]:g}: check the unit, or leave it out"
        )
    after = np.searchsorted(rising, times)
    nodes[off] = order[np.column_stack([after - 1, after])]
    shares[off] = (times - rising[after - 1]) / (rising[after] - rising[after - 1])
    return nodes, shares


def _probes_of(readings: Readings, conditions: Array, response: Response, kept: Mask) -> Probes:
    count = len(readings.values) // readings.rows_a_condition
    if len(conditions) not in (1, count):
        raise ValueError(f"there are {len(conditions):,} conditions, but {count:,} rows of measurements")
    rows, columns = np.nonzero(kept)
    nodes, shares = np.zeros((len(rows), 2), np.intp), np.zeros(len(rows))
    if response.mesh is not None:
        nodes, shares = _on_mesh(readings.vertices[rows], response.mesh)
    at = rows // readings.rows_a_condition % len(conditions)
    return Probes(conditions, at, readings.outputs[columns], nodes, shares)[:]


def _errors_like(given: Any, readings: Readings, names: Names) -> Array:
    label, shape = option("standard_errors="), readings.values.values.shape
    if isinstance(given, Mapping | Table | ot.PointWithDescription | ot.Sample) or hasattr(given, "iloc"):
        table = named_table(given, label)
        foreign = [name for name in table.names or () if place_of(name, names) is None]
        if isinstance(given, Mapping) and foreign:
            raise ValueError(f"in {label}, {foreign[0]!r} names no output: the outputs are {listed(names, 30)}")
        if len(foreign) < len(table.names or ()):
            given = table.select(tuple(names[output] for output in readings.outputs)).numeric().values
        check_same_order(readings.values, table.index, label)
    given = given.getValues() if isinstance(given, ot.Field) else given
    for like in (readings.shape, shape, shape[:1]):
        with suppress(TypeError, ValueError):
            return np.broadcast_to(np.asarray(given, float), like).reshape(shape)
    raise ValueError(
        f"{label} must be a number, one for each output or measurement (the shape {readings.shape}), or an "
        f"ot.CovarianceMatrix; got {given!r:.60}"
    )


def _from_repeats(probes: Probes, values: Array, names: Names) -> tuple[Array, int]:
    """Pool each output's scatter among its repeats. Also return the fewest degrees of freedom."""
    keys = np.column_stack([probes.rows, probes.outputs, probes.nodes, probes.shares])
    groups = np.unique(keys, axis=0, return_inverse=True)[1]
    sizes = np.bincount(groups)
    squares = (values - (np.bincount(groups, values) / sizes)[groups]) ** 2
    freedoms = np.round(np.bincount(probes.outputs, 1 - 1 / sizes[groups]))[probes.outputs]
    if freedoms.min() < _MIN_FREEDOM:
        raise ValueError(
            f"the measurements' errors are not given, and {names[probes.outputs[freedoms.argmin()]]!r} is repeated "
            f"{freedoms.min():g} time(s) after its first, too few to estimate them from ({_MIN_FREEDOM} are needed): "
            f"give {option('standard_errors=')}"
        )
    return np.sqrt(np.bincount(probes.outputs, squares)[probes.outputs] / freedoms), int(freedoms.min())


def _stated_covariance(given: Any, readings: Readings, kept: Mask, names: Names) -> tuple[Array, Array]:
    """Return the standard errors, which may be wrong in any way, and the covariance."""
    if isinstance(given, ot.CorrelationMatrix):
        raise ValueError("a correlation matrix gives no sizes: scale it by the errors, as an ot.CovarianceMatrix")
    if not isinstance(given, ot.CovarianceMatrix):
        errors = _errors_like(given, readings, names)[kept]
        return errors, np.diag(errors.clip(-LARGEST_VALUE, LARGEST_VALUE) ** 2)
    if (size := given.getDimension()) not in (kept.size, kept.sum()):
        raise ValueError(f"the covariance matrix has {size:,} rows, but there are {kept.sum():,} measurements")
    covariance = np.array(given)[np.ix_(*[kept.ravel()] * 2)] if size == kept.size else np.array(given)
    return np.sqrt(np.maximum(covariance.diagonal(), 0)), covariance


def _check_errors(errors: Array, covariance: Array, readings: Readings, kept: Mask, names: Names) -> None:
    table = readings.values
    if not (is_usable := (errors > _SMALLEST_ERROR * np.abs(table.values[kept])) & (errors < LARGEST_VALUE)).all():
        row, column = np.argwhere(kept)[first := int(is_usable.argmin())]
        raise ValueError(
            f"the standard error of {names[readings.outputs[column]]!r} is {errors[first]:g} in "
            f"{table.name_rows(np.arange(len(table)) == row)}. It must be above zero, and above {_SMALLEST_ERROR:g} of "
            "the value: no measurement is exact, so give at least its rounding"
        )
    if not np.isfinite(covariance).all() or np.linalg.eigvalsh(covariance / np.outer(errors, errors))[0] < 1e-10:
        raise ValueError(
            "the covariance matrix is not positive definite, so some combination of the measurements would have no "
            "error: give each an error of its own, beside any that they share"
        )


def _tolerances_of(given: Any, names: Names) -> Array:
    label, values = option("tolerance="), 0.0 if given is None else given
    if isinstance(given, Mapping) or hasattr(given, "iloc"):
        if foreign := [name for name, _ in given.items() if place_of(str(name), names) is None]:
            raise ValueError(f"in {label}, {foreign[0]!r} names no output: the outputs are {listed(names, 30)}")
        by_place = {place_of(str(name), names): value for name, value in given.items()}
        values = [by_place.get(place, 0.0) for place in range(len(names))]
    with suppress(TypeError, ValueError):
        tolerances = np.full(len(names), values, float)
        if ((tolerances >= 0) & (tolerances < LARGEST_VALUE)).all():
            return tolerances
    raise ValueError(f"{label} takes a standard deviation, one for each output, or 'learn'; got {given!r:.60}")


def measurements_of(
    readings: Readings, conditions: Array, response: Response, standard_errors: Any, tolerance: Any
) -> Measurements:
    table = readings.values
    replace(table, values=np.where(np.abs(table.values) > LARGEST_VALUE, np.inf, 0.0)).finite()
    if not (kept := ~np.isnan(table.values)).any():
        raise ValueError("every measurement is missing")
    check_count("the number of measurements (average or thin a longer curve)", kept.sum(), 1, MAX_MEASUREMENTS)
    probes, names, freedom = _probes_of(readings, conditions, response, kept), response.names, 0
    if standard_errors is None:
        errors, freedom = _from_repeats(probes, table.values[kept], names)
        covariance = np.diag(errors**2)
    else:
        errors, covariance = _stated_covariance(standard_errors, readings, kept, names)
    _check_errors(errors, covariance, readings, kept, names)
    is_learned = isinstance(tolerance, str) and tolerance.casefold() == "learn"
    tolerances = _tolerances_of(None if is_learned else tolerance, names)
    return Measurements(probes, table.values[kept], covariance, tolerances, is_learned, freedom)

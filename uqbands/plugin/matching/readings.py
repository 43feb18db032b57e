"""The measured values, from whatever form users give them in, as one table."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import openturns as ot

from uqbands.data.meshes import Mesh
from uqbands.data.outputs import Response
from uqbands.data.table import Names, Table, are_generated, listed, order_of, place_of, with_text
from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.imports import imported
from uqbands.plugin.fields.reading import further_fields

LABEL = "the table of measurements"


class Readings(NamedTuple):
    """A row for each condition, repeat and place, and a column for each output that was measured."""

    values: Table
    outputs: Indices
    vertices: Array  # scalar outputs have no column
    shape: tuple[int, ...]  # of the values, as they were given
    conditions: Table | None = None  # if the same table had them
    rows_a_condition: int = 1


def _from_dict(columns: Mapping[Any, Any], label: str, repeatable: Names | None) -> Any:
    columns = {str(name): values if hasattr(values, "iloc") else np.ravel(values) for name, values in columns.items()}
    count = max(map(len, columns.values()), default=0)
    for name, values in columns.items():
        if len(values) == 1 < count and (repeatable is None or place_of(name, repeatable) is not None):
            columns[name] = np.repeat(np.asarray(values), count)
        elif len(values) != count:
            raise ValueError(
                f"in {label}, {name!r} has {len(values)} value(s) where another column has {count}: write NaN for "
                "those that are missing"
            )
    return imported("pandas").DataFrame(columns)


def named_table(data: Any, label: str, point_size: int = 1, repeatable: Names | None = None) -> Table:
    """Read a table as usual. A point whose values have names is one row.

    A dict lists its columns. A single value stands for a whole column: for any, or else for the `repeatable` ones.
    """
    if isinstance(data, ot.PointWithDescription):
        data = dict(zip(data.getDescription(), data, strict=True))
    if hasattr(data, "iloc") and data.ndim == 1 and all(isinstance(name, str) for name in data.index):
        data = data.to_dict()
    if isinstance(data, Mapping):
        data = _from_dict(data, label, repeatable)
    return with_text([data] if np.isscalar(data) else data, label, point_size)


def has_names(table: Table, known: Names) -> bool:
    """Names that OpenTURNS made up count only if they are ours too."""
    return bool(table.names) and (not are_generated(table.names or ()) or set(table.names or ()) <= set(known))


def _outputs_of(table: Table, names: Names) -> Indices:
    if not has_names(table, names) or (are_generated(names) and table.values.shape[1] == len(names)):
        if table.values.shape[1] != len(names):
            raise ValueError(
                f"{LABEL} has {table.values.shape[1]} unnamed column(s), and the outputs are {listed(names, 30)}: name "
                "the columns, or write NaN where an output was not measured"
            )
        return np.array(order_of(table.names or (), names, LABEL))
    places = {name: place_of(name, names) for name in table.names_or("Y")}
    if foreign := [repr(name) for name, place in places.items() if place is None]:
        raise ValueError(
            f"the measurement(s) {listed(foreign)} name no output: the outputs are {listed(names, 30)}. "
            f"{option('Rename them, or leave them out')}"
        )
    if len(set(places.values())) < len(places):
        raise ValueError(f"{LABEL} has two columns for one output: give repeats as further rows")
    return np.array(list(places.values()))


def columns_among(table: Table, names: Names, outputs: Names = ()) -> list[int]:
    """A column that is spelled exactly as one of the `outputs` is that output, as T is beside the time t."""
    own = table.names or ()
    return [place for name in names if (place := place_of(name, own)) is not None and own[place] not in outputs]


def _from_table(table: Table, inputs: Names, response: Response) -> Readings:
    """Its other columns may give the conditions and, on a field, must give the places."""
    mesh, names = response.mesh, response.names
    axes = [] if mesh is None else columns_among(table, mesh.axes, names)
    known = columns_among(table, inputs, names) if has_names(table, (*inputs, *names)) else []
    known = [place for place in known if place not in axes]
    values = table.columns([place for place in range(table.values.shape[1]) if place not in axes + known]).numeric()
    if not values.values.size:
        raise ValueError(f"{LABEL} holds no output: the outputs are {listed(names, 30)}")
    counts_nodes = len(table) == response.nodes and (
        table.index is None or list(table.index) == list(range(len(table)))
    )
    if mesh is None:
        vertices = np.empty((len(table), 0))
    elif len(axes) == len(mesh.axes):
        vertices = table.columns(axes).numeric().finite().values
    elif not axes and counts_nodes:
        vertices = mesh.vertices
    else:
        raise ValueError(f"{LABEL} needs the column(s) {listed(map(repr, mesh.axes))}, to say where each row lies")
    conditions = table.columns(known) if known else None
    return Readings(values, _outputs_of(values, names), vertices, values.values.shape, conditions)


def _from_fields(measured: ot.Field | ot.ProcessSample, response: Response, mesh: Mesh) -> Readings:
    """They have a mesh of their own."""
    fields = [measured.getValues()] if isinstance(measured, ot.Field) else list(measured)
    values, vertices = np.array(fields, float), np.array(measured.getMesh().getVertices())
    if vertices.shape[1] != len(mesh.axes):
        raise ValueError(
            f"the measurements' mesh has {vertices.shape[1]} dimension(s), and the band's {len(mesh.axes)}"
        )
    table = Table(values.reshape(-1, values.shape[2]), tuple(fields[0].getDescription()), LABEL)
    outputs, shape = _outputs_of(table, response.names), values.shape[: 2 + (values.shape[2] > 1)]
    return Readings(table, outputs, np.tile(vertices, (len(fields), 1)), shape, None, len(vertices))


def _from_array(measured: Any, response: Response, mesh: Mesh) -> Readings:
    """It holds one field on the band's mesh, or one for each condition."""
    if mesh.has_end:
        raise ValueError(
            f"this band's runs end at their own times, so give {LABEL} as a table, with the column {mesh.axes[0]!r} "
            "and one for each output that was measured"
        )
    shape, count = np.shape(measured), len(response.names)
    if len(shape) == 1 or shape == (len(mesh.whole.vertices), count):
        measured = measured.to_frame().T if hasattr(measured, "to_frame") else np.asarray(measured)[None]
    cells = further_fields(np.empty((len(measured), 1)), measured, response, "measured").values
    table = Table(cells.reshape(-1, count), None, LABEL)
    return Readings(table, np.arange(count), np.tile(mesh.vertices, (len(cells), 1)), shape, None, response.nodes)


def readings_of(measured: Any, inputs: Names, response: Response) -> Readings:
    mesh, is_field = response.mesh, isinstance(measured, ot.Field | ot.ProcessSample)
    if hasattr(measured, "iloc") and set(measured.index.names) <= {*inputs, *(mesh.axes if mesh else ())}:
        measured = measured.reset_index()
    if mesh is None:
        if is_field:
            raise ValueError(
                "the measurements are a field, but the band's outputs are single values: give them by name"
            )
        return _from_table(named_table(measured, LABEL, len(response.names), inputs), inputs, response)
    if is_field:
        return _from_fields(measured, response, mesh)
    if isinstance(measured, Mapping | Table | ot.Sample) or hasattr(measured, "columns"):
        table = named_table(measured, LABEL, repeatable=inputs)
        if isinstance(measured, Mapping | Table) or columns_among(table, (*mesh.axes, *response.names)):
            return _from_table(table, inputs, response)
    return _from_array(measured, response, mesh)

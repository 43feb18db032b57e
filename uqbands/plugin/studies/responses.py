"""A study's results as a table of cells. Unless its outputs were named, the first results say what they are."""

from dataclasses import replace
from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.meshes import Mesh
from uqbands.data.outputs import Response
from uqbands.data.table import Names, Table, as_table
from uqbands.numerics.arrays import Array
from uqbands.plugin.algorithm import checked_method
from uqbands.plugin.fields.reading import Told, further_fields, read_fields
from uqbands.studies.planning.opening import Opening
from uqbands.studies.planning.progress import Progress


def expecting(progress: Progress, names: Names, mesh: Mesh | None) -> Progress:
    if not isinstance(opening := progress.fit, Opening) or progress.log.finished.any():
        return progress
    response, promise = opening.design.response, progress.promise
    if not opening.is_blank and (mesh is None or response.mesh is not None or names != response.names):
        return progress
    if response.mesh is None and mesh is not None:
        if opening.recipe.method != checked_method(None, None, None):
            raise ValueError("these results are fields, which have one method: start again without method=")
        promise = replace(promise, simultaneous=True)
    limits = np.tile(response.limits[:, :1], len(names)) if opening.is_blank else response.limits
    response = Response(names, limits, response.mesh or mesh)
    return replace(progress, fit=opening.expecting(response), promise=promise)


def _blank_inputs(Y: Any) -> Array:
    return np.empty((Y.getSize() if isinstance(Y, ot.ProcessSample) else len(Y), 1))


def outputs_shown_by(Y: Any, response: Response) -> tuple[Names, Mesh | None]:
    """Return the outputs' names and their mesh. `response` has the mesh, if the user gave one."""
    if isinstance(Y, ot.ProcessSample):
        mesh = None
    elif response.mesh is not None:
        mesh = response.mesh
    else:
        return as_table(Y, "the new outputs", len(response.names)).names_or("Y"), None
    cells = read_fields(Y, mesh, None, Table(_blank_inputs(Y), None, "X"), Told(ends_early=False))
    return cells.components, cells.mesh.whole


def cells_of(Y: Any, response: Response) -> Table:
    if response.mesh is not None:
        return further_fields(_blank_inputs(Y), Y, response, "new")
    return as_table(Y, "the new outputs", len(response.names)).matched(response.names, len(response.names))

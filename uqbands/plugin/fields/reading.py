"""From the user's fields, in any form, to a table of cells on one mesh."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import openturns as ot

from uqbands.data import transients
from uqbands.data.crash_codes import CrashCodes
from uqbands.data.meshes import Mesh, Resampling, same_nodes
from uqbands.data.outputs import FieldCells, Response, check_field_size, limits_of
from uqbands.data.table import Names, Table, order_of, with_text
from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Mask
from uqbands.tables import solver_files

from .forms import Curves, check_count, curves_in, is_list, mesh_in, nodes_of, table_in
from .meshes import masked, mesh_of

END = "end"


class Told(NamedTuple):
    """The options of a fit that bear on how its fields are read."""

    ends_early: bool | None = None
    drop_failed: bool = False
    limits: Any = None
    failed: Any = None


def _named(given: Names | None, found: Names, count: int) -> Names:
    names = given or found or tuple(f"Y{place}" for place in range(count))
    if len(set(names)) != count or len(names) != count:
        raise ValueError(f"the field has {count} component(s), which need a different name each; got {names}")
    return names


def _are_files(Y: Any) -> bool:
    return is_list(Y) and all(run is None or solver_files.is_solver_file(run) for run in Y)


def is_list_of_fields(Y: Any) -> bool:
    """Tell whether its runs bring their own meshes."""
    return _are_files(Y) or (is_list(Y) and all(run is None or nodes_of(run) is not None for run in Y))


def _whole_or_coded(curves: Curves, codes: CrashCodes) -> list[transients.Curve]:
    """Interpolation would blur a crash code, so it is made the whole curve."""
    found, count = [], curves.runs[0].values.shape[1]
    codes = replace(codes, values=codes.values[:, :count])
    for run in curves.runs:
        marked = np.flatnonzero(codes.marking(run.values))
        found.append(run._replace(values=np.tile(run.values[marked[0]], (len(run.times), 1))) if len(marked) else run)
    return found


def _from_curves(curves: Curves, grid: Any, names: Names, told: Told) -> tuple[Array, Mesh]:
    codes = CrashCodes.stated(told.failed, len(names))
    runs = _whole_or_coded(curves, codes)
    sound = [run for run in runs if run.is_whole and not codes.marking(run.values[:1])[0]] or runs
    has_end = bool(transients.ending_early(sound).any()) if told.ends_early is None else told.ends_early
    chosen = grid
    if grid is None:
        chosen = Table(transients.common_grid(sound, has_end)[:, None], (curves.axis,), "the times")
    if (times := (mesh := mesh_of(chosen)).times) is None:
        raise ValueError("the runs have times of their own, so mesh= must be the rising times to put them on")
    check_field_size(len(runs), len(times) * len(names))
    values = transients.on_grid(runs, times, has_end, limits_of(told.limits, names))
    starts, ends = transients.ends_of(sound)
    span = np.array([np.nanmin(starts), np.nanmax(ends)])
    resampling = Resampling(transients.errors_between_nodes(runs, times, values), span, chose_grid=grid is None)
    return values, replace(mesh, has_end=has_end, resampling=resampling)


def _stopping(values: Array) -> Mask:
    """Mark the runs that have values up to some node, and none after it."""
    has_values, is_blank = np.isfinite(values).all(axis=2), np.isnan(values).all(axis=2)
    counts = has_values.sum(axis=1, keepdims=True)
    is_cut = np.where(np.arange(values.shape[1]) < counts, has_values, is_blank).all(axis=1)
    return is_cut & is_blank[:, -1] & (counts[:, 0] > 1)


def _with_ends(values: Array, times: Array) -> Array:
    last = np.where(_stopping(values), np.isfinite(values).all(axis=2).sum(axis=1), len(times)) - 1
    held = np.take_along_axis(values, np.minimum(np.arange(len(times)), last[:, None])[..., None], axis=1)
    return np.dstack([held, np.broadcast_to(times[last, None], held.shape[:2])])


def _from_table(values: Array, mesh: Mesh, has_times: bool, told: Told) -> tuple[Array, Mesh]:
    """A node that is empty in every run is masked. Runs that are empty from some time on have ended there."""
    if (nodes := len(mesh.vertices)) != values.shape[1]:
        raise ValueError(f"the mesh has {nodes:,} nodes, but each curve has {values.shape[1]:,} values")
    if np.isfinite(values).all() and not told.ends_early:
        return values, mesh
    if 0 < len(kept := np.flatnonzero(~np.isnan(values).all(axis=(0, 2)))) < nodes:
        values, mesh = values[:, kept], masked(mesh, kept)
    if (times := mesh.times) is None or mesh.solver is not None:
        if told.ends_early:
            raise ValueError(f"{option('ends_early=True')} is for curves whose times rise")
        return values, mesh
    stopped = np.count_nonzero(_stopping(values)) if has_times and told.ends_early is None else 0
    if stopped and told.drop_failed:
        warnings.warn(
            f"{stopped:,} run(s) stop before the last time, and are left out as crashed. If they end at an event, say "
            f"{option('ends_early=True')}; {option('ends_early=False')} confirms that they crashed",
            stacklevel=4,
        )
    elif stopped or told.ends_early:
        return _with_ends(values, times), replace(mesh, has_end=True)
    return values, mesh


def read_fields(Y: Any, mesh: Any, names: Any, inputs: Table, told: Told) -> FieldCells:
    names = None if names is None else (names,) if isinstance(names, str) else tuple(map(str, names))
    if mesh is not None and isinstance(Y, ot.ProcessSample):
        raise ValueError("a ProcessSample has its own mesh: leave mesh= out")
    if _are_files(Y):
        check_count(inputs, len(Y))
        if not (mesh is None or solver_files.is_solver_file(mesh)):
            raise ValueError("these files have their own mesh: leave mesh= out, or let it name another file")
        own, names = solver_files.layout_of(Y, names, mesh)
        values, found = _from_table(solver_files.values_in(Y, own, len(names), mesh is not None), own, False, told)
    elif (curves := curves_in(Y)) and not (curves.share_times and _fits(curves, mesh)):
        check_count(inputs, len(Y))
        names = _named(names, curves.names, curves.runs[0].values.shape[1])
        values, found = _from_curves(curves, mesh, names, told)
    else:
        values, own_names = table_in(Y, inputs)
        names, given = _named(names, own_names or (curves.names if curves else ()), values.shape[2]), mesh
        given = mesh_in(Y) if given is None else given
        own = mesh_of(ot.RegularGrid(0.0, 1.0, values.shape[1]) if given is None else given)
        values, found = _from_table(values, own, given is not None, told)
    names += (END + "_" * (END in names),) * found.has_end
    return FieldCells(values.reshape(len(values), -1), None, "Y", inputs.lines, mesh=found, components=names)


def _fits(curves: Curves, mesh: Any) -> bool:
    """A mesh with a node for each step only renames the times."""
    return mesh is None or len(mesh_of(mesh).vertices) == len(curves.runs[0].times)


def _is_on(Y: Any, known: Mesh) -> bool:
    """Labels that only count the nodes, from 0 or 1, say nothing of where they are."""
    if isinstance(found := mesh_in(Y), ot.Mesh):
        given = np.array(found.getVertices())
    elif found is None or known.vertices.shape[1] > 1:
        return True
    elif (given := np.array(found, float)[:, None])[0, 0] in (0, 1) and (np.diff(given[:, 0]) == 1).all():
        return not is_list(Y) or len(given) == len(known.whole.vertices)
    return same_nodes(known.whole.vertices, given) or same_nodes(known.vertices, given)


def _further_values(Y: Any, response: Response, inputs: Table, codes: CrashCodes, purpose: str) -> tuple[Array, Names]:
    mesh = response.mesh
    assert mesh is not None
    count = len(response.names) - mesh.has_end
    if _are_files(Y):
        if mesh.solver is None:
            raise ValueError(f"the band was not fitted on mesh files, so give the {purpose} fields as arrays")
        check_count(inputs, len(Y))
        return solver_files.values_in(Y, mesh, count, may_move=True), ()
    curves = curves_in(Y)
    if curves and mesh.times is not None and (not curves.share_times or (mesh.has_own_times and not _is_on(Y, mesh))):
        check_count(inputs, len(Y))
        if (found := curves.runs[0].values.shape[1]) != count:
            raise ValueError(f"the {purpose} curves have {found} component(s), but the band's have {count}")
        order = np.argsort(order_of(curves.names, response.names[:count], f"each {purpose} curve"))
        curves = curves._replace(runs=[run._replace(values=run.values[:, order]) for run in curves.runs])
        runs = _whole_or_coded(curves, codes)
        return transients.on_grid(runs, mesh.times, mesh.has_end, response.limits), ()
    values, names = table_in(Y, inputs)
    if values.shape[1] in (len(mesh.vertices), len(mesh.whole.vertices)) and not _is_on(Y, mesh):
        raise ValueError(
            f"the {purpose} fields lie on another mesh than the band's, or list its times in another order: put them "
            "on the band's, or give a plain array if only their labels differ"
        )
    return values, names or (curves.names if curves else ())


def further_fields(X: Any, Y: Any, response: Response, purpose: str, codes: CrashCodes | None = None) -> Table:
    """Return the cells of further runs, which must have this response."""
    mesh = response.mesh
    assert mesh is not None
    inputs, components = with_text(X, f"the {purpose} inputs"), response.names
    values, names = _further_values(Y, response, inputs, codes or CrashCodes.stated((), len(components)), purpose)
    values = mesh.without_masked(values)
    lacks_end = mesh.has_end and values.shape[2] == len(components) - 1
    if values.shape[1:] != (response.nodes, len(components) - lacks_end):
        shape = len(mesh.whole.vertices), len(components) - mesh.has_end
        raise ValueError(
            f"the {purpose} fields have {values.shape[1:]} nodes and components, but the band's have {shape}"
        )
    if (order := order_of(names, components[: values.shape[2]], f"each {purpose} field")) != sorted(order):
        values = values[..., np.argsort(order)]
    values = _with_ends(values, mesh.vertices[:, 0]) if lacks_end else values
    return Table(values.reshape(len(values), -1), None, f"the sample of {purpose} fields", inputs.lines)


def one_field(run: Any, response: Response) -> Array:
    """Return the cells of a single run, whose values may come in any shape."""
    mesh = response.mesh
    assert mesh is not None
    if not (_are_files([run]) or (mesh.has_own_times and nodes_of(run) is not None)):
        values = np.ma.filled(np.ma.asarray(run.getValues() if isinstance(run, ot.Field) else run, float), np.nan)
        if values.size != np.prod(shape := (len(mesh.whole.vertices), len(response.names) - mesh.has_end)):
            raise ValueError(f"truth must be one field of {shape} nodes and components; got {values.shape}")
        run = values.reshape(shape)
    return further_fields(np.empty((1, 1)), [run], response, "true").values[0]

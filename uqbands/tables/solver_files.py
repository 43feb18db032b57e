"""Fields in a solver's own files, such as VTK's, through meshio."""

import io
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout
from html import escape
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import numpy as np

from uqbands.conformal.predictor import Predictor
from uqbands.data.meshes import ElementBlock, Mesh, SolverMesh, same_nodes
from uqbands.data.outputs import check_field_size
from uqbands.data.table import Names, listed, place_of
from uqbands.front_end import option
from uqbands.numerics.arrays import Array
from uqbands.storage.guard import Guard

from .elements import elements_of, mesh_from
from .writer import DOMAIN_COLUMN


def _meshio() -> ModuleType:
    try:
        import meshio
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("a mesh file needs meshio: pip install 'uqbands[meshio]'", name="meshio") from error
    return meshio


def is_solver_file(run: Any) -> bool:
    return isinstance(run, str | PathLike) or hasattr(run, "point_data")


def opened(run: Any) -> Any:
    """meshio prints a reader's complaint, and then exits."""
    if hasattr(run, "point_data"):
        return run
    meshio, said = _meshio(), io.StringIO()
    if not Path(run).is_file():
        raise ValueError(f"there is no file {run}")
    try:
        with redirect_stdout(said), redirect_stderr(io.StringIO()):
            return meshio.read(run)
    except (Exception, SystemExit) as error:
        reason = said.getvalue().strip() or str(error if isinstance(error, Exception) else "") or "it is damaged"
        raise ValueError(f"meshio cannot read {run}: {reason}") from error


def _arrays_meant(file: Any, names: Names | None, label: str) -> tuple[Names, bool]:
    """Return their names in the file, and whether they are cell data."""
    held = tuple(name for name in (*file.point_data, *file.cell_data) if not name.startswith("gmsh:"))
    if names is None and len(held) != 1:
        raise ValueError(f"{label} has the arrays {listed(held, 30) or '(none)'}: name some with {option('names=')}")
    places = [place_of(name, held) for name in names or held]
    if None in places:
        raise ValueError(f"{label} has no array {(names or held)[places.index(None)]!r}; it has {listed(held, 30)}")
    found = tuple(held[place] for place in places if place is not None)
    for on_elements, arrays in enumerate((file.point_data, file.cell_data)):
        if set(found) <= set(arrays):
            return found, bool(on_elements)
    raise ValueError(f"{listed(found)} mix point data and cell data: fit a band on each kind")


def _arrays(file: Any, solver: SolverMesh, label: str) -> list[Array]:
    held = file.cell_data if solver.on_elements else file.point_data
    if missing := [name for name in solver.arrays if name not in held]:
        raise ValueError(f"{label} has no {'cell' if solver.on_elements else 'point'} data {missing[0]!r}")
    arrays = (np.concatenate(held[name]) if solver.on_elements else held[name] for name in solver.arrays)
    return [np.asarray(values, float).reshape(len(values), -1) for values in arrays]


def _solver_mesh(file: Any, arrays: Names, on_elements: bool) -> SolverMesh:
    if any(block.type.startswith("polyhedron") for block in file.cells):
        raise ValueError("this mesh has general polyhedra: split them into tetrahedra first, as ParaView can")
    blocks = tuple(ElementBlock(block.type, np.asarray(block.data, np.intp)) for block in file.cells)
    points = np.asarray(file.points, float)
    return SolverMesh(np.pad(points, [(0, 0), (0, 3 - points.shape[1])]), blocks, on_elements, arrays)


def _label(run: Any, place: int) -> str:
    return f"run {place}" if hasattr(run, "point_data") else str(run)


def layout_of(runs: Sequence[Any], names: Names | None, reference: Any = None) -> tuple[Mesh, Names]:
    """Return the first run's mesh or a `reference` one, and the components. A vector `U` gives `U_0`, `U_1`..."""
    place, run = next((place, run) for place, run in enumerate(runs) if run is not None)
    arrays, on_elements = _arrays_meant(file := opened(run), names, label := _label(run, place))
    solver = _solver_mesh(file if reference is None else opened(reference), arrays, on_elements)
    components = [
        name if values.shape[1] == 1 else f"{name}_{axis}"
        for name, values in zip(arrays, _arrays(file, solver, label), strict=True)
        for axis in range(values.shape[1])
    ]
    return mesh_from(solver), tuple(components)


def values_in(runs: Sequence[Any], mesh: Mesh, components: int, may_move: bool) -> Array:
    """Return (runs, the whole mesh's nodes, components). A run that is None has failed.

    All have the mesh's elements and, unless they `may_move`, its points.
    """
    solver = mesh.solver
    assert solver is not None
    check_field_size(len(runs), len(mesh.whole.vertices) * components)
    fields = np.full((len(runs), len(mesh.whole.vertices), components), np.nan)
    for place, run in enumerate(runs):
        if run is None:
            continue
        own = _solver_mesh(file := opened(run), solver.arrays, solver.on_elements)
        ours, theirs = ([block.points for block in one.blocks] for one in (solver, own))
        if (
            len(ours) != len(theirs)
            or own.points.shape != solver.points.shape
            or not all(map(np.array_equal, ours, theirs, strict=True))
        ):
            raise ValueError(f"{_label(run, place)} has other cells than the first run: map all the runs onto one mesh")
        if not (may_move or same_nodes(solver.points, own.points)):
            raise ValueError(
                f"the points of {_label(run, place)} lie elsewhere than the first run's. If the mesh deforms, and each "
                f"node keeps its meaning, name the shape to show the band on, with {option('mesh=')}"
            )
        if (values := np.hstack(_arrays(file, solver, _label(run, place)))).shape != fields.shape[1:]:
            raise ValueError(f"{_label(run, place)} has {values.shape} values, and the first run {fields.shape[1:]}")
        fields[place] = values
    return fields


def check_destination(path: Path) -> Guard:
    if path.suffix.lower() != ".vtu":
        raise ValueError(f"cannot write {path}: bounds on a mesh go to a .vtu file")
    (guard := Guard(is_replaceable=lambda old: f'Name="{DOMAIN_COLUMN}"'.encode() in old.read_bytes())).check(path)
    return guard


def write_band_at(path: Path, predictor: Predictor, x: Array, errors: Array | None = None) -> None:
    """Write each component's mean, bounds and width at one point."""
    response, (lower, upper) = predictor.design.response, predictor.bounds(x, errors=errors)
    mesh = response.mesh
    assert mesh is not None
    values = mesh.with_masked(response.shaped(np.vstack([predictor.mean(x), lower, upper, upper - lower])))
    fields = {
        f"{name}_{kind}": np.ascontiguousarray(own)
        for name, kinds in zip(response.names, values.transpose(2, 0, 1), strict=True)
        for kind, own in zip(("mean", "lower", "upper", "width"), kinds, strict=True)
    }
    _write(path, mesh, fields | {DOMAIN_COLUMN: np.full(values.shape[1], float(predictor.design.outside(x)[0]))})


def _write(path: Path, mesh: Mesh, fields: Mapping[str, Array]) -> None:
    meshio, guard, solver = _meshio(), check_destination(path), mesh.solver or elements_of(mesh.whole)
    # meshio does not escape the names, and writes in the locale's encoding.
    fields = {escape(name).encode("ascii", "xmlcharrefreplace").decode(): values for name, values in fields.items()}
    ends = np.cumsum([len(block.points) for block in solver.blocks])[:-1]
    data: dict[str, Any] = (
        {"cell_data": {name: np.split(values, ends) for name, values in fields.items()}} if solver.on_elements else {}
    )
    cells = [(block.kind, block.points) for block in solver.blocks]
    with TemporaryDirectory() as folder, guard.writing(path) as stream:
        meshio.Mesh(solver.points, cells, **data or {"point_data": fields}).write(draft := Path(folder) / "draft.vtu")
        stream.write(draft.read_bytes())

"""Running a simulator for a study and saving its runs, so that no finished run is lost."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.runs import Role
from uqbands.data.table import Names
from uqbands.numerics.arrays import Array
from uqbands.plugin.samples import order_of
from uqbands.storage.archive import read_root
from uqbands.storage.atomic import PathLike, check_writable
from uqbands.studies.rare.campaign import Progress


def check_simulator(simulator: Any, inputs: Names, outputs: Names) -> None:
    if not callable(simulator):
        raise ValueError(f"the simulator must be an ot.Function, or a callable of one point; got {simulator!r:.80}")
    if hasattr(simulator, "getInputDimension"):
        found = simulator.getInputDimension(), simulator.getOutputDimension()
        if found != (len(inputs), len(outputs)):
            raise ValueError(
                f"the simulator has {found[0]} input(s) and {found[1]} output(s), but the study has {len(inputs)} and "
                f"{len(outputs)}"
            )


def run_batch(simulator: Any, x: Array, inputs: Names, outputs: Names, keep: Callable[[Array, Array], Any]) -> None:
    """Run one point at a time, and `keep` those that finished, even if one raises or the user interrupts."""
    is_named, values = hasattr(simulator, "getInputDescription"), []
    columns = order_of(list(simulator.getInputDescription()) if is_named else (), inputs)
    places = np.argsort(order_of(list(simulator.getOutputDescription()) if is_named else (), outputs))
    try:
        for point in x:
            if len(answer := np.ravel(simulator(ot.Point(point[columns]))).astype(float)) != len(outputs):
                raise ValueError(f"the simulator gave {len(answer)} output(s), but the study has {len(outputs)}")
            values.append(answer[places])
    finally:
        if values:
            keep(x[: len(values)], np.array(values))


def _study_runs_in(path: Path) -> Array:
    """Return the inputs of the finished runs that a saved study asked for. Any other file has none."""
    try:
        with path.open("rb") as stream:
            root = read_root(stream, str(path))
    except ValueError:
        return np.empty((0, 0))
    if "campaign" in root.fields:
        return root["campaign"]["x"][root["campaign"]["progress"] == Progress.DONE]
    table = root["band"]["design"]["table"]
    return table["x"][table["roles"] == Role.ADAPTIVE]


def check_save(path: PathLike, done: Array) -> None:
    """Refuse to replace a study that has runs beyond those `done`, as a script that is started again would."""
    check_writable(path)
    saved = _study_runs_in(Path(path)) if Path(path).is_file() else ()
    if lost := {point.tobytes() for point in saved} - {point.tobytes() for point in done}:
        raise ValueError(
            f"{path} holds {len(lost):,} finished run(s) that this study lacks, and saving would destroy them: go on "
            "from uqbands.load of that file, remove it, or choose another name"
        )

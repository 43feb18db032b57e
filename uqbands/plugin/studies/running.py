"""Running a simulator for a study, so that no finished run is lost."""

from collections.abc import Callable
from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.table import Names
from uqbands.numerics.arrays import Array
from uqbands.plugin.samples import order_of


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

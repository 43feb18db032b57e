"""How a study's runs are made: by a function, one after another, or by an external code's workers."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import ceil
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import openturns as ot

from uqbands.data.gradients import derivative_named
from uqbands.data.run_log import State
from uqbands.data.table import order_of
from uqbands.numerics.arrays import Array, Indices
from uqbands.plugin.external import ExternalCode
from uqbands.simulator.batch import check_formats, paced
from uqbands.simulator.workers import Workers

if TYPE_CHECKING:
    from .study import Study

_FIRST_PLANNING_SECONDS = 2.0  # a guess, which stands until a fit takes longer


class Runner(Protocol):
    retries: bool  # whether it makes crashed runs again

    @property
    def under_way(self) -> list[int]: ...

    def shortfall(self) -> int:
        """Return how many more runs it wants now."""

    def idle(self) -> int:
        """Return how many workers have no run."""

    def start(self, ids: Indices, to_come: int) -> None:
        """Take these runs. About so many more are `to_come`."""

    def pace(self, write: Callable[[], None]) -> Callable[[], None]:
        """Return what to call after each result, given what saves the study."""

    def finished(self) -> Iterator[tuple[int, Array, Array | None]]:
        """Wait for at least one run. Yield the id, the cells and any gradient of each that has ended."""


def _parted(answer: Any, study: Study) -> tuple[Any, Array | None]:
    """Part the outputs from their gradient. A pair of one shape may be two outputs instead."""
    if not (isinstance(answer, tuple) and len(answer) == 2) or study.response.mesh is not None:
        return answer, None
    outputs, gradient = answer
    has_one_output = len(study.output_names) == 1 and (
        study.knows_its_outputs or (gradient is None) != (outputs is None)
    )
    if np.shape(outputs) == np.shape(gradient) and not has_one_output:
        return answer, None
    gradient = np.array(gradient, float, ndmin=1)
    return outputs, None if np.isnan(gradient).all() else gradient


class InTurn:
    retries = False

    def __init__(self, study: Study, simulator: Any) -> None:
        """Check all that could waste a run."""
        if not callable(simulator):
            raise ValueError(
                f"the simulator must be an ExternalCode, an ot.Function, or a callable of one point; "
                f"got {simulator!r:.80}"
            )
        inputs, described = len(study.input_names), ((), ())
        is_scalar = hasattr(simulator, "getInputDimension") and not hasattr(simulator, "getOutputMesh")
        if hasattr(simulator, "getInputDimension"):
            sizes = inputs, len(study.output_names) if is_scalar else simulator.getOutputDimension()
            if (found := (simulator.getInputDimension(), simulator.getOutputDimension())) != sizes:
                wording = "the simulator has {} input(s) and {} output(s), but the study has {} and {}"
                raise ValueError(wording.format(*found, *sizes))
            described = simulator.getInputDescription(), simulator.getOutputDescription()
        self._study, self._simulator, self._waiting = study, simulator, deque[int]()
        self._columns = order_of(described[0], study.input_names, "the simulator")
        places = order_of(described[1], study.output_names, "the simulator") if is_scalar else None
        self._places = slice(None) if places is None else np.argsort(places)

    @property
    def under_way(self) -> list[int]:
        return list(self._waiting)

    def shortfall(self) -> int:
        return int(not self._waiting)

    idle = shortfall

    def start(self, ids: Indices, to_come: int) -> None:
        self._waiting += ids.tolist()

    def pace(self, write: Callable[[], None]) -> Callable[[], None]:
        return write

    def finished(self) -> Iterator[tuple[int, Array, Array | None]]:
        study, row = self._study, self._waiting.popleft()
        answer = self._simulator(ot.Point(study.log.x[row, self._columns]))
        answer, gradient = _parted(answer, study)
        outputs = study.cells_of(answer)
        if len(outputs) != (count := len(study.output_names)):
            raise ValueError(f"the simulator gave {len(outputs)} output(s), but the study has {count}")
        yield row, outputs[self._places], gradient


class InParallel:
    """It keeps enough runs in reserve for the workers that will come free while the study fits and chooses."""

    def __init__(self, study: Study, workers: Workers) -> None:
        self._study, self._workers, self._planning_seconds = study, workers, _FIRST_PLANNING_SECONDS
        self._last_arrival, self.retries = time.monotonic(), workers.retry

    @classmethod
    @contextmanager
    def of(cls, study: Study, simulator: ExternalCode, force: bool) -> Iterator[InParallel]:
        (code := simulator.reread()).check_inputs(study.input_names, "the study")
        code, times = study.prepare_for(code.with_derivatives_apart(study.output_names), force)
        with simulator.workers(code, has_result=bool(study.log.among(State.DONE).any()), times=times) as workers:
            yield cls(study, workers)

    @property
    def under_way(self) -> list[int]:
        return list(self._workers.under_way)

    def idle(self) -> int:
        return max(self._workers.count - self._workers.load, 0)

    def shortfall(self) -> int:
        """A lone worker has no reserve, so that the seed alone fixes its study."""
        count, seconds = self._workers.count, [outcome.seconds for outcome in self._workers.outcomes]
        ending = 2 * count * self._planning_seconds / (np.mean(seconds) + 1e-3) if seconds and count > 1 else 0
        return max(count + min(ceil(ending), count) - self._workers.load, 0)

    def start(self, ids: Indices, to_come: int) -> None:
        self._planning_seconds = max(time.monotonic() - self._last_arrival, self._planning_seconds)
        study, jobs = self._study, []
        for row in ids.tolist():
            point = study.log.x[row]
            cells = [labels[round(x)] if labels else x for x, labels in zip(point.tolist(), study.labels, strict=True)]
            replicate = int((study.log.x[:row] == point).all(axis=1).sum())
            jobs.append(self._workers.job(row, dict(zip(study.input_names, cells, strict=True)), replicate))
        check_formats(jobs, dict(zip(study.input_names, study.log.x.T, strict=True)))
        self._workers.submit(jobs, to_come)

    def pace(self, write: Callable[[], None]) -> Callable[[], None]:
        return paced(write)

    def finished(self) -> Iterator[tuple[int, Array, Array | None]]:
        study, outcomes = self._study, self._workers.finished()
        self._last_arrival = time.monotonic()
        for outcome in outcomes:
            if outcome.times is not None and not study.log.finished.any():
                study.expect_outputs_of(self._workers.code, outcome.times)
            values = np.full(len(study.output_names), np.nan) if outcome.values is None else outcome.values
            yield outcome.number, values, self._gradient(outcome.derivatives)

    def _gradient(self, derivatives: Mapping[str, float]) -> Array | None:
        outputs, inputs = tuple(self._workers.code.outputs), self._study.input_names
        gradient = np.full((len(inputs), len(outputs)), np.nan)
        for name, value in derivatives.items():
            if places := derivative_named(name, outputs, inputs):
                gradient.T[places] = value
        return gradient if np.isfinite(gradient).any() else None

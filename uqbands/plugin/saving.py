"""Saving a band, and giving a loaded one back the user's objects that no file can hold."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BytesIO
from typing import IO, Any

import numpy as np

from uqbands.conformal.band import Band
from uqbands.conformal.ranking.promise import Promise
from uqbands.data.run_log import RunLog
from uqbands.data.table import Names
from uqbands.means.user import Learner, Surrogate
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import one_blas_thread
from uqbands.storage import archive
from uqbands.storage.guard import Guard, PathLike, study_guard
from uqbands.storage.records import Record
from uqbands.studies.planning.progress import Progress

from .adapters.fitted import adapted
from .adapters.learners import Refitter
from .laws.transform import UsersCopula, probes
from .samples import input_law
from .service import ServiceRatio


@dataclass
class UsersObjects:
    """What a band needs beside its file. `refitted` are a learner's models, in the file's order, with their columns."""

    mean: Any = None
    design_distribution: Any = None
    service_distribution: Any = None
    distribution: Any = None
    refitted: list[tuple[Any, Names]] = field(default_factory=list)

    def stand_in(self, value: Any) -> Record:
        """Keep a user's object, and return the record by which to recognise it."""
        if isinstance(value, ServiceRatio):
            self.design_distribution, self.service_distribution = value.design_law, value.service_law
            return Record("service-laws", {"probes": value.probes, "ratios": value(value.probes)})
        if isinstance(value, UsersCopula):
            u = probes(value.copula.getDimension())
            return Record("user-copula", {"probes": u, "scores": value.scores(u)})
        if isinstance(value, Learner):
            self.mean = value.train.learner
            return Record("user-learner", {"name": value.train.name, "output": value.output})
        if not isinstance(value, Surrogate):
            raise ValueError(f"a band file cannot hold a {type(value).__name__}: its schema has no such record")
        if value.training is None:
            self.mean = value.model.model
        else:
            self.refitted.append((value.model.model, value.model.columns))
        output, x, y = value.training or (None, None, None)
        stds = value(value.probes, "standard deviation") if value.has_std else None
        recognised = {"probes": value.probes, "means": value(value.probes), "stds": stds}
        return Record("user-model", {"name": value.model.name, **recognised, "output": output, "x": x, "y": y})


@dataclass
class _Supplier:
    name: str
    given: UsersObjects
    refitted: Iterator[tuple[Any, Names]]
    used: set[str] = field(default_factory=set)
    fixed: Surrogate | None = None

    def __call__(self, record: Record, root: Record) -> Any:
        try:
            if record.kind == "user-copula":
                return self._copula(record)
            self.used.add("service" if record.kind == "service-laws" else "mean")
            design, seed = root["band"]["design"], root["band"]["recipe"]["seed"]
            inputs, outputs = tuple(column["name"] for column in design["inputs"]), design["response"]["names"]
            if record.kind == "service-laws":
                return self._service(record, inputs)
            if self.given.mean is None:
                raise ValueError(f"it was built around your {record['name']}: give that to uqbands.load as mean=")
            if record["output"] is None:
                labels = [column["labels"] for column in design["inputs"]]
                self.fixed = self.fixed or _recognised(record, adapted(self.given.mean, inputs, outputs, labels=labels))
                return self.fixed
            refitter, output = Refitter.of(self.given.mean, inputs, outputs, seed), record["output"]
            if record.kind == "user-learner":
                return Learner(refitter, output)
            if kept := next(self.refitted, None):
                return _recognised(record, refitter.adapted(*kept, output))
            return _recognised(record, refitter(output, record["x"], record["y"]))
        except Exception as error:  # the user's own code runs here
            cause = error if isinstance(error, ValueError) else f"what you gave raised {error!r}"
            raise archive.CannotOpen(f"cannot open {self.name}: {cause}") from error

    def _copula(self, record: Record) -> UsersCopula:
        self.used.add("distribution")
        given, points = self.given.distribution, record["probes"]
        if not hasattr(given, "getCopula"):
            raise ValueError("no file can hold its copula, so give uqbands.load its distribution=")
        copula = UsersCopula(given.getCopula())
        if given.getDimension() != points.shape[1] or not _same(copula.scores(points), record["scores"]):
            raise ValueError("this distribution's copula is not the study's")
        return copula

    def _service(self, record: Record, names: Names) -> ServiceRatio:
        if self.given.design_distribution is None or self.given.service_distribution is None:
            raise ValueError("it is weighted: give uqbands.load its design_distribution= and service_distribution=")
        drawn = input_law(self.given.design_distribution, names, "design_distribution")
        served = input_law(self.given.service_distribution, names, "service_distribution")
        ratio = ServiceRatio(drawn, served, record["probes"])
        if not _same(ratio(ratio.probes), record["ratios"]):
            raise ValueError("these are not the distributions that it was weighted with")
        return ratio


def _recognised(record: Record, model: Any) -> Surrogate:
    training = None if record["output"] is None else (record["output"], record["x"], record["y"])
    surrogate = Surrogate(model, record["probes"], record["stds"] is not None, training)
    for what, saved in {"mean": record["means"], "standard deviation": record["stds"]}.items():
        if saved is not None and not _same(surrogate(surrogate.probes, what), saved):
            raise ValueError(f"mean= is not the {record['name']} that it was calibrated with: its {what} differs")
    return surrogate


def _same(values: Array, saved: Array) -> bool:
    """Allow for another machine's rounding."""
    tolerance = 1e-7 * np.ptp(saved, axis=0) + 1e-12 * np.abs(saved).max(axis=0)
    return values.shape == saved.shape and bool((np.abs(values - saved) <= tolerance).all())


def _write(stream: IO[bytes], band: Band, promise: Promise) -> UsersObjects:
    left_out = UsersObjects()
    with one_blas_thread():
        archive.write(stream, {"band": band, "promise": promise}, left_out.stand_in)
    return left_out


def read_content(stream: IO[bytes], name: str, given: UsersObjects) -> dict[str, Any]:
    """Return the fields of the file's root record, by their names."""
    supplier = _Supplier(name, given, iter(given.refitted))
    with one_blas_thread():
        content = archive.read(stream, name, supplier)
    if given.mean is not None and "mean" not in supplier.used:
        raise ValueError(f"{name} holds its own mean: leave mean= out")
    if (given.design_distribution, given.service_distribution) != (None, None) and "service" not in supplier.used:
        raise ValueError(f"{name} is not weighted: load it without distributions, then call recalibrate")
    if given.distribution is not None and "distribution" not in supplier.used:
        raise ValueError(f"{name} needs no distribution: leave distribution= out")
    return content


def write_band(path: PathLike, band: Band, promise: Promise) -> None:
    runs = [(band.design.table.x, band.design.table.y)]
    guard = Guard(runs) if band.additions is None else study_guard(band.additions.log)
    with guard.writing(path) as stream:
        _write(stream, band, promise)


def write_study(path: PathLike, log: RunLog, **content: Any) -> None:
    """`content` has the fields of the file's root record."""
    with study_guard(log).writing(path) as stream, one_blas_thread():
        archive.write(stream, content, UsersObjects().stand_in)


def write_progress(path: PathLike, progress: Progress) -> None:
    """A study with no budget is saved as its band."""
    fit, schedule = progress.fit, progress.schedule
    if isinstance(fit, Band) and schedule is None:
        return write_band(path, fit, progress.promise)
    content = {"band": None, "opening": None, "promise": progress.promise, "schedule": schedule}
    return write_study(path, progress.log, **content | {"band" if isinstance(fit, Band) else "opening": fit})


def band_bytes(band: Band, promise: Promise) -> tuple[bytes, dict[str, Any]]:
    """Return a band file's content, and the user's own objects to pickle beside it."""
    left_out = _write(stream := BytesIO(), band, promise)
    return stream.getvalue(), vars(left_out)


def band_from_bytes(content: bytes, users_objects: dict[str, Any]) -> tuple[Band, Promise]:
    found = read_content(BytesIO(content), "the pickled band", UsersObjects(**users_objects))
    return found["band"], found["promise"]

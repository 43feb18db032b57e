"""Saving a band, and giving a loaded one back the user's objects that no file can hold."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np

from uqbands import __version__
from uqbands.conformal.band import Band
from uqbands.conformal.promise import Promise
from uqbands.means.user import Learner, Surrogate
from uqbands.numerics.parallel import one_blas_thread
from uqbands.storage import archive
from uqbands.storage.archive import CannotOpen
from uqbands.storage.atomic import PathLike

from .adapters.fitted import adapted
from .adapters.learners import Refitter
from .samples import input_law
from .service import ServiceRatio

_METHOD_MODULES = ("baselines.scaled", "baselines.cqr", "calipso", "ksos")


def write_band(path: PathLike, band: Band, promise: Promise) -> None:
    header = {"names": (band.design.input_names, band.design.output_names), "seed": band.recipe.seed}
    with one_blas_thread():
        archive.write(path, header | {"written by": f"uqbands {__version__}"}, (band, promise))


@dataclass
class _Supplier:
    path: PathLike
    mean: Any
    design_distribution: Any
    service_distribution: Any
    used: set[str] = field(default_factory=set)
    surrogate: Surrogate | None = None

    def __call__(self, role: str, evidence: dict[str, Any], header: dict[str, Any]) -> Any:
        self.used.add("service" if role == "service" else "mean")
        try:
            if role == "service":
                return self._service(evidence, header["names"][0])
            if self.mean is None:
                raise ValueError(f"it was built around your {evidence['name']}: give that to uqbands.load as mean=")
            if role == "learner":
                return Learner(self._refitter(header), evidence["output"])
            return self._surrogate(evidence, header)
        except ValueError as error:
            raise CannotOpen(f"cannot open {self.path}: {error}") from error
        except Exception as error:
            raise CannotOpen(f"cannot open {self.path}: what you gave raised {error!r}") from error

    def _refitter(self, header: dict[str, Any]) -> Refitter:
        input_names, output_names = header["names"]
        return Refitter.of(self.mean, input_names, output_names, header["seed"])

    def _surrogate(self, evidence: dict[str, Any], header: dict[str, Any]) -> Surrogate:
        training = evidence["training"]
        if training is None and self.surrogate is not None:
            return self.surrogate
        model = adapted(self.mean, *header["names"]) if training is None else self._refitter(header)(*training)
        self.surrogate = Surrogate(model, evidence["probes"], "deviation" in evidence["values"], training)
        for what, saved in evidence["values"].items():
            if not _same(self.surrogate(evidence["probes"], what), saved):
                raise ValueError(f"mean= is not the {evidence['name']} that it was calibrated with: its {what} differs")
        return self.surrogate

    def _service(self, evidence: dict[str, Any], names: tuple[str, ...]) -> ServiceRatio:
        if self.design_distribution is None or self.service_distribution is None:
            raise ValueError("it is weighted: give uqbands.load its design_distribution= and service_distribution=")
        drawn = input_law(self.design_distribution, names, "design_distribution")
        ratio = ServiceRatio(
            drawn, input_law(self.service_distribution, names, "service_distribution"), evidence["probes"]
        )
        if not _same(ratio(ratio.probes), evidence["values"]):
            raise ValueError("these are not the distributions that it was weighted with")
        return ratio


def _same(values: np.ndarray, saved: np.ndarray) -> bool:
    tolerance = 1e-7 * np.ptp(saved, axis=0) + 1e-12 * np.abs(saved).max(axis=0)
    return values.shape == saved.shape and bool((np.abs(values - saved) <= tolerance).all())


def read_band(path: PathLike, mean: Any, design_distribution: Any, service_distribution: Any) -> tuple[Band, Promise]:
    for module in _METHOD_MODULES:  # importing a class makes it storable
        import_module(f"uqbands.{module}")
    supplier = _Supplier(path, mean, design_distribution, service_distribution)
    with one_blas_thread():
        band, promise = archive.read(path, supplier, (Band, Promise))
    if mean is not None and "mean" not in supplier.used:
        raise ValueError(f"{path} holds its own mean: leave mean= out")
    if (design_distribution is not None or service_distribution is not None) and "service" not in supplier.used:
        raise ValueError(f"{path} is not weighted: load it without distributions, then call recalibrate")
    return band, promise

"""The files that a command names: checked before any long work, and opened as what it needs."""

import os
import sys
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import uqbands
from uqbands.conformal.predictor import Predictor, promise_so_far
from uqbands.data.design import Design
from uqbands.data.meshes import Mesh
from uqbands.data.provenance import Provenance
from uqbands.data.table import Names, Table
from uqbands.numerics.parallel import one_blas_thread
from uqbands.storage import archive
from uqbands.storage.guard import Guard, check_writable, locked
from uqbands.storage.records import Record
from uqbands.tables.reader import is_workbook

from .runs import Source
from .typed import refuse_unused

if TYPE_CHECKING:  # the plugin loads OpenTURNS, which `predictor` does without
    from uqbands.plugin.studies.study import Study


def _is_same(source: Path, destination: Path) -> bool:
    if not destination.is_file():
        return source.resolve() == destination.resolve() and not destination.exists()
    if str(source) == "-":
        return os.path.samestat(os.fstat(sys.stdin.fileno()), destination.stat())
    return source.exists() and source.samefile(destination)


def check(sources: Sequence[Path | None], destinations: Sequence[Path | None]) -> None:
    """Refuse a destination that cannot be written, or that would destroy another file in use."""
    taken = list(filter(None, sources))
    for destination in filter(None, destinations):
        if destination.suffix.lower() in (".xls", ".xlsm", ".ods"):
            raise ValueError(f"cannot write {destination}: name a .csv or an .xlsx file")
        check_writable(destination)
        if any(_is_same(source, destination) for source in taken):
            raise ValueError(f"{destination} is given twice, and writing would destroy it: choose another name")
        taken.append(destination)


def check_report(path: Path | None, study: str | None, simulator: str | None) -> None:
    refuse_unused("without --report", path is None, study=study, simulator=simulator)
    if path is not None:
        Guard().check(path)


@contextmanager
def taking_turns(path: Path) -> Iterator[Any]:
    """Open a file that is to be rewritten, and keep other writers from it meanwhile."""
    with locked(path.resolve(strict=True)):
        yield uqbands.load(path)


@contextmanager
def alone_with(study: Path) -> Iterator[None]:
    """Refuse at once if another `uqbands run` has this study. The lock goes with its process, however that ends."""
    from filelock import FileLock, Timeout

    target = study.resolve(strict=True)
    try:
        lock = FileLock(target.with_name(f".{target.name}.running")).acquire(blocking=False)
    except Timeout as error:
        raise ValueError(f"another `uqbands run` is working on {study}: wait for it, or stop it") from error
    with lock:
        yield


def band(path: Path) -> Any:
    return band_in(uqbands.load(path), path)


def has_no_band(opened: Any) -> bool:
    return isinstance(opened, uqbands.ReliabilityStudy | uqbands.MatchingStudy)


def band_in(opened: Any, path: Path) -> Any:
    if has_no_band(opened):
        kind = "matching" if isinstance(opened, uqbands.MatchingStudy) else "reliability"
        raise ValueError(f"{path} holds a {kind} study, not a band: use `uqbands info`, `propose` or `add`")
    return opened.getResult() if isinstance(opened, uqbands.Enrichment) else opened


def predictor(path: Path) -> Predictor:
    """Open a band without OpenTURNS, which takes a quarter of a small job's time to load."""

    def refuse(*_: Record) -> NoReturn:
        raise archive.CannotOpen(f"{path} needs some of your own objects: open it in Python, with uqbands.load")

    with path.open("rb") as stream, one_blas_thread():
        content = archive.read(stream, str(path), refuse)
    if content.get("band") is None:
        return band(path).predictor  # it says what the file holds instead
    return Predictor(content["band"], promise_so_far(content["promise"], content["band"].design))


def is_saved(path: Path) -> bool:
    """Tell a band or a study from a table."""
    return path.suffix.lower() == ".uqb" or (zipfile.is_zipfile(path) and not is_workbook(path))


def stated(design: Design, laws: Any, simulators: Names, seed: int) -> Design:
    """Return the design with what is known of where its runs came from."""
    from uqbands.plugin.studies.population import under

    if len(simulators) > 1:
        warnings.warn(f"these runs were made by {len(simulators)} simulators: {' and '.join(simulators)}", stacklevel=1)
    return under(replace(design, provenance=Provenance(simulators=simulators)), laws, seed)


def mesh_at(nodes: Table) -> Mesh:
    from uqbands.plugin.fields.meshes import mesh_of

    return mesh_of(nodes)


def scalar_band(opened: Any, path: Path) -> uqbands.BandResult:
    if not isinstance(opened, uqbands.BandResult):
        raise ValueError(f"{path} holds a band on a field, which this command does not take")
    return opened


def study(opened: Any, **options: Any) -> Study:
    """Return a saved study, or one that adds runs to a saved band."""
    return opened if has_no_band(opened) else uqbands.Enrichment.resume(opened, **options)


def population(path: Path, design: Design | None = None, categorical: Sequence[str] = ()) -> Any:
    """Read a file of laws, or else a table of candidates."""
    if path.suffix.lower() == ".toml":
        return uqbands.Laws(path)
    if design is None:
        return Source(path).candidates(None, categorical)
    return Source(path).candidates(design.input_names, [column.name for column in design.inputs if column.labels])


def distribution(path: Path, result: Any) -> Any:
    return uqbands.Laws(path).getDistribution(result)


def promised(result: Any, level: float | None, laws: Path | None, service: Path | None) -> Any:
    """Return the band at another level, or weighted for service."""
    if service is None:
        return result if level is None else result.recalibrate(level=level)
    if laws is None:
        raise ValueError("service conditions need both --laws and --service")
    drawn, served = distribution(laws, result), distribution(service, result)
    return result.recalibrate(level=level, design_distribution=drawn, service_distribution=served)

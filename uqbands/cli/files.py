"""The files that a command names: checked before any long work, and opened as what it needs."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from uqbands.data.design import Design
from uqbands.plugin.loading import load
from uqbands.plugin.result import BandResult
from uqbands.plugin.studies.enrichment import Enrichment
from uqbands.plugin.studies.laws_file import Laws
from uqbands.plugin.studies.reliability import ReliabilityStudy
from uqbands.plugin.studies.study import Study
from uqbands.storage.guard import Guard, check_writable, locked

from .runs import Source
from .typed import refuse_unused

read_laws = Laws.read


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
        yield load(path)


def band(path: Path) -> Any:
    if isinstance(opened := load(path), ReliabilityStudy):
        raise ValueError(f"{path} holds a reliability study, not a band: use `uqbands info`, `propose` or `add`")
    return opened.getResult() if isinstance(opened, Enrichment) else opened


def scalar_band(opened: Any, path: Path) -> BandResult:
    if not isinstance(opened, BandResult):
        raise ValueError(f"{path} holds a band on a field, which this command does not take")
    return opened


def study(opened: Any, **options: Any) -> Study:
    """Return a saved study, or one that adds runs to a saved band."""
    return opened if isinstance(opened, ReliabilityStudy) else Enrichment.resume(opened, **options)


def population(path: Path, design: Design | None = None) -> tuple[Any, Any]:
    """Read a file of laws, or else a table of candidates. Also return the labels of a law's categories."""
    if path.suffix.lower() == ".toml":
        laws = read_laws(path)
        labels = {name: given.labels for name, given in laws.inputs.items() if given.categories}
        return laws.distribution() if design is None else laws.distribution_for(design), labels
    return Source(path).candidates(None if design is None else design.input_names), None


def distribution(path: Path, result: Any) -> Any:
    return read_laws(path).distribution_for(result.predictor.design)


def promised(result: Any, level: float | None, laws: Path | None, service: Path | None) -> Any:
    """Return the band at another level, or weighted for service."""
    if laws is None and service is None:
        return result if level is None else result.recalibrate(level=level)
    if laws is None or service is None:
        raise ValueError("service conditions need both --laws and --service")
    drawn, served = distribution(laws, result), distribution(service, result)
    return result.recalibrate(level=level, design_distribution=drawn, service_distribution=served)

"""All that a validation found, as plain data: the JSON, and what the report is rendered from."""

import hashlib
import platform
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

from uqbands import __version__
from uqbands.conformal.band import Band
from uqbands.conformal.cautions import suspect_lines, suspect_numbers
from uqbands.conformal.guarantee import Guarantee
from uqbands.conformal.predictor import Predictor
from uqbands.data.provenance import Provenance
from uqbands.data.run_log import State
from uqbands.data.runs import Outcome
from uqbands.data.table import Names
from uqbands.metrics import coverage_interval
from uqbands.numerics.arrays import Array
from uqbands.studies.laws import follow_law
from uqbands.validation.influence import ranked_inputs
from uqbands.validation.output_metrics import OutputMetrics
from uqbands.validation.verdict import Verdict

from .summary import overview

_MAX_MISSES = 25
_STRAYS = "The calibration runs do not follow the laws stated below, so the guarantee does not hold under those laws."
_MAX_TESTED = 200  # runs, against a sample of their law that has a thousand points


class About(NamedTuple):
    """What only the user can say of a report."""

    title: str | None = None
    study: str | None = None
    data: Any = None
    simulator: Any = None

    def heading(self, usual_title: str, simulators: Sequence[str], of_test_runs: Sequence[str] = ()) -> dict[str, Any]:
        told = dict.fromkeys(map(str, filter(None, [self.simulator, *simulators])))
        named = {"Study": self.study, "Data": self.data, "Simulator and version": " · ".join(told)}
        if others := [name for name in of_test_runs if name not in told]:
            named["Simulator of the test runs"] = " · ".join(others)
        return {"title": self.title or usual_title, "about": named}


def plain(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not np.isfinite(value) else value


def hashed(x: Array, y: Array) -> str:
    return hashlib.sha256(np.hstack([x, y]).astype("<f8").tobytes(order="C")).hexdigest()


def strays_from(band: Band, x: Array) -> bool:
    """Tell whether these runs plainly do not follow the inputs' laws, if those are known.

    There is no telling if runs crash, since the others then have a law of their own, or if they come in groups.
    """
    provenance, is_plain = band.design.provenance, band.crashes is None and band.design.pattern.grouping == "inputs"
    if not (provenance.laws and is_plain) or provenance.population is None:
        return False
    x = x[np.isfinite(x).all(axis=1)]
    is_continuous = len(np.unique(provenance.population, axis=0)) == len(provenance.population)
    x = np.unique(x, axis=0) if is_continuous else x  # replicates count once
    return not follow_law(np.random.default_rng(0).permutation(x)[:_MAX_TESTED], provenance.population)


def laws_record(provenance: Provenance, names: Names, units: Names) -> dict[str, Any] | None:
    each = zip(names, units, provenance.laws, strict=False)
    inputs = [{"name": name, "unit": unit, "law": law} for name, unit, law in each]
    return {"inputs": inputs, "dependence": provenance.dependence} if provenance.dependence else None


def _warnings(band: Band, guarantee: Guarantee) -> list[str]:
    strays = not guarantee.lost and strays_from(band, band.design.x[band.plan.calibrating])
    return [_STRAYS] * strays + suspect_lines(band)


def _miss_record(metrics: OutputMetrics, run: int) -> dict[str, Any]:
    """A field is described at the node where it lies farthest outside."""
    held, node = metrics.held_out, metrics.misses[run].argmax()
    tables = {"observed": held.runs.y, "predicted": held.mean, "lower": held.lower, "upper": held.upper}
    record = {"row": held.runs.rows[run], "inputs": held.runs.x[run], "farthest": metrics.misses[run, node]}
    if (mesh := held.response.mesh) is not None:
        record |= {"nodes_outside": np.count_nonzero(metrics.misses[run]), "at": mesh.vertices[node]}
    return record | {key: metrics.by_node(table[run])[node] for key, table in tables.items()}


def _output_record(predictor: Predictor, metrics: OutputMetrics, verdict: Verdict) -> dict[str, Any]:
    band, design, place = predictor.band, predictor.design, metrics.output
    y, block, outside = metrics.by_node(design.y), design.response.block_of(place), np.count_nonzero(~metrics.inside)
    record = {
        "name": design.output_names[place],
        "unit": design.units[len(design.inputs) + place],
        "range": [y.min(), y.max()],
        "limits": design.limits[:, place],
        "runs_on_limits": np.count_nonzero(np.isin(y, design.limits[:, place]).any(axis=1)),
        "suspect_rows": suspect_numbers(band, block),
        "verdict": asdict(verdict),
        "model": band.outputs[block].final.describe(),
        "coverage": metrics.coverage(),
        "coverage_interval": metrics.coverage_interval(),
        "q2": metrics.q2(),
        "rmse": metrics.rmse(),
        "largest_error": metrics.largest_error(),
        "mean_width": metrics.width(),
        "interval_score": metrics.interval_score(),
        "coverage_along_inputs": {
            column.name: metrics.along_input(number, column.is_category) for number, column in enumerate(design.inputs)
        },
        "coverage_along_output": metrics.along_output(),
        "runs_outside": outside,
        "worst_runs_outside": [_miss_record(metrics, run) for run in metrics.worst_runs()[: min(outside, _MAX_MISSES)]],
    }
    if design.response.mesh is not None:
        along = metrics.along_nodes()
        return record | {"mean_node_coverage": along.mean(), "lowest_node_coverage": along.min()}
    statistics = {"ece": metrics.ece(), "worst_set_coverage": metrics.worst_set_coverage(), "hsic": metrics.hsic()}
    return record | statistics | {"influence": ranked_inputs(predictor, place)}


def stamp(seed: int) -> dict[str, Any]:
    libraries = {name: metadata.version(name) for name in ("openturns", "numpy", "scipy")}
    versions = {"uqbands": __version__, "python": platform.python_version(), **libraries}
    return {"seed": seed, "versions": versions, "date": datetime.now(UTC).date().isoformat()}


def validation_record(
    predictor: Predictor, guarantee: Guarantee, outputs: list[OutputMetrics], verdicts: list[Verdict], verdict: Verdict
) -> dict[str, Any]:
    band, promise, design, held_out = predictor.band, predictor.promise, predictor.design, outputs[0].held_out
    ranges = zip(
        design.inputs, design.x.min(axis=0), design.x.max(axis=0), *design.domain.box, design.units, strict=False
    )
    hits, trials = held_out.hits(held_out.all_inside)
    record = {
        "verdict": asdict(verdict),
        "laws": laws_record(design.provenance, design.input_names, design.units),
        "simulators": design.provenance.simulators,
        "level": promise.level,
        "side": promise.side,
        "by": None if promise.by is None else design.input_names[promise.by],
        "guarantee": asdict(guarantee),
        "design": {
            **{key: overview(band)[key] for key in ("method", "calibration")},
            "runs": len(design.x),
            "distinct_runs": design.group_count,
            "adaptive_runs": np.count_nonzero(design.chosen),
            "failed_rows": design.rows_of(Outcome.FAILED),
            "failed_ids": band.additions and np.flatnonzero(band.additions.log.among(State.CRASHED)),
            "repeated_rows": design.rows_of(Outcome.DUPLICATE),
            "known_rows": design.rows_of(Outcome.KNOWN),
            "row_numbering": design.row_numbering(),
            "standard_errors": [design.runs.errors.min(), design.runs.errors.max()] if design.has_errors else None,
            "derivatives": np.count_nonzero(np.isfinite(design.runs.gradients)),
            "pattern": design.pattern.name,
            "groups": design.pattern.describe_groups(design.input_names),
            "inputs": [
                asdict(column) | {"range": ends[:2], "domain": ends[2:4], "unit": ends[4]} for column, *ends in ranges
            ],
            "sha256": hashed(design.x, design.y),
        },
        "validation": {
            "runs": len(held_out.runs.x),
            "outer_folds": held_out.outer_folds,
            "failed_runs": held_out.failed,
            "runs_at_known_inputs": held_out.known,
            "runs_outside_domain": np.count_nonzero(predictor.outside(held_out.runs.x)),
            "simultaneous_coverage": hits / trials,
            "sha256": hashed(held_out.runs.x, held_out.runs.y),
        },
        "warnings": _warnings(band, guarantee),
    } | stamp(band.recipe.seed)
    each = [_output_record(predictor, *pair) for pair in zip(outputs, verdicts, strict=False)]
    if design.response.mesh is None:
        return plain(record | {"outputs": each})
    whole = {"coverage": hits / trials, "coverage_interval": coverage_interval(hits, trials), "model": each[0]["model"]}
    field = {"pointwise": not promise.simultaneous, "nodes": design.response.nodes, "components": each}
    return plain(record | whole | field)

"""All that a validation found, as plain data: the JSON, and what the report is rendered from."""

import hashlib
import platform
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

from uqbands import __version__
from uqbands.conformal.guarantee import Guarantee
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.suspects import suspect_lines, suspect_rows
from uqbands.data.runs import Outcome
from uqbands.numerics.arrays import Array
from uqbands.validation.fields import HeldOutFields
from uqbands.validation.held_out import HeldOut
from uqbands.validation.influence import ranked_inputs
from uqbands.validation.output_metrics import OutputMetrics
from uqbands.validation.verdict import Verdict

from .fields import suspect_fields
from .summary import overview

MOST_MISSES = 25


class About(NamedTuple):
    """What only the user can say of a report."""

    title: str | None = None
    study: str | None = None
    data: Any = None
    simulator: str | None = None

    def heading(self, usual_title: str) -> dict[str, Any]:
        named = {"Study": self.study, "Data": self.data, "Simulator and version": self.simulator}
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


def _output_record(predictor: Predictor, metrics: OutputMetrics, verdict: Verdict) -> dict[str, Any]:
    band = predictor.band
    design, held_out, place = band.design, metrics.held_out, metrics.output
    misses = np.argsort(-metrics.misses, kind="stable")[: min(np.count_nonzero(~metrics.inside), MOST_MISSES)]
    tables = {"observed": held_out.runs.y, "predicted": held_out.mean, "lower": held_out.lower, "upper": held_out.upper}
    return {
        "name": design.output_names[place],
        "unit": design.units[len(design.inputs) + place],
        "range": [design.y[:, place].min(), design.y[:, place].max()],
        "limits": design.limits[:, place],
        "runs_on_limits": np.count_nonzero(design.y[:, place] == design.limits[:, [place]]),
        "suspect_rows": suspect_rows(band, place),
        "verdict": asdict(verdict),
        "model": band.outputs[place].final.describe(),
        "coverage": metrics.coverage(),
        "coverage_interval": metrics.coverage_interval(),
        "q2": metrics.q2(),
        "rmse": metrics.rmse(),
        "largest_error": metrics.largest_error(),
        "influence": ranked_inputs(predictor, place),
        "mean_width": metrics.width(),
        "interval_score": metrics.interval_score(),
        "ece": metrics.ece(),
        "worst_set_coverage": metrics.worst_set_coverage(),
        "hsic": metrics.hsic(),
        "coverage_along_inputs": {
            own.name: metrics.along_input(column, own.is_category) for column, own in enumerate(design.inputs)
        },
        "coverage_along_output": metrics.along_output(),
        "runs_outside": np.count_nonzero(~metrics.inside),
        "worst_runs_outside": [
            {"row": held_out.runs.rows[run], "inputs": held_out.runs.x[run]}
            | {key: t[run, place] for key, t in tables.items()}
            for run in misses
        ],
    }


def stamp(seed: int) -> dict[str, Any]:
    libraries = {name: metadata.version(name) for name in ("openturns", "numpy", "scipy")}
    versions = {"uqbands": __version__, "python": platform.python_version(), **libraries}
    return {"seed": seed, "versions": versions, "date": datetime.now(UTC).date().isoformat()}


def _common_record(
    predictor: Predictor, guarantee: Guarantee, held_out: HeldOut, verdict: Verdict, y: Array, test_y: Array
) -> dict[str, Any]:
    band, promise, design = predictor.band, predictor.promise, predictor.design
    ranges = zip(design.inputs, design.x.min(axis=0), design.x.max(axis=0), *design.domain, design.units, strict=False)
    return {
        "verdict": asdict(verdict),
        "level": promise.level,
        "side": promise.side,
        "by": None if promise.by is None else design.input_names[promise.by],
        "guarantee": asdict(guarantee),
        "design": {
            **{key: overview(band)[key] for key in ("method", "calibration")},
            "runs": len(design.x),
            "distinct_runs": design.group_count,
            "adaptive_runs": np.count_nonzero(design.adaptive),
            "failed_rows": design.rows_of(Outcome.FAILED),
            "repeated_rows": design.rows_of(Outcome.DUPLICATE),
            "known_rows": design.rows_of(Outcome.KNOWN),
            "standard_errors": [design.runs.errors.min(), design.runs.errors.max()] if design.has_errors else None,
            "pattern": design.pattern.name,
            "groups": design.pattern.describe_groups(design.input_names),
            "inputs": [
                asdict(column) | {"range": ends[:2], "domain": ends[2:4], "unit": ends[4]} for column, *ends in ranges
            ],
            "sha256": hashed(design.x, y),
        },
        "validation": {
            "runs": len(held_out.runs.x),
            "outer_folds": held_out.outer_folds,
            "failed_runs": held_out.failed,
            "runs_at_known_inputs": held_out.known,
            "runs_outside_domain": np.count_nonzero(predictor.outside(held_out.runs.x)),
            "sha256": hashed(held_out.runs.x, test_y),
        },
    } | stamp(band.recipe.seed)


def validation_record(
    predictor: Predictor, guarantee: Guarantee, outputs: list[OutputMetrics], verdicts: list[Verdict], verdict: Verdict
) -> dict[str, Any]:
    band, held_out = predictor.band, outputs[0].held_out
    record = _common_record(predictor, guarantee, held_out, verdict, band.design.y, held_out.runs.y)
    hits, trials = held_out.hits(held_out.all_inside)
    record["validation"]["simultaneous_coverage"] = hits / trials
    each = [_output_record(predictor, *pair) for pair in zip(outputs, verdicts, strict=False)]
    return plain(record | {"warnings": suspect_lines(band), "outputs": each})


def field_record(fields: HeldOutFields, guarantee: Guarantee) -> dict[str, Any]:
    predictor, (hits, trials) = fields.predictor, fields.whole_hits()
    tables = (own.reshape(len(own), -1) for own in (predictor.curves.of_runs(predictor.design.y[:, 0]), fields.values))
    record = _common_record(predictor.scalar, guarantee, fields.held_out, fields.verdict(guarantee), *tables)
    record |= {
        "warnings": suspect_fields(predictor),
        "pointwise": not predictor.promise.simultaneous,
        "nodes": predictor.curves.shape[0],
        "model": predictor.band.outputs[0].final.describe(),
        "coverage": hits / trials,
        "coverage_interval": fields.coverage_interval(),
        "components": [fields.component_record(own, MOST_MISSES) for own in range(predictor.curves.shape[1])],
    }
    return plain(record)

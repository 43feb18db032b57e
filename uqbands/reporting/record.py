"""All that a validation found, as plain data: the JSON, and what the report is rendered from."""

import hashlib
import platform
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

import numpy as np

from uqbands import __version__
from uqbands.conformal.band import Band
from uqbands.conformal.guarantee import Guarantee
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.suspects import suspect_lines, suspect_rows
from uqbands.data.runs import Outcome
from uqbands.numerics.arrays import Array
from uqbands.validation.output_metrics import OutputMetrics
from uqbands.validation.verdict import Verdict

from .summary import overview

MOST_MISSES = 25


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not np.isfinite(value) else value


def _hash(x: Array, y: Array) -> str:
    return hashlib.sha256(np.hstack([x, y]).astype("<f8").tobytes(order="C")).hexdigest()


def _output_record(band: Band, metrics: OutputMetrics, verdict: Verdict) -> dict[str, Any]:
    design, held_out, place = band.design, metrics.held_out, metrics.output
    misses = np.argsort(-metrics.misses, kind="stable")[: min(np.count_nonzero(~metrics.inside), MOST_MISSES)]
    tables = {"observed": held_out.runs.y, "predicted": held_out.mean, "lower": held_out.lower, "upper": held_out.upper}
    return {
        "name": design.output_names[place],
        "range": [design.y[:, place].min(), design.y[:, place].max()],
        "limits": design.limits[:, place],
        "runs_on_limits": np.count_nonzero(design.y[:, place] == design.limits[:, [place]]),
        "suspect_rows": suspect_rows(band, place),
        "verdict": asdict(verdict),
        "model": band.outputs[place].final.describe(),
        "coverage": metrics.coverage(),
        "coverage_interval": metrics.coverage_interval(),
        "q2": metrics.q2(),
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


def validation_record(
    predictor: Predictor,
    guarantee: Guarantee,
    outputs: list[OutputMetrics],
    verdicts: list[Verdict],
    verdict: Verdict,
) -> dict[str, Any]:
    band, promise, design, held_out = predictor.band, predictor.promise, predictor.design, outputs[0].held_out
    hits, trials = held_out.hits(held_out.all_inside)
    ranges = zip(design.inputs, design.x.min(axis=0), design.x.max(axis=0), *design.domain, strict=True)
    libraries = {name: metadata.version(name) for name in ("openturns", "numpy", "scipy")}
    record = {
        "verdict": asdict(verdict),
        "level": promise.level,
        "side": promise.side,
        "by": None if promise.by is None else design.input_names[promise.by],
        "warnings": suspect_lines(band),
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
            "inputs": [asdict(column) | {"range": ends[:2], "domain": ends[2:]} for column, *ends in ranges],
            "sha256": _hash(design.x, design.y),
        },
        "validation": {
            "runs": len(held_out.runs.x),
            "outer_folds": held_out.outer_folds,
            "failed_runs": held_out.failed,
            "runs_at_known_inputs": held_out.known,
            "runs_outside_domain": np.count_nonzero(predictor.outside(held_out.runs.x)),
            "simultaneous_coverage": hits / trials,
            "sha256": _hash(held_out.runs.x, held_out.runs.y),
        },
        "outputs": [_output_record(band, *pair) for pair in zip(outputs, verdicts, strict=False)],
        "seed": band.recipe.seed,
        "versions": {"uqbands": __version__, "python": platform.python_version(), **libraries},
        "date": datetime.now(UTC).date().isoformat(),
    }
    return _plain(record)

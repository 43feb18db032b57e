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
from uqbands.conformal.promise import Promise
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


def _output_record(band: Band, figures: OutputMetrics, verdict: Verdict) -> dict[str, Any]:
    design, evidence, place = band.design, figures.evidence, figures.output
    misses = np.argsort(-figures.penalties(), kind="stable")[: min(np.count_nonzero(~figures.inside), MOST_MISSES)]
    tables = {"observed": evidence.y, "predicted": evidence.mean, "lower": evidence.lower, "upper": evidence.upper}
    return {
        "name": design.output_names[place],
        "range": [design.y[:, place].min(), design.y[:, place].max()],
        "verdict": asdict(verdict),
        "model": band.outputs[place].centre.describe(),
        "coverage": figures.coverage(),
        "coverage_interval": figures.coverage_interval(),
        "q2": figures.q2(),
        "mean_width": figures.width(),
        "interval_score": figures.interval_score(),
        "ece": figures.ece(),
        "worst_set_coverage": figures.worst_set_coverage(),
        "hsic": figures.hsic(),
        "coverage_along_inputs": {name: figures.along_input(column) for column, name in enumerate(design.input_names)},
        "coverage_along_output": figures.along_output(),
        "runs_outside": np.count_nonzero(~figures.inside),
        "worst_runs_outside": [
            {"row": evidence.rows[run], "inputs": evidence.x[run]} | {key: t[run, place] for key, t in tables.items()}
            for run in misses
        ],
    }


def validation_record(
    band: Band,
    promise: Promise,
    guarantee: Guarantee,
    outputs: list[OutputMetrics],
    verdicts: list[Verdict],
    verdict: Verdict,
) -> dict[str, Any]:
    design, evidence = band.design, outputs[0].evidence
    hits, trials = evidence.hits(evidence.all_inside)
    ranges = zip(design.input_names, design.x.min(axis=0), design.x.max(axis=0), *design.domain(), strict=True)
    libraries = {name: metadata.version(name) for name in ("openturns", "numpy", "scipy")}
    record = {
        "verdict": asdict(verdict),
        "level": promise.level,
        "side": promise.side,
        "guarantee": asdict(guarantee),
        "design": {
            **{key: overview(band)[key] for key in ("method", "calibration")},
            "runs": len(design.x),
            "distinct_runs": design.group_count,
            "adaptive_runs": np.count_nonzero(design.train_only),
            "failed_rows": design.failed,
            "repeated_rows": design.repeated,
            "inputs": [{"name": name, "range": ends[:2], "domain": ends[2:]} for name, *ends in ranges],
            "sha256": _hash(design.x, design.y),
        },
        "validation": {
            "runs": len(evidence.x),
            "outer_folds": evidence.outer_folds,
            "failed_runs": evidence.dropped,
            "runs_outside_domain": np.count_nonzero(design.outside(evidence.x)),
            "simultaneous_coverage": hits / trials,
            "sha256": _hash(evidence.x, evidence.y),
        },
        "outputs": [_output_record(band, *pair) for pair in zip(outputs, verdicts, strict=False)],
        "seed": band.recipe.seed,
        "versions": {"uqbands": __version__, "python": platform.python_version(), **libraries},
        "date": datetime.now(UTC).date().isoformat(),
    }
    return _plain(record)

"""Measures of merit for bands and quantiles, on plain arrays."""

from .dependence import hsic, hsic_p_value
from .hits import (
    coverage,
    coverage_interval,
    local_coverage_from_law,
    local_coverage_from_replicates,
    worst_set_coverage,
)
from .scores import (
    calibration_curve,
    expected_calibration_error,
    interval_score,
    mean_width,
    pinball_loss,
    q2,
    sharpness,
)

__all__ = [
    "calibration_curve",
    "coverage",
    "coverage_interval",
    "expected_calibration_error",
    "hsic",
    "hsic_p_value",
    "interval_score",
    "local_coverage_from_law",
    "local_coverage_from_replicates",
    "mean_width",
    "pinball_loss",
    "q2",
    "sharpness",
    "worst_set_coverage",
]

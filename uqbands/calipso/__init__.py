"""CaliPSo: quantile networks that stay calibrated while they are trained for sharpness."""

from .method import CaliPSo

__all__ = ["CaliPSo"]

"""CaliPSo: quantile networks that stay calibrated while they are trained for sharpness."""

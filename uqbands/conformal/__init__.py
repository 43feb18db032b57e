"""Calibration, written once for all methods."""

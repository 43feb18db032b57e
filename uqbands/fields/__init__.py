"""Bands on whole curves and fields."""

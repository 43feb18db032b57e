"""Designs that are not random samples, recognised from their inputs alone."""

from .recognition import Pattern, recognise

__all__ = ["Pattern", "recognise"]

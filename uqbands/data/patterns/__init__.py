"""Designs that are not random samples, recognised from their inputs alone."""

from .recognition import DECLARABLE, Pattern, recognise

__all__ = ["DECLARABLE", "Pattern", "recognise"]

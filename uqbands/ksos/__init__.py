"""Kernel sum-of-squares bands."""

from .joint import KSoS
from .residual import ResidualKSoS
from .solution import Solution, solve

__all__ = ["KSoS", "ResidualKSoS", "Solution", "solve"]

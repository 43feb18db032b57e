from .joint import KSoS as KSoS
from .residual import ResidualKSoS as ResidualKSoS
from .solution import Solution as Solution
from .solution import solve as solve

"""The default band against every peer on real simulators, by interval score at level 0.9."""

from . import peers
from .harness import run_cells
from .simulators import FEWEST_TEST_RUNS, TABLES, draw_runs

LEVEL = 0.9
DESIGNS = {40: 3, 80: 3, 200: 2}
PEERS = ["scikit-learn", "scikit-learn, Gaussian", "y", "x", "x and y", "libKriging", "BoTorch", "sparse chaos"]


def peer_cell(name, output, runs, seed, peer, data):
    draw = draw_runs(name, output, runs, seed, data)
    return (peers.gp_bands if peer in peers.GPS else peers.logarithmic_bands)(peer, draw, LEVEL, seed)

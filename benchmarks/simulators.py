"""The tables of real simulators' runs, and the outputs that are scored."""

from functools import cache
from typing import NamedTuple

import numpy as np

from .problems import random_split, read_frame

MOST_TEST_RUNS, FEWEST_TEST_RUNS = 1000, 20
MOST_OUTPUTS = 8
DESIGNS = {40: 3, 80: 3, 200: 2}  # how many of each size


class RunTable(NamedTuple):
    """The inputs are its first columns. No default may be tuned on one that is set aside."""

    runs: int
    inputs: int
    outputs: tuple[str, ...]
    set_aside: bool = False
    folder: str = "simulators"


TABLES = {
    "rod_ejection": RunTable(2000, 4, ("max_power", "burst_width", "max_Tf")),
    "bwr": RunTable(2000, 9, ("K-eff", "Max3Pin", "Max-Fxy")),
    "microreactor": RunTable(751, 8, ("k",)),
    "humanity": RunTable(240, 13, ("day3", "day6")),
    "clogging": RunTable(1000, 7, ("clogging_rate",), folder="."),
    "genie_climate": RunTable(906, 33, ("SAT", "OCN_O2", "MAXPMOC")),
    "building_energy": RunTable(768, 8, ("heating", "cooling"), set_aside=True),
    "mitr": RunTable(1000, 6, ("A-2", "B-1"), set_aside=True),
    "sicopolis": RunTable(100, 5, ("y2100", "y2500"), set_aside=True),
    "volcano_conduit": RunTable(710, 6, ("response_fn_1", "response_fn_4", "response_fn_12"), set_aside=True),
}


@cache
def read_runs(data, name):
    """Leave out the runs that crashed."""
    return read_frame(data / TABLES[name].folder, name).dropna()


def outputs_of(name, data):
    """Return the scored outputs, then others that vary, spread evenly over the table."""
    table, scored = read_runs(data, name).iloc[:, TABLES[name].inputs :], TABLES[name].outputs
    others = [column for column in table if column not in scored and table[column].nunique() > 10]
    places = np.linspace(0, len(others) - 1, min(len(others), MOST_OUTPUTS - len(scored))).astype(int)
    return [*scored, *(others[place] for place in places)]


def draw_runs(name, outputs, runs, seed, data):
    """Split a table at random, alike for all its outputs. `outputs` is one name, or a list of them."""
    table = read_runs(data, name)
    x, y = table.iloc[:, : TABLES[name].inputs].to_numpy(float), table[outputs].to_numpy(float)
    draw = random_split(x, y, runs, seed)
    return draw._replace(x_test=draw.x_test[:MOST_TEST_RUNS], y_test=draw.y_test[:MOST_TEST_RUNS])


def spoiled(y, seed):
    """Put from one run to 5% off by one to three ranges, or two to four standard deviations, or make it a placeholder.

    Return the outputs, and those runs.
    """
    generator, changed = np.random.default_rng([seed, len(y), 1]), y.copy()
    bad = generator.choice(len(y), generator.integers(len(y) // 20) + 1, replace=False)
    for run in bad:
        sign, share = generator.choice([-1, 1]), generator.uniform()
        offsets = sign * np.array([(1 + 2 * share) * np.ptp(y), (2 + 2 * share) * y.std()])
        changed[run] = generator.choice([*(y[run] + offsets), generator.choice([-1, -9999])])
    return changed, bad

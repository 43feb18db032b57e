"""Time and peak memory of a fit on the protein table, each in a process of its own."""

import resource
from functools import partial

import pandas as pd

import uqbands

from .harness import fit, in_own_process, options, publish, timed
from .problems import random_split, read_table


def measure(method, rows, data):
    draw = random_split(*read_table(data, "bio"), rows, 0)
    seconds = timed(partial(fit, draw.x, draw.y, method=getattr(uqbands, method)()))[0]
    return {
        "method": method,
        "rows": rows,
        "seconds": seconds,
        "MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def main():
    arguments = options(__doc__)
    sizes = (1300, 2600) if arguments.quick else (4500, 45_730)
    rows = [
        in_own_process(measure, method, size, arguments.data) for method in ("ResidualKSoS", "KSoS") for size in sizes
    ]
    table = pd.DataFrame(rows)
    growth = table.groupby("method")[["seconds", "MB"]].pct_change() + 1
    publish("large", arguments, table.join(growth.set_axis(["time, growth", "memory, growth"], axis=1)))


if __name__ == "__main__":
    main()

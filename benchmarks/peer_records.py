"""The peers' figures on each design, kept in `results/`: they take hours, and do not change with our code."""

import pandas as pd

from .harness import HERE

PEERS_OPTION = {"nargs": "+", "default": [], "help": "measure these peers again, in place of their recorded figures"}


def design_mark(draw):
    """It stands beside each figure, so that none is taken for that of another design with the same name."""
    return {"test mean": float(f"{draw.y_test.mean():.5g}")}


def peer_figures(name, wanted, measure, arguments):
    """Return the figures for each row of `wanted`, a design and a peer. `measure` gives those that are not recorded."""
    file, keys = HERE / "results" / f"{name}_peers.csv", list(wanted.columns)
    record = pd.read_csv(file, float_precision="round_trip") if file.exists() and not arguments.quick else wanted[:0]
    for peer, rows in wanted.groupby("peer", sort=False):
        if peer in arguments.peers:
            record = record[record["peer"] != peer]
        missing = rows.merge(record[keys].drop_duplicates(), how="left_anti").to_dict("records")
        if measured := measure(missing):
            record = pd.concat([record, pd.DataFrame(measured)])
            if not arguments.quick:
                record.to_csv(file, index=False, float_format="%.5g")
    return wanted.merge(record)

"""Small real programs to run, written in the current folder."""

import time
from collections import Counter
from pathlib import Path

import pandas as pd
import psutil

LAWS = """
[inputs]
load = { law = "uniform", low = 1, high = 2, unit = "kN" }
span = { law = "uniform", low = 1, high = 2 }
"""
SAG = """awk "BEGIN { printf \\"SAG = %.17g\\", $load * sin($span) }" > result.out"""


def write_code(script=SAG, outputs='sag = { file = "result.out", after = "SAG =" }', settings="", inputs="load span"):
    """The script has each input as a variable. Every start is noted in a ledger, outside the runs' folders."""
    Path("deck.in").write_text("".join(f"{name}='{{{{{name}}}}}'\n" for name in inputs.split()))
    Path("solver").write_text(f'#!/bin/sh\n. ./deck.in\necho "$load" >> ../../ledger\n{script}\n')
    Path("solver").chmod(0o755)
    Path("code.toml").write_text(f'command = ["./solver"]\ntemplates = ["deck.in"]\n{settings}\n[outputs]\n{outputs}\n')
    Path("laws.toml").write_text(LAWS)
    Path("ledger").touch()


def points(*loads):
    table = pd.DataFrame({"load": loads, "span": 1.5})
    table.to_csv("points.csv", index=False)
    return table


def starts():
    return Counter(map(float, Path("ledger").read_text().split()))


def ended_loads():
    folders = (status.parent for status in Path("code.runs").glob("*/uqbands.status"))
    return {float((folder / "uqbands.inputs").read_text().split()[2]) for folder in folders}


def processes_in_runs():
    """Return those that work in a run's folder: the simulators, and the processes that watch them."""
    home = str(Path("code.runs").resolve())
    return [process for process in psutil.process_iter(["cwd"]) if (process.info["cwd"] or "").startswith(home)]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)

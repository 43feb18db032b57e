"""`uqbands match` on the real measurements of four simulators: what it finds, and how long the whole command takes."""

import re
import subprocess
import sys
import time

import pandas as pd

from .harness import HERE, LIBRARY, options, publish, timed

FORESTS = (
    "AMAZ_MOD_FRAC=AMAZON SEASIA_MOD_FRAC=SEASIA CONGO_MOD_FRAC=CONGO NAMERICA_MOD_FRAC=NAMERICA GLOB_MOD_FRAC=GLOBAL"
)
# For each: the table of runs, its outputs, and the options of `match`. Only jetscape's table states any errors.
CASES = {
    "spotweld": ("spotweld.csv", "-o diameter", ""),
    "jetscape": (
        "jetscape.csv",
        "--field RAA_*",
        "--time pT -o RAA --standard-errors stat_high --standard-errors sys_high",
    ),
    "famous": (
        "famous.csv",
        "-i F0:V_CRIT_ALPHA -o AMAZ_MOD_FRAC:GLOB_MOD_FRAC",
        "--standard-errors 0.05 -o " + " -o ".join(FORESTS.split()),
    ),
    "flyer_plate": ("flyer_plate.csv.gz", "-i a:delta3 -o shot104_V4:shot106_V10", "--standard-errors 2%"),
}


def command(*arguments):
    done = subprocess.run([sys.executable, "-m", "uqbands", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode in (0, 7), done.stderr
    return done


def row(name, data):
    (runs, outputs, told), folder = CASES[name], data / "simulators"
    if not (band := HERE / "cache" / f"{name}-{LIBRARY}.uqb").exists():
        band.parent.mkdir(exist_ok=True)
        command("fit", folder / runs, *outputs.split(), "--save", band)
    measured = folder / f"{name}_measured.csv"
    seconds, done = timed(lambda: command("match", band, measured, *told.split()), clock=time.perf_counter)
    found = {
        "measurements": r"for (\d+) measurement",
        "region, of the prior": r"takes about (\S+)",
        "R-hat": r"R-hat ([\d.]+\d)",
    }
    figures = {key: re.search(pattern, done.stdout)[1] for key, pattern in found.items()}
    verdict = f"no: {re.search(r'closest fit, (.*?)[.] Check', done.stdout)[1]}" if done.returncode else "yes"
    return {"simulator": name, **figures, "some inputs fit": verdict, "seconds": seconds}


def main():
    arguments = options(__doc__)
    names = list(CASES)[: 1 if arguments.quick else None]
    publish("real_measurements", arguments, pd.DataFrame([row(name, arguments.data) for name in names]))


if __name__ == "__main__":
    main()

"""Jobs that are large in one way, on one thread, against an earlier commit."""

import json
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import openturns as ot
import pandas as pd

import uqbands

from .baseline import BASELINE, CURRENT, SOURCE, released, run_python, simulator_runs, warm_up
from .harness import fit, options, publish, run_cells, timed
from .problems import read_frame, untuned

# Only public names are used here, since the cases also run on the baseline's package.


def file_size(result):
    with tempfile.TemporaryDirectory() as folder:
        result.save(file := Path(folder) / "band.uqb")
        return file.stat().st_size / 1e6


def outputs(data, share):
    table = read_frame(data / "simulators", "artery_flow").to_numpy(float)[:80]
    seconds, result = timed(partial(fit, table[:, :5], table[:, 5::10][:, : int(50 * share)]))
    return {"50 outputs of artery_flow at 80 runs: the fit, s": seconds, "their file, MB": file_size(result)}


def categories(data, share):
    (x, y), count = untuned(200, 3), int(50 * share)
    labels, (scales, shifts) = np.arange(200) % count, np.random.default_rng(0).uniform(1, 2, (2, count))
    table = pd.DataFrame(x, columns=list("abc")).assign(alloy=[f"alloy {label}" for label in labels])
    return {"50 categories in 200 runs: the fit, s": timed(partial(fit, table, scales[labels] * y + shifts[labels]))[0]}


def nodes(data, share):
    (x, _), times = untuned(32, 3), np.linspace(0, 1, int(1e6 * share**2))
    fields = np.exp(-x[:30, :1] * times) * np.sin((4 + 3 * x[:30, 1:2]) * times + x[:30, 2:])
    algorithm = uqbands.FieldBandAlgorithm(x[:30], fields, mesh=times, progress=False)
    seconds, result = timed(algorithm.run)[0], algorithm.getResult()
    result.computeBounds(x[30:31])
    return {
        "a million nodes in 30 runs: the fit, s": seconds,
        "its bounds at one point, s": timed(partial(result.computeBounds, x[31:]))[0],
    }


def copula(data, share):
    law = ot.JointDistribution([ot.Normal(), ot.Gumbel()], ot.Mixture([ot.ClaytonCopula(2.0), ot.GumbelCopula(1.5)]))
    study = uqbands.ReliabilityStudy(law, 12.0, budget=int(30 + 30 * share))
    seconds = timed(partial(study.run, ot.SymbolicFunction(["a", "b"], ["a + b + a * b / 4"])))[0]
    return {"a reliability study under a mixture of copulas, s": seconds}


def one_band(data, share):
    return {"the file of 80 runs of bwr, MB": file_size(fit(*simulator_runs(data, "bwr", 80)[:2]))}


CASES = outputs, categories, nodes, copula, one_band


def measure(case, data, share):
    warm_up()
    with warnings.catch_warnings(action="ignore"):
        print(json.dumps(globals()[case](Path(data), share)))


def cell(case, is_baseline, share, data):
    script = f"import benchmarks.wide as own; own.measure({case!r}, {str(data.resolve())!r}, {share})"
    return json.loads(run_python(released() if is_baseline else CURRENT, "-c", script)[1].splitlines()[-1])


def main():
    arguments = options(__doc__)
    cells = [
        (case.__name__, old, 0.06 if arguments.quick else 1, arguments.data) for case in CASES for old in (False, True)
    ]
    found = run_cells(cell, cells, f"wide-{SOURCE}", 1)
    now, before = (pd.concat(map(pd.Series, found[first::2])) for first in (0, 1))
    table = pd.DataFrame({"now": now, f"at {BASELINE}": before, "times less": before / now})
    publish("wide", arguments, table.rename_axis("case").reset_index())


if __name__ == "__main__":
    main()

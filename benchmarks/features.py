"""The time of every feature through every interface, with peak memory, and how it grows with the size of a job."""

import contextlib
import io
import json
import resource
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import openturns as ot
import pandas as pd

import uqbands
from uqbands.cli.app import app
from uqbands.sklearn import BandRegressor

from .baseline import BASELINE, CURRENT, SOURCE, released, run_python, simulator_runs, warm_up
from .harness import bounds_of, fit, in_own_process, options, publish, run_cells, timed
from .problems import cube, untuned

POINTS = 10_000
# Only public names are used here, since `measure` also runs on the baseline's package.
PLAIN = uqbands.GaussianProcess(kernel="matern52", trend="constant", warp=False)
COMPARED = [(30, 2), (300, 20), (3000, 20)]


def command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        app(list(map(str, arguments)), standalone_mode=False)


def fits(x, y):
    """The other methods take the plain process, so that their own cost shows."""
    for name in ("ResidualKSoS", "KSoS", "CaliPSo", "GPScaled", "ConstantWidth", "CQR"):
        for label, calibration in {"split": uqbands.Split(), "CV+(5)": uqbands.CVPlus(5)}.items():
            if (label == "split" or len(x) < 1000) and (name != "CaliPSo" or len(x) > 40):
                choices = {"method": getattr(uqbands, name)(), "mean": None if name == "CQR" else PLAIN}
                yield f"fit, {name}, {label}", partial(fit, x, y, calibration=calibration, **choices)


def uses(model, inputs, folder):
    result, (points, y), law = model.result_, untuned(POINTS, inputs, seed=1), cube(inputs)
    band, table, upper, point = folder / "band.uqb", folder / "test.csv", result.getUpperBound(), ot.Point(points[0])
    np.savetxt(table, np.column_stack([points, y]), "%.8g", ",", header=",".join([*upper.getInputDescription(), "Y0"]))
    check = uqbands.BandValidation(result, points[:1000], y[:1000])
    return {
        "computeBounds, 10,000 points": partial(result.computeBounds, points),
        "bound function, 10,000 points": partial(upper, ot.Sample(points)),
        "predict_interval, 10,000 points": partial(model.predict_interval, points),
        "mean function, one point": partial(result.getMetaModel(), point),
        "bound function, one point": partial(upper, point),
        "bound's gradient": partial(upper.gradient, point),
        "validation, 1,000 runs": lambda: uqbands.BandValidation(result, points[:1000], y[:1000]).getFigures(),
        "report": partial(check.writeReport, folder / "report.html"),
        "save": partial(result.save, band),
        "load, and a first bound": lambda: uqbands.load(band).computeBounds(points[:2]),
        "uqbands predict, 10,000 rows": partial(command, "predict", band, table, "--to", folder / "out.csv"),
        "uqbands validate, 10,000 rows": partial(command, "validate", band, table),
        "failure probability, 10,000 points": partial(result.computeFailureProbability, np.median(y), law, size=POINTS),
        "proposeRuns(20)": partial(result.proposeRuns, 20, law),
    }


def measure(runs, inputs):
    (x, y), model = untuned(runs, inputs), BandRegressor()
    warm_up()
    column = {"fit, the default, through BandRegressor": timed(partial(model.fit, x, y))[0]}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for label, call in uses(model, inputs, Path(folder)).items():
            column[label] = timed(call, 20 if "one point" in label else 1)[0]
    column["peak memory so far, MB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    fit(*untuned(60, 2), method=uqbands.CaliPSo(epochs=1), mean=PLAIN)  # torch's first step imports much of it
    return column | {label: timed(call)[0] for label, call in fits(x, y)}


def own_column(runs, inputs):
    return in_own_process(measure, runs, inputs)


def baseline_column(runs, inputs):
    script = f"import json, benchmarks.features as own; print(json.dumps(own.measure({runs}, {inputs})))"
    return json.loads(run_python(released(), "-c", script)[1].splitlines()[-1])


def columns(sizes):
    """Return the figures at each size, and the baseline's over them where it is run, just afterwards."""
    now, gains = {}, {}
    for size in sizes:
        label = "{:,} × {}".format(*size)
        now[label] = pd.Series(run_cells(own_column, [size], f"features-{SOURCE}", 1)[0])
        if size in COMPARED:
            gains[label] = pd.Series(run_cells(baseline_column, [size], f"features-before-{SOURCE}", 1)[0]) / now[label]
    order = max(now.values(), key=len).index
    return (pd.DataFrame(table, order).rename_axis("feature").reset_index() for table in (now, gains))


def whole_command(label, runs, data):
    """Time a command from the shell, imports included."""
    x, y, _ = simulator_runs(data, "rod_ejection", runs)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savetxt(folder / "runs.csv", np.column_stack([x, y]), delimiter=",")
        report = ["--save", folder / "band.uqb", "--report", folder / "report.html"]
        verb, *rest = {"fit --report": ["fit", *report], "compare": ["compare"]}[label]
        now, before = (
            run_python(tree, "-m", "uqbands", verb, folder / "runs.csv", *rest)[0] for tree in (CURRENT, released())
        )
    return {
        f"{runs} runs of rod_ejection": f"`uqbands {label}`",
        "seconds": now,
        f"times faster than {BASELINE}": before / now,
    }


def growth(scale):
    (x, y), plain = untuned(60, 4), {"mean": PLAIN, "method": uqbands.GPScaled(), "calibration": uqbands.CVPlus(10)}
    result = fit(x, y, **plain)

    def predict(rows):
        np.savetxt(folder / "points.csv", untuned(rows, 4)[0], "%.8g", ",")
        return partial(command, "predict", folder / "band.uqb", folder / "points.csv", "--to", folder / "out.csv")

    def many_outputs(count):
        return lambda: bounds_of(fit(x, np.sin(np.outer(y, np.linspace(0.5, 2, count))), **plain), x)

    tasks = {
        "points": (scale, lambda count: partial(bounds_of, result, untuned(count, 4)[0])),
        "outputs": (max(scale // 5000, 1), many_outputs),
        "rows of a table": (scale, predict),
    }
    with tempfile.TemporaryDirectory() as name:
        result.save((folder := Path(name)) / "band.uqb")
        return [
            {"ten times the": what, "from": size, "times the time": timed(make(10 * size))[0] / timed(make(size), 2)[0]}
            for what, (size, make) in tasks.items()
        ]


def main():
    arguments = options(__doc__)
    sizes = [(30, 2)] if arguments.quick else [(runs, inputs) for runs in (30, 300, 3000) for inputs in (2, 20)]
    commands = [("fit --report", 12)] if arguments.quick else [("fit --report", 40), ("compare", 40)]
    seconds, gains = columns(sizes)
    publish(
        "features",
        arguments,
        "CPU seconds, by runs × inputs:",
        seconds,
        f"The same at {BASELINE}, over these:",
        gains,
        pd.DataFrame(run_cells(whole_command, [(*cell, arguments.data) for cell in commands], f"commands-{SOURCE}", 1)),
        pd.DataFrame(run_cells(growth, [(2000 if arguments.quick else 100_000,)], f"growth-{SOURCE}", 1)[0]),
    )


if __name__ == "__main__":
    main()

"""Runs with known errors, on a physical limit, with bad outputs, or that crash."""

import numpy as np
import openturns as ot
import pandas as pd
from mapie.regression import CrossConformalRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

import uqbands
from uqbands.data.runs import Outcome

from .harness import LIBRARY, band_figures, bounds_of, fit, geometric_mean, options, publish, run_cells
from .peers import mapie_bounds
from .problems import cube, read_frame
from .simulators import TABLES, draw_runs, spoiled

LEVEL, TEST_POINTS = 0.9, 2000
FUNCTIONS = {
    "bumps": (3, lambda x: np.sin(4 * x[:, 0]) + x[:, 1] * np.exp(x[:, 2])),
    "ridge": (5, lambda x: np.tanh(x @ [2, -1.5, 1, 0.5, 0.2]) + np.sin(3 * x[:, 1] * x[:, 2])),
    "Friedman": (5, lambda x: np.sin(np.pi * x[:, 0] * x[:, 1]) + 2 * (x[:, 2] - 0.5) ** 2 + x[:, 3] + x[:, 4] / 2),
}
REAL_OUTPUTS = [("rod_ejection", "max_Tf"), ("clogging", "clogging_rate"), ("mitr", "B-1"), ("sicopolis", "y2100")]


def formula_runs(name, runs, seed):
    (inputs, function), generator = FUNCTIONS[name], np.random.default_rng([seed, runs])
    x = generator.uniform(size=(runs + TEST_POINTS, inputs))
    return x, function(x), generator


class KnownVariances(RegressorMixin, BaseEstimator):
    """scikit-learn's process with each run's variance as `alpha`. The last column is the standard error."""

    def __init__(self, gaussian=False):
        self.gaussian = gaussian

    def fit(self, x, y):
        scales = np.ones(x.shape[1] - 1), (1e-2, 1e3)
        kernel = ConstantKernel(1.0, (1e-3, 1e5)) * (RBF(*scales) if self.gaussian else Matern(*scales, nu=2.5))
        self.process_ = GaussianProcessRegressor(kernel, alpha=(x[:, -1] / y.std()) ** 2, normalize_y=True)
        self.process_.fit(x[:, :-1], y)
        return self

    def predict(self, x, return_std=False):
        mean, std = self.process_.predict(x[:, :-1], return_std=True)
        return (mean, np.hypot(std, x[:, -1])) if return_std else mean


def errors_cell(name, seed, runs=80):
    """Every second run is 40 times noisier."""
    x, truth, generator = formula_runs(name, runs, seed)
    errors = 0.01 * truth.std() * np.where(np.arange(len(x)) % 2, 40, 1)
    y, table = truth + errors * generator.normal(size=len(x)), np.column_stack([x, errors])
    result = fit(x[:runs], y[:runs], standard_errors=errors[:runs], seed=seed)
    ours = np.array(result.computeBounds(x[runs:], standard_errors=errors[runs:]))[:, :, 0]
    half = bounds_of(fit(x[:runs:2], y[:runs:2], seed=seed), x[runs::2])
    folds = KFold(10, shuffle=True, random_state=seed)
    models = (CrossConformalRegressor(KnownVariances(own), LEVEL, "std_normalized", cv=folds) for own in (False, True))
    peers = [mapie_bounds(own.fit_conformalize(table[:runs], y[:runs]), table[runs:]) for own in models]
    figures = {
        "all": band_figures(y[runs:], *ours, LEVEL),
        "precise": band_figures(y[runs::2], *ours[:, ::2], LEVEL),
        "noisy": band_figures(y[runs + 1 :: 2], *ours[:, 1::2], LEVEL),
        "noise-free": band_figures(truth[runs:], *bounds_of(result, x[runs:]), LEVEL),
        "half": band_figures(y[runs::2], *half, LEVEL),
    } | {name: band_figures(y[runs:], *own, LEVEL) for name, own in zip(("Matérn", "Gaussian"), peers, strict=True)}
    return {(band, figure): value for band, own in figures.items() for figure, value in own.items()}


def errors_row(means):
    peer = min("Matérn", "Gaussian", key=lambda band: means[band, "score"])
    return (
        {"precise runs' width over the precise half's": means["precise", "width"] / means["half", "width"]}
        | {f"coverage, {band}": means[band, "coverage"] for band in ("precise", "noisy", "noise-free")}
        | {"the precise half's": means["half", "coverage"]}
        | {
            "score over scikit-learn's": means["all", "score"] / means[peer, "score"],
            "its coverage": means[peer, "coverage"],
        }
    )


def limits_cell(name, power, seed, runs=60):
    """The output is zero on half the domain."""
    x, hidden, _ = formula_runs(name, runs, seed)
    y, found = np.maximum(hidden - np.median(hidden), 0) ** power, {}
    for band, limits in {"ours": (0, None), "clipped": None}.items():
        result = fit(x[:runs], y[:runs], limits=limits, seed=seed)
        found[band] = band_figures(y[runs:], *bounds_of(result, x[runs:]).clip(0), LEVEL)
        found[band]["error"] = abs(result.computeFailureProbability(0.0, cube(x.shape[1]), size=4000).estimate - 0.5)
    return {(band, figure): value for band, own in found.items() for figure, value in own.items()}


def limits_row(means):
    return (
        {"score over the clipped band's": means["ours", "score"] / means["clipped", "score"]}
        | {"coverage": means["ours", "coverage"], "the clipped band's": means["clipped", "coverage"]}
        | {"error of P(Y > 0)": means["ours", "error"], "without limits=": means["clipped", "error"]}
    )


def bad_runs_cell(name, runs, seed, data):
    if name in FUNCTIONS:
        x, y, _ = formula_runs(name, runs, seed)
        x, y, x_test, y_test = x[:runs], y[:runs], x[runs:], y[runs:]
    else:
        x, y, x_test, y_test = draw_runs(name, dict(REAL_OUTPUTS)[name], runs, seed, data)
    changed, bad = spoiled(y, seed)
    clean, result = (fit(x, outputs, seed=seed) for outputs in (y, changed))
    errors = [np.sqrt(np.mean((np.ravel(own.getMetaModel()(x_test)) - y_test) ** 2)) for own in (result, clean)]
    figures = [band_figures(y_test, *bounds_of(own, x_test), LEVEL) for own in (result, clean)]
    return {
        "error": errors[0] / errors[1],
        "width": figures[0]["width"] / figures[1]["width"],
        "median": np.divide(*(np.median(np.diff(bounds_of(own, x_test), axis=0)) for own in (result, clean))),
        "coverage": figures[0]["coverage"],
        "bad": len(bad),
        "named": np.isin(bad, [*result.getSuspectRuns(), *result.predictor.design.rows_of(Outcome.FAILED)]).sum(),
        "false": len(clean.getSuspectRuns()) > 0,
    }


def bad_runs_row(table):
    return {
        "mean's error over the clean design's": geometric_mean(table["error"]),
        "designs above 2": f"{np.sum(table['error'] > 2)} of {len(table)}",
        "median width over the clean design's": geometric_mean(table["median"]),
        "mean width": geometric_mean(table["width"]),
        "coverage of sound runs": table["coverage"].mean(),
        "bad runs named or dropped": table["named"].sum() / table["bad"].sum(),
        "clean designs that name one": table["false"].mean(),
    }


def names_a_run(name, output, runs, seed, data):
    """The fit on all runs names them, so two folds will do."""
    draw = draw_runs(name, output, runs, seed, data)
    return len(fit(draw.x, draw.y, seed=seed, calibration=uqbands.CVPlus(2)).getSuspectRuns()) > 0


def untouched_tables(arguments):
    outputs = [(name, output) for name, table in TABLES.items() for output in table.outputs]
    cells = [(*own, runs, seed, arguments.data) for own in outputs for runs in (40, 80) for seed in range(5)]
    named, names = measured(names_a_run, cells, arguments)
    shares = named[0].groupby(names).mean().sort_values()
    return (
        f"Of {len(named)} untouched designs on all {len(outputs)} real outputs, {named[0].mean():.0%} name a run. On "
        f"`{shares.index[-1]}` it is {shares.iloc[-1]:.0%}, and on the other simulators {shares.iloc[:-1].mean():.0%}."
    )


def crashes_cell(name, seed, data, runs=80):
    if name in FUNCTIONS:
        x, y, _ = formula_runs(name, runs, seed)

        def crashes(points):
            return points[:, 0] + points[:, 1] * points[:, 2] > 0.95

        y = np.where(crashes(x), np.nan, y)
    else:
        table = read_frame(data / "simulators", name).sample(frac=1, random_state=seed)
        x, y = table.iloc[:, : TABLES[name].inputs].to_numpy(), table["response_fn_4"].to_numpy()
        scaler = StandardScaler().fit(x)
        lookup = KNeighborsClassifier(1).fit(scaler.transform(x), np.isnan(y))

        def crashes(points):
            return lookup.predict(scaler.transform(points))

    # The simulator of a table is known at its rows alone, so the other rows are the candidates.
    law = None if name in FUNCTIONS else ot.FiniteDiscreteDistribution(x[runs:])
    result = fit(x[:runs], y[:runs], drop_failed=True, calibration=uqbands.Split(), seed=seed)
    chance, crashed = np.ravel(result.computeCrashProbability(x[runs:])), np.isnan(y[runs:])
    return {
        "proposals that crash": crashes(np.array(result.proposeRuns(20, law, seed=seed))).mean(),
        "random points that crash": crashed.mean(),
        "crashes flagged": np.mean(chance[crashed] > 0.5),
        "successes flagged": np.mean(chance[~crashed] > 0.5),
    }


def crash_chance_cell(name, runs, seed, data):
    """The chance of a crash at held-out runs, against the design's own rate."""
    if name == "chance":
        generator = np.random.default_rng([seed, runs])
        x = generator.uniform(size=(runs + TEST_POINTS, 30))
        y = np.where(generator.uniform(size=len(x)) < 0.05, np.nan, x.sum(axis=1))
    else:
        values = read_frame(data / "simulators", name).sample(frac=1, random_state=seed).to_numpy(float)
        x, y = np.split(values, [32 if name == "jules" else TABLES[name].inputs], axis=1)
        y = y[:, -1]
    result = fit(x[:runs], y[:runs], drop_failed=True, calibration=uqbands.Split(), seed=seed)
    chance, crashed = np.ravel(result.computeCrashProbability(x[runs:])), np.isnan(y[runs:])
    ratio = np.mean((chance - crashed) ** 2) / np.mean((np.isnan(y[:runs]).mean() - crashed) ** 2)
    return {"ratio": ratio, "flagged": np.mean(chance > 0.5), "crashed": crashed.mean()}


def crash_chance_row(table):
    return {
        "Brier score over a constant's": table["ratio"].mean(),
        "at worst": table["ratio"].max(),
        "points flagged": table["flagged"].mean(),
        "points that crash": table["crashed"].mean(),
    }


def measured(function, cells, arguments):
    """Return each problem's figures, a row for each design."""
    cells = cells[:1] if arguments.quick else cells
    table = pd.DataFrame(run_cells(function, cells, f"imperfect-{function.__name__}-{LIBRARY}", arguments.jobs))
    return table, np.array([cell[0] for cell in cells])


def by_problem(row, table, names):
    return pd.DataFrame([{"problem": name} | row(own) for name, own in table.groupby(names, sort=False)])


def main():
    arguments = options(__doc__)
    data, parts = arguments.data, []
    found = measured(errors_cell, [(name, seed) for name in FUNCTIONS for seed in range(6)], arguments)
    parts += ["Known errors, with 80 runs:", by_problem(lambda own: errors_row(own.mean()), *found)]
    for power, onset in {1: "a kink", 1.5: "the power 1.5"}.items():
        found = measured(limits_cell, [(name, power, seed) for name in FUNCTIONS for seed in range(3)], arguments)
        parts += [
            f"A limit that is left by {onset}, with 60 runs:",
            by_problem(lambda own: limits_row(own.mean()), *found),
        ]
    names = [*FUNCTIONS, *dict(REAL_OUTPUTS)]
    table, names = measured(
        bad_runs_cell, [(name, runs, seed, data) for name in names for runs in (40, 80) for seed in range(4)], arguments
    )
    rows = by_problem(bad_runs_row, pd.concat([table, table]), np.append(names, ["all"] * len(names)))
    parts += ["Bad runs, among 40 or 80:", rows, untouched_tables(arguments)]
    found = measured(
        crashes_cell, [(name, seed, data) for name in ("bumps", "volcano_conduit") for seed in range(10)], arguments
    )
    parts += ["Crashes, with 80 runs and 20 proposals:", by_problem(lambda own: own.mean().to_dict(), *found)]
    names = ("chance", "jules", "volcano_conduit")
    cells = [(name, runs, seed, data) for name in names for runs in (80, 200) for seed in range(10)]
    found = measured(crash_chance_cell, cells, arguments)
    parts += ["The chance of a crash, from 80 or 200 runs:", by_problem(crash_chance_row, *found)]
    publish("imperfect_runs", arguments, *parts)


if __name__ == "__main__":
    main()

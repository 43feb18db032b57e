"""Regions for the inputs, from simulated measurements of known truths, beside the usual methods'."""

from collections import defaultdict

import numpy as np
import openturns as ot
import pandas as pd
from scipy.special import ndtr, ndtri

import uqbands
from uqbands.plugin.matching.posterior import Posterior
from uqbands.studies.matching.calibration import Match
from uqbands.studies.matching.sampling import StudentMixture, share_of_prior, temperature_of

from . import matching_peers as peers
from .harness import LIBRARY, fingerprint, fit, options, publish, run_cells
from .matching_problems import PROBLEMS

SOURCE = fingerprint("uqbands/*/matching/*.py", "benchmarks/matching.py", "benchmarks/matching_p*.py") + LIBRARY
DESIGNS, TRUTHS, SIZED = 10, 20, 4  # the truths of each design, and those of them whose region is measured too
PEERS = "OpenTURNS", "mean alone", "process", "history matching"


def uniform(size):
    return ot.JointDistribution([ot.Uniform(0, 1)] * size)


def band_of(x, y, times):
    if times is None:
        return fit(x, y)
    algorithm = uqbands.FieldBandAlgorithm(x, y, times, progress=False)
    algorithm.run()
    return algorithm.getResult()


def laid_out(problem, measured):
    """Return them as the user would give them: a row for each condition, and NaN for what is to be predicted."""
    values = np.full(len(problem.is_measured), np.nan)
    values[problem.is_measured] = measured
    return values.reshape(len(problem.conditions) or 1, -1)


def rematched(posterior, measured):
    """Skip the rehearsals, which do not depend on the measured values."""
    return Match(posterior.match.setting, measured, posterior.level)


def volume(posterior, model, measured, errors):
    """Measure our region as the peers' are."""
    starts = posterior.match.peaks.u[np.argsort(posterior.match.peaks.depths)[:4]]
    x, volumes = peers.weighted_points(model, measured, errors, starts, 1200)
    return volumes[posterior.contains(x)].sum()


def spoiled(problem, truth, generator, norm):
    """Return values whose residuals at the simulator's own best fit have this norm, 5, in errors."""
    start = ndtri(truth[0])
    measured = problem.measured(truth)[0] + 5 * problem.errors * generator.normal(size=len(problem.errors))
    for _ in range(3):
        gaps = lambda u: (measured - problem.measured(ndtr(u))) / problem.errors  # noqa: B023, E731
        starts = start, *generator.normal(size=(2, len(start)))
        start = min((peers.fitted(gaps, u) for u in starts), key=lambda found: found.cost).x
        left = gaps(start[None])[0]
        measured = measured + problem.errors * left * (5 / np.linalg.norm(left, norm) - 1)
    return measured


def share(match):
    """Return about the region's share of the prior, without a sampler."""
    return share_of_prior(match, StudentMixture.around(match.peaks, temperature_of(match)))


def compared(posterior, model, measured, errors, truth, is_sized):
    """Return whether each method holds the truth, and its volume."""
    peaks, bounds = posterior.match.peaks, posterior.interval
    given = measured, errors, peaks.u[np.argsort(peaks.depths)[:4]], truth
    mean_alone = lambda x: (model(x, False), 0.0)  # noqa: E731
    found = {
        "uqbands": (posterior.contains(truth[None])[0], volume(posterior, model, *given[:2]) if is_sized else np.nan),
        "OpenTURNS": peers.openturns_calibration(mean_alone, *given),
        "mean alone": peers.Scan(mean_alone, *given).highest_density(),
        "process": (scan := peers.Scan(model, *given)).highest_density(),
        "history matching": scan.history_matching(),
    }
    row = {
        (method, key): value
        for method, pair in found.items()
        for key, value in zip(("holds", "size"), pair, strict=True)
    }
    inside = (np.array(bounds.getLowerBound()) <= truth) & (truth <= np.array(bounds.getUpperBound()))
    return row | {("uqbands", "intervals"): inside, ("uqbands", "false alarms"): not posterior.is_consistent}


def holds(posterior, conditions, cells, values):
    _, lower, upper = (np.ravel(side) for side in posterior.predict(conditions))
    return (lower[cells] <= values) & (values <= upper[cells])


def surrogate_model(result, cells):
    """`cells` applies a function of the runs' inputs to some unknowns, and picks the measurements."""
    predictor = result.predictor

    def model(x, with_variances=True):
        means = cells(x, predictor.mean)
        return (means, cells(x, lambda x: peers.process_variances(predictor.band, x))) if with_variances else means

    return model


def cell(name, design, count):
    problem, generator, rows = PROBLEMS[name], np.random.default_rng([design, 28]), []
    x, errors = generator.uniform(size=(problem.runs, problem.inputs)), problem.errors
    result = band_of(x, problem.simulator(x), problem.times)
    model, exact = surrogate_model(result, problem.measured), lambda x: (problem.measured(x), 0.0)
    conditions = list(problem.conditions) or None
    given = laid_out(problem, problem.measured(np.full((1, problem.unknowns), 0.5))[0]), laid_out(problem, errors)
    first = result.computePosterior(uniform(problem.unknowns), *given, conditions, seed=design)
    for number in range(count):
        truth = generator.uniform(size=(1, problem.unknowns))
        measured = problem.measured(truth)[0] + errors * generator.normal(size=len(errors))
        posterior = Posterior(rematched(first, measured), first.provenance, first.units)
        row = compared(posterior, model, measured, errors, truth[0], number < SIZED)
        starts = np.vstack([ndtri(truth), posterior.match.peaks.u[np.argsort(posterior.match.peaks.depths)[:3]]])
        row["simulator", "holds"], row["simulator", "size"] = peers.Scan(
            exact, measured, errors, starts, truth
        ).highest_density()
        new, cells = problem.to_predict
        row["uqbands", "predictions"] = holds(posterior, new, cells, problem.predicted(truth)[0])
        label, norm = ("alarms", np.inf) if number % 4 else ("alarms, in all", 2)
        off = spoiled(problem, truth, generator, norm) + errors * generator.normal(size=len(errors))
        rows.append(row | {("uqbands", label): not rematched(first, off).is_consistent})
    return rows


def label(name):
    return name + "*" * PROBLEMS[name].set_aside


def coverage_row(name, rows):
    ours, row = rows["uqbands"], {"problem": name, "truths": len(rows)}
    row |= {"unknowns": len(ours["intervals"][0]), "region": ours["holds"].mean()}
    for key in ("intervals", "predictions"):
        each = np.mean(ours[key].tolist(), axis=0)
        row |= {key: each.mean(), f"worst of the {key}": each.min()}
    keys = "false alarms", "alarms", "alarms, in all"
    return row | {key: ours[key].dropna().astype(float).mean() for key in keys if key in ours}


def size_row(name, rows):
    """Sizes are medians over the truths of each one's ratio to ours."""
    sized, row = rows[rows["uqbands", "size"].notna()], {"problem": name}
    ratios = {method: (sized[method, "size"] / sized["uqbands", "size"]).median() for method in rows.columns.unique(0)}
    row["share of the prior"] = f"{sized['uqbands', 'size'].median():.1g}"
    for method in [method for method in ("uqbands", "simulator", *PEERS) if method in ratios]:
        row[method] = f"{rows[method, 'holds'].mean():.2f}, {ratios[method]:.2g}"
    covering = [ratios[method] for method in PEERS if rows[method, "holds"].mean() >= 0.88]
    return row | {"ours over the smallest peer that covers": f"{1 / min(covering):.2g}" if covering else "none covers"}


def publish_tables(title, arguments, cells, found, label):
    """Each cell is a problem's design, and `found` has its rows."""
    rows = defaultdict(list)
    for (name, *_), more in zip(cells, found, strict=True):
        rows[label(name)] += more
    tables = {name: pd.DataFrame(rows) for name, rows in rows.items()}
    for table in tables.values():
        table.columns = pd.MultiIndex.from_tuples(table.columns)
    publish(
        title,
        arguments,
        "How often the 90% answers hold the truth, and how often the measurements are flagged. A star marks a problem "
        "that was set aside.",
        pd.DataFrame([coverage_row(*pair) for pair in tables.items()]),
        "Each method's coverage, then its region's volume over ours.",
        pd.DataFrame([size_row(*pair) for pair in tables.items()]),
    )


def main():
    arguments = options(__doc__, only={"nargs": "+", "help": "some of the problems"})
    names = arguments.only or (["hardening", "oscillator"] if arguments.quick else PROBLEMS)
    designs, truths = (1, 4) if arguments.quick else (DESIGNS, TRUTHS)
    cells = [(name, design, truths) for name in names for design in range(designs)]
    publish_tables("matching", arguments, cells, run_cells(cell, cells, f"matching-{SOURCE}", arguments.jobs), label)


if __name__ == "__main__":
    main()

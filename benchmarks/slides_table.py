"""The kSoS slides' table of mean widths at level 0.9, with coverage and worst-set coverage."""

import warnings

import numpy as np
import pandas as pd
from mapie.regression import SplitConformalRegressor

import uqbands
from uqbands import metrics
from uqbands.means.gp.process import PLAIN

from . import peers
from .harness import LIBRARY, band_figures, bounds_of, fit, options, publish, run_cells
from .problems import random_split, read_table

LEVEL = 0.9
COLUMNS = ("CQR", "heteroscedastic GP", "homoscedastic GP", "KSoS, best width", "KSoS, HSIC")
# For each set: our splits, whether y is divided by its mean size, and the slides' columns with their spreads.
SETS = {
    "diabetes": (10, False, ("188.62 ± 9.33", "191.24 ± 11.95", "190.58 ± 11.19", "185.83 ± 14.47", "187.6 ± 16.18")),
    "auto-mpg": (10, False, ("9.89 ± 0.82", "9.70 ± 1.06", "9.71 ± 0.73", "9.15 ± 0.8", "9.36 ± 0.82")),
    "concrete": (10, True, ("0.586 ± 0.032", "0.508 ± 0.052", "0.543 ± 0.044", "0.556 ± 0.044", "0.568 ± 0.06")),
    "bike": (2, True, ("1.114 ± 0.062", "1.000 ± 0.079", "0.809 ± 0.024", "0.804 ± 0.032", "0.803 ± 0.032")),
    "california": (2, False, ("1.816 ± 0.045", "1.585 ± 0.099", "1.453 ± 0.099", "1.468 ± 0.094", "1.586 ± 0.104")),
    "bio": (2, True, ("1.879 ± 0.046", "2.21 ± 0.100", "2.194 ± 0.119", "2.03 ± 0.07", "")),
}
OURS = {
    "homoscedastic GP": {"method": uqbands.GPScaled(), "mean": PLAIN, "calibration": uqbands.Split()},
    "KSoS, best width": {"method": uqbands.KSoS(criterion="width"), "calibration": uqbands.Split()},
    "KSoS, HSIC": {"method": uqbands.KSoS(), "calibration": uqbands.Split()},
    "default": {},
}


def heteroscedastic_bounds(draw):
    cut = 3 * len(draw.y) // 4
    process = peers.PeerGP("hetGPy").fit(draw.x[:cut], draw.y[:cut])
    with warnings.catch_warnings(action="ignore"):
        model = SplitConformalRegressor(process, LEVEL, "std_normalized", prefit=True)
        return peers.mapie_bounds(model.conformalize(draw.x[cut:], draw.y[cut:]), draw.x_test)


def cell(name, band, seed, data):
    x, y = read_table(data, name)
    y = y / np.abs(y).mean() if SETS[name][1] else y
    draw = random_split(x, y, len(y) - min(len(y) // 5, 2000), seed)
    if band in OURS:
        bounds = bounds_of(fit(draw.x, draw.y, level=LEVEL, seed=seed, **OURS[band]), draw.x_test)
    else:
        bounds = peers.cqr_bands(draw, LEVEL, seed, 0.25)[1]["CQR"] if band == "CQR" else heteroscedastic_bounds(draw)
    worst = metrics.worst_set_coverage(draw.x_test, draw.y_test, *bounds)
    return {"set": name, "band": band, "worst set": worst} | band_figures(draw.y_test, *bounds, LEVEL)


def splits(name, band):
    """The slowest fits get fewer, and hetGPy cannot hold the large sets."""
    if band == "heteroscedastic GP":
        return 0 if SETS[name][0] < 10 else 3 if name == "concrete" else 10
    return 3 if (name, band) == ("concrete", "default") else SETS[name][0]


def main():
    arguments = options(__doc__)
    names = ["auto-mpg"] if arguments.quick else SETS
    cells = [
        (name, band, seed, arguments.data)
        for name in names
        for band in (*COLUMNS, "default")
        for seed in range(2 if arguments.quick else splits(name, band))
    ]
    rows = []
    results = pd.DataFrame(run_cells(cell, cells, f"slides-{LIBRARY}", arguments.jobs))
    for (name, band), table in results.groupby(["set", "band"], sort=False):
        published = dict(zip(COLUMNS, SETS[name][2], strict=True))
        best = min(filter(None, published.values()), key=lambda text: float(text.split()[0]))
        row = {"set": name, "band": band, "splits": len(table), "slides' width": published.get(band, f"best: {best}")}
        row["width"] = f"{table['width'].mean():.4g} ± {table['width'].std():.2g}"
        rows.append(row | table[["coverage", "worst set", "score"]].mean().to_dict())
    publish("slides_table", arguments, pd.DataFrame(rows))


if __name__ == "__main__":
    main()

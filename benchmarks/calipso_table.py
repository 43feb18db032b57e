"""Table 1 of the CaliPSo paper, with the coverage that it leaves out, and the conformalised band against CQR."""

import numpy as np
import pandas as pd

import uqbands
from uqbands import metrics
from uqbands.metrics import ECE_LEVELS
from uqbands.protocols import Runs

from . import peers
from .harness import LIBRARY, band_figures, bounds_of, fit, options, publish, run_cells, with_error
from .problems import random_split, read_table

LEVEL = 0.95
# ECE and sharpness: CaliPSo's mean and standard error, then the means of MAQR and QRTC.
PAPER = {
    "boston": ((0.0975, 0.0035, 0.0926, 0.0723), (0.1222, 0.0062, 0.1603, 0.2882)),
    "yacht": ((0.1248, 0.0165, 0.1233, 0.0879), (0.0213, 0.0025, 0.0216, 0.3267)),
    "wine-red": ((0.0473, 0.0088, 0.0419, 0.0329), (0.3152, 0.0345, 0.3976, 0.3774)),
    "concrete": ((0.0534, 0.0096, 0.0963, 0.0544), (0.1469, 0.0106, 0.1507, 0.3274)),
    "kin8nm": ((0.0290, 0.0033, 0.0484, 0.0340), (0.1499, 0.0051, 0.1483, 0.2068)),
    "energy": ((0.0736, 0.0075, 0.1279, 0.0748), (0.0469, 0.0068, 0.0336, 0.1737)),
    "power": ((0.0144, 0.0017, 0.0226, 0.0100), (0.1508, 0.0021, 0.1797, 0.2016)),
    "naval": ((0.0096, 0.0021, 0.0194, 0.0139), (0.0185, 0.0010, 0.0134, 0.2025)),
}


def cell(form, name, seed, data):
    x, y = read_table(data, name)
    draw = random_split(x, y, len(y) - len(y) // 10, seed)
    if form == "raw":  # the paper holds no runs out to calibrate, which no public call allows
        runs = Runs(draw.x, draw.y, np.arange(len(draw.y)))
        family = uqbands.CaliPSo(stand_alone=True).fit(runs, None, LEVEL, seed)
        lower, upper = family.quantiles_at(draw.x_test, np.array([0.025, 0.975]))
        extra = {"ECE": metrics.expected_calibration_error(draw.y_test, family.quantiles_at(draw.x_test, ECE_LEVELS))}
    elif form == "CQR":
        (lower, upper), extra = peers.cqr_bands(draw, LEVEL, seed, calibration=0.25)[1]["CQR"], {}
    else:
        result = fit(draw.x, draw.y, level=LEVEL, method=uqbands.CaliPSo(), seed=seed)
        (lower, upper), extra = bounds_of(result, draw.x_test), {}
    figures = band_figures(draw.y_test, lower, upper, LEVEL) | {"sharpness": metrics.sharpness(lower, upper, y)}
    return {"form": form, "set": name} | figures | extra


def main():
    arguments = options(__doc__)
    names, seeds = (["yacht"], 2) if arguments.quick else (list(PAPER), 5)
    forms = ("raw", "CQR", "conformalised")
    cells = [(form, name, seed, arguments.data) for form in forms for name in names for seed in range(seeds)]
    rows = pd.DataFrame(run_cells(cell, cells, f"calipso-{LIBRARY}", arguments.jobs)).groupby(["form", "set"])
    published, conformal = [], []
    for name in names:
        raw, cqr, ours = (rows.get_group((form, name)) for form in forms)
        for figure, (mean, error, maqr, qrtc) in zip(("ECE", "sharpness"), PAPER[name], strict=True):
            published.append(
                {"set": name, "figure": figure, "uqbands": with_error(raw[figure]), "paper": f"{mean} ± {error}"}
                | {
                    "MAQR": str(maqr),
                    "QRTC": str(qrtc),
                    "within 2 errors": "yes" if raw[figure].mean() <= mean + 2 * error else "no",
                }
                | {"raw 95% coverage": raw["coverage"].mean()}
            )
        conformal.append(
            {"set": name, "coverage": with_error(ours["coverage"]), "sharpness": ours["sharpness"].mean()}
            | {"CQR's coverage": cqr["coverage"].mean(), "CQR's sharpness": cqr["sharpness"].mean()}
            | {"score / CQR's": ours["score"].mean() / cqr["score"].mean()}
        )
    first, second = "The paper's stand-alone form, raw:", "The default `CaliPSo()`, conformalised at 0.95:"
    publish("calipso_table", arguments, first, pd.DataFrame(published), second, pd.DataFrame(conformal))


if __name__ == "__main__":
    main()

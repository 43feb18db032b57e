"""CaliPSo against the plain form: ten modules, batches of 64, shifts on all runs at each step, 1000 epochs."""

from functools import partial

import numpy as np
import pandas as pd
import torch

import uqbands
from uqbands import metrics
from uqbands.calipso.method import PAPER_LEVELS
from uqbands.calipso.nesting import Nesting
from uqbands.means.gp.process import PLAIN
from uqbands.metrics import ECE_LEVELS
from uqbands.numerics.parallel import one_blas_thread
from uqbands.protocols import Runs

from .harness import options, publish, timed
from .problems import read_table

LEVELS = np.array(PAPER_LEVELS)


def quality(y, quantiles_at):
    lower, upper = quantiles_at(np.array([0.025, 0.975]))
    error = metrics.expected_calibration_error(y, quantiles_at(ECE_LEVELS))
    return {"ECE": error, "width": metrics.mean_width(lower, upper), "coverage": metrics.coverage(y, lower, upper)}


def plain(runs, held, epochs):
    """Return the validation quality of the epoch that the library's own stopping rule keeps."""
    torch.manual_seed(0)
    layers = partial(torch.nn.Linear, out_features=64)
    networks = [
        torch.nn.Sequential(
            layers(runs.x.shape[1]), torch.nn.ReLU(), layers(64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
        )
        for _ in LEVELS
    ]
    optimiser = torch.optim.Adam([weight for network in networks for weight in network.parameters()], 1e-3)
    x, y, x_held = (
        torch.tensor(values, dtype=torch.float32) for values in (runs.x[~held], runs.y[~held], runs.x[held])
    )
    signs, history = torch.tensor(np.sign(LEVELS - 0.5), dtype=torch.float32)[:, None], []

    def outputs(points):
        return torch.stack([network(points)[:, 0] for network in networks])

    for _ in range(epochs):
        for batch in torch.randperm(len(y)).split(64):
            values = outputs(x)
            subsets = torch.tensor(Nesting.calibrate(values.detach().numpy(), y.numpy(), LEVELS)[1])
            gaps = signs * (y - values)
            distances = gaps.masked_fill(~subsets, -np.inf).amax(dim=1, keepdim=True) - gaps
            optimiser.zero_grad()
            ((distances * subsets)[:, batch].sum(dim=1) / subsets[:, batch].sum(dim=1).clamp(min=1)).sum().backward()
            optimiser.step()
        with torch.no_grad():
            nesting = Nesting.calibrate(outputs(x).numpy(), y.numpy(), LEVELS)[0]
            history.append(quality(runs.y[held], partial(nesting.interpolate, nesting(outputs(x_held).numpy()))))
    epsilon = uqbands.CaliPSo().tolerance(held.sum())
    return min(history, key=lambda found: (max(found["ECE"], epsilon), found["width"]))


def standardised(data, name, rows=None):
    x, y = (values[:rows] for values in read_table(data, name))
    return Runs((x - x.mean(axis=0)) / x.std(axis=0), (y - y.mean()) / y.std(), np.arange(len(y)))


def compare(runs, name, plain_epochs):
    held = runs.shuffled_groups(0) < round(0.2 * len(runs.y))  # the library's own validation runs
    seconds, theirs = timed(partial(plain, runs, held, plain_epochs))
    seconds *= 1000 / plain_epochs
    rows = [
        {"set": name, "form": f"plain, {plain_epochs} epochs timed", "seconds": seconds}
        | (theirs if plain_epochs == 1000 else {})
    ]
    for form, shared in {"uqbands": False, "uqbands, shared trunk": True}.items():
        own, family = timed(partial(uqbands.CaliPSo(stand_alone=True, shared_trunk=shared).fit, runs, PLAIN, 0.95, 0))
        found = quality(runs.y[held], partial(family.quantiles_at, runs.x[held]))
        rows.append({"set": name, "form": form, "seconds": own, "times faster": seconds / own} | found)
    return rows


def main():
    arguments = options(__doc__)
    torch.set_num_threads(1)
    sets = {"yacht": 20} if arguments.quick else {"yacht": 1000, "boston": 1000, "kin8nm": 5}
    train = partial(uqbands.CaliPSo(stand_alone=True, epochs=10).fit, mean=PLAIN, level=0.95, seed=0)
    with one_blas_thread():
        train(standardised(arguments.data, "yacht"))  # torch's first step imports much of it
        rows = [
            row for name, epochs in sets.items() for row in compare(standardised(arguments.data, name), name, epochs)
        ]
        few, many = (timed(partial(train, standardised(arguments.data, "bio", count)))[0] for count in (4000, 40_000))
    growth = f"Ten times the rows (4,000 to 40,000) cost {many / few:.1f} times the time for the same epochs."
    publish(
        "calipso_speed",
        arguments,
        pd.DataFrame(rows)[["set", "form", "seconds", "times faster", "ECE", "width", "coverage"]],
        growth,
    )


if __name__ == "__main__":
    main()

"""The method for fields. All that it learns, the modes included, comes from one fold's training runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from uqbands.means.gp.average import Average
from uqbands.means.gp.process import GaussianProcess
from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced
from uqbands.numerics.outliers import lone_far_runs, standing_out
from uqbands.protocols import Mean, Method, Prediction, Runs

from .curves import Curves
from .model import TERMS, FieldModel, cell_blocks, centred
from .stack import FieldStack
from .widths import fitted_weights

MOST_MODES = 30
_SEARCHED = 2  # modes with a search of their own. Each later one starts from the one before, and errs no more for it
_WITNESSES, _SAMPLED_CELLS = 400, 256
_NEGLIGIBLE = 0.01  # what the remaining modes hold, beside the error already made
_UNPREDICTABLE, _PATIENCE = 0.7, 5  # a mode's error over its variance, and how many such in a row end the list
_FEWEST_JUDGED = 12


@dataclass(frozen=True, eq=False)
class Modes(Method):
    """The runs' `y` are the numbers of their curves."""

    curves: Curves

    is_field: ClassVar[bool] = True
    cross_validates_up_to: ClassVar[int] = 400

    @property
    def uses_mean(self) -> bool:
        return False

    def fewest_runs(self, mean: Mean) -> int:
        return 4

    def _sampled_cells(self) -> Indices:
        nodes, components = self.curves.shape
        some = evenly_spaced(nodes, max(_SAMPLED_CELLS // components, 16))
        return (some[:, None] * components + np.arange(components)).ravel()

    def _look_bad(self, runs: Runs, process: GaussianProcess, seed: int) -> Mask:
        """Mark the curves that lie far from the others with nothing in the inputs to say why."""
        numbers = runs.y.astype(np.intp)
        values, bad = self.curves.values[:, self._sampled_cells()][numbers], np.zeros(len(numbers), bool)
        gaps = np.abs(values - np.median(values, axis=0)).reshape(len(numbers), -1, self.curves.shape[1]).mean(axis=1)
        for sizes in gaps.T:
            bad |= lone_far_runs(sizes)
        for sizes in gaps.T if np.count_nonzero(~bad) >= _FEWEST_JUDGED else ():
            if np.median(sizes) > 0 and (far := standing_out(sizes[~bad])).any():
                bad[~bad] = far & process.robust_regress(replace(runs, y=sizes).subset(~bad), seed)[2]
        return bad & (bad.mean() < 0.5)

    def _scales(self, witnesses: Indices) -> Array:
        components = self.curves.shape[1]
        ranges = np.ptp(self.curves.values[witnesses], axis=0).reshape(-1, components)
        scales = np.sqrt(np.mean(ranges**2, axis=0))
        return np.where(
            scales > 0, scales, np.abs(self.curves.values[witnesses[0]]).reshape(-1, components).max(0) + 1e-100
        )

    def _basis(self, numbers: Indices, chosen: Indices, scales: Array) -> tuple[Array, Array, Array]:
        """Return the projection on the `chosen` runs' principal modes, all runs' coefficients, and the energies."""
        products = np.zeros((len(numbers), len(chosen)))
        for cells in cell_blocks(self.curves.values.shape[1]):
            own, centre, units = centred(self.curves, numbers[chosen], scales, cells)
            every = own if len(chosen) == len(numbers) else (self.curves.values[:, cells][numbers] - centre) / units
            products += every @ own.T
        energies, vectors = (own[..., ::-1] for own in np.linalg.eigh(products[chosen]))
        count = max(min(int(np.count_nonzero(energies > 1e-14 * energies[0])), len(chosen) - 2), 1)
        projection = vectors[:, :count].T / np.sqrt(np.where(energies > 0, energies, np.inf))[:count, None]
        coefficients = products @ projection.T
        signs = np.where((coefficients**3).sum(axis=0) < 0, -1, 1)  # the library's own choice can change with the units
        return projection * signs[:, None], coefficients * signs, (coefficients**2).sum(axis=0)

    def fit(self, runs: Runs, base: None, level: float, seed: int) -> Any:
        mean = GaussianProcess()
        bad = self._look_bad(runs, mean, seed)
        resisted, runs = runs.y[bad].astype(np.intp), runs.subset(~bad)
        numbers = runs.y.astype(np.intp)
        chosen = np.sort(np.argsort(runs.shuffled_groups(seed), kind="stable")[:_WITNESSES])
        if not np.ptp(runs.groups[chosen]):  # one large group: a witness needs others to be judged by
            chosen = np.union1d(chosen, np.unique(runs.groups, return_index=True)[1][:_WITNESSES])
        scales = self._scales(numbers[chosen])
        projection, coefficients, energies = self._basis(numbers, chosen, scales)
        processes, left_out = _mode_processes(mean, runs, coefficients, energies, seed)
        means, stds = np.array(left_out).transpose(1, 2, 0)
        gains = np.sqrt(np.mean(((coefficients[:, : len(processes)] - means) / stds) ** 2, axis=0)) + 1e-100
        means, stds = means[chosen], stds[chosen]
        model = FieldModel(
            witnesses=numbers[chosen],
            scales=scales,
            projection=projection[: len(processes)],
            processes=tuple(processes),
            gains=gains,
            left_out=means,
            spreads=((gains * stds) ** 2).sum(axis=1),
            run_errors=np.zeros(len(chosen)),
            weights=np.zeros(TERMS),
            resisted=resisted,
        )
        tables = model.tables(self.curves, self._sampled_cells())
        model = replace(model, run_errors=tables.squared_errors.mean(axis=1))
        at = model.situation(means, stds, runs.groups[chosen, None] == runs.groups[chosen])
        terms = np.array([model.moments(at, tables, weights)[1] for weights in np.eye(TERMS)])
        return replace(model, weights=fitted_weights(terms, tables.squared_errors))

    def stack(self, models: Sequence[Any]) -> FieldStack:
        return FieldStack(self.curves, models)

    def scores(self, model: Any, x: Array, y: Array) -> Array:
        """A curve's score is that of its worst cell."""
        errors = self.stack([model]).errors(x, y)
        return np.array([-errors.min(axis=1), errors.max(axis=1)])


def _mode_processes(
    process: GaussianProcess, runs: Runs, coefficients: Array, energies: Array, seed: int
) -> tuple[list[Average], list[Prediction]]:
    """Fit the modes in turn, until the rest are negligible or unpredictable. Also return each one's left-out values."""
    fits, left_out, error, failures = list[Average](), [], 0.0, 0
    for mode, values in enumerate(coefficients.T[:MOST_MODES]):
        if mode and (energies[mode:].sum() < _NEGLIGIBLE * error or failures == _PATIENCE):
            break
        own = replace(runs, y=values)
        fitted = process.regress(own, seed) if mode < _SEARCHED else process.refit(fits[-1], own, seed, members=1)
        fits.append(fitted)
        left_out.append(fitted.leave_one_out(own.x))
        error += (missed := float(np.sum((left_out[-1].mean - values) ** 2)))
        failures = failures + 1 if missed > _UNPREDICTABLE * energies[mode] else 0
    return [replace(own, training=None) for own in fits], left_out

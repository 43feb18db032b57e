"""The mean of a field: its principal modes, and a Gaussian process for each mode's coefficient.

All of it, the modes included, is learned from one fold's training runs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqbands.data.outputs import sampled_cells
from uqbands.means.errors import likeliest_scale
from uqbands.means.fidelity import TwoFidelities
from uqbands.means.gp.average import Average
from uqbands.means.gp.process import PLAIN, GaussianProcess
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.outliers import far_runs, standing_out
from uqbands.protocols import Mean, MeanFit, Prediction, Runs

from .model import TERMS, FieldModel
from .snapshots import cell_blocks, centred

MAX_MODES = 30
_SEARCHED = 2  # modes that get a full search. Each later one starts from the one before, and errs no more for it
_MAX_SNAPSHOTS = 400
_NEGLIGIBLE = 0.01  # the energy of the remaining modes, over the squared error already made
_UNPREDICTABLE, _PATIENCE = 0.7, 5  # a mode's squared error over its energy, and how many such in a row end the list


@dataclass(frozen=True, eq=False)
class ModalMean(Mean):
    """`coefficients` is the mean of each mode's coefficient. A coarse code's fields are projected on the same modes."""

    coefficients: GaussianProcess | TwoFidelities
    components: int

    has_std = is_thread_safe = True

    @property
    def _process(self) -> GaussianProcess:
        return self.coefficients.process if isinstance(self.coefficients, TwoFidelities) else self.coefficients

    def fit(self, outputs: Sequence[Runs], seed: int) -> list[MeanFit]:
        """The fitted mean is a `FieldModel` with no width yet, whose snapshots are places among the fit's runs."""
        (runs,) = outputs
        outliers = None if self._process.robust is False else self._outliers(runs, seed)
        runs = runs.subset(~outliers) if outliers is not None and outliers.any() else runs
        snapshots = np.sort(np.argsort(runs.shuffled_groups(seed), kind="stable")[:_MAX_SNAPSHOTS])
        if not np.ptp(runs.groups[snapshots]):  # one large group: a snapshot needs others to be judged by
            snapshots = np.union1d(snapshots, np.unique(runs.groups, return_index=True)[1][:_MAX_SNAPSHOTS])
        scales = self._scales(runs.y, snapshots)
        projection, coefficients = _principal_modes(runs.y, snapshots, scales)
        errors, coarse = self._projected(runs, snapshots, scales, projection[:MAX_MODES])
        fits = list(self._mode_fits(replace(runs, limits=(-np.inf, np.inf)), coefficients, errors, coarse, seed))
        means, stds = np.array([left_out for _, left_out in fits]).transpose(1, 2, 0)
        residuals = coefficients[:, : len(fits)] - means
        if errors is None:
            gains = np.sqrt(np.mean((residuals / stds) ** 2, axis=0)) + 1e-100
        else:
            gains = np.array(list(map(likeliest_scale, residuals.T, stds.T, errors.T[: len(fits)], strict=True)))
        model: Any = FieldModel(
            snapshots=snapshots,
            scales=scales,
            projection=projection[: len(fits)],
            processes=tuple(replace(process, training=None) for process, _ in fits),
            gains=gains,
            left_out=means[snapshots],
            spreads=((gains * stds[snapshots]) ** 2).sum(axis=1),
            run_errors=np.zeros(len(snapshots)),
            weights=np.zeros(TERMS),
        )
        return [MeanFit(runs, model, lambda: Prediction(means, stds), outliers)]

    def _outliers(self, runs: Runs, seed: int) -> Mask:
        """Mark the fields whose average, or whose distance from the median field, is an outlier as a scalar output."""
        cells = sampled_cells(runs.y.shape[1] // self.components, self.components)
        values = runs.y[:, cells].reshape(len(runs.y), -1, self.components)
        distances = np.abs(values - np.median(values, axis=0)).mean(axis=1)
        marked = np.any([far_runs(sizes) for sizes in distances.T], axis=0)

        def found_by(process: GaussianProcess, y: Array, errors: Array | None = None) -> Mask:
            return process.robust_regress(Runs(runs.x, y, runs.groups, errors=errors).subset(~marked), seed).outliers

        for place, sizes in enumerate(distances.T):
            errors = None if runs.errors is None else runs.errors[:, cells[place :: self.components]].mean(axis=1)
            marked[~marked] = found_by(replace(PLAIN, robust=True), values[..., place].mean(axis=1), errors)
            # A distance has kinks, so it needs a whole search, and only one that stands out is worth that.
            if np.median(sizes) > 0 and (far := standing_out(sizes[~marked])).any():
                marked[~marked] = far & found_by(GaussianProcess(), sizes)
        return marked & (marked.mean() < 0.5)

    def _scales(self, y: Array, snapshots: Indices) -> Array:
        """Return each component's unit: the root mean square of its nodes' ranges, or its size if it is constant."""
        ranges = np.hstack([np.ptp(y[snapshots, cells], axis=0) for cells in cell_blocks(y.shape[1])])
        scales = np.sqrt(np.mean(ranges.reshape(-1, self.components) ** 2, axis=0))
        return np.where(scales > 0, scales, np.abs(y[snapshots[0]]).reshape(-1, self.components).max(axis=0) + 1e-100)

    def _projected(
        self, runs: Runs, snapshots: Indices, scales: Array, projection: Array
    ) -> tuple[Array | None, Array | None]:
        """Return the coefficients' standard errors, if cells err independently, and the coarse runs' coefficients."""
        fields = self.coefficients.y if isinstance(self.coefficients, TwoFidelities) else None
        variances = coarse = np.zeros(())
        for cells in cell_blocks(runs.y.shape[1]) if runs.errors is not None or fields is not None else ():
            values, centre, units = centred(runs.y, snapshots, scales, cells)
            modes = (projection @ values).T
            if runs.errors is not None:
                variances = variances + (runs.errors[:, cells] / units) ** 2 @ modes**2
            if fields is not None:
                coarse = coarse + (fields[:, cells] - centre) / units @ modes
        return None if runs.errors is None else np.sqrt(variances), None if fields is None else coarse

    def _mode_fits(
        self, runs: Runs, coefficients: Array, errors: Array | None, coarse: Array | None, seed: int
    ) -> Iterator[tuple[Average, Prediction]]:
        """Fit the modes in turn, until the rest are negligible or unpredictable, and cross-validate each."""
        energies, error, failures, process = (coefficients**2).sum(axis=0), 0.0, 0, self._process
        fitted: Any = None
        for mode, values in enumerate(coefficients.T[:MAX_MODES]):
            if mode and (energies[mode:].sum() < _NEGLIGIBLE * error or failures == _PATIENCE):
                return
            scalar = replace(runs, y=values, errors=None if errors is None else errors[:, mode])
            if isinstance(self.coefficients, TwoFidelities) and coarse is not None:
                # A coarse code takes several searches, so the later modes keep to the plain process.
                searching = replace(process if mode < _SEARCHED else PLAIN, robust=False)
                fitted = replace(self.coefficients, y=coarse[:, mode], process=searching).fit([scalar], seed)[0].mean
            else:
                fitted = process.regress(scalar, seed) if mode < _SEARCHED else process.refit(fitted, scalar, seed, 1)
            yield fitted, (left_out := fitted.leave_one_out(runs.x))
            error += (missed := float(np.sum((left_out.mean - values) ** 2)))
            failures = failures + 1 if missed > _UNPREDICTABLE * energies[mode] else 0


def _principal_modes(y: Array, snapshots: Indices, scales: Array) -> tuple[Array, Array]:
    """Return the matrix from the centred snapshots to their modes, and every run's coefficients (Sirovich, 1987)."""
    products = np.zeros((len(y), len(snapshots)))
    for cells in cell_blocks(y.shape[1]):
        values, centre, units = centred(y, snapshots, scales, cells)
        products += (values if len(snapshots) == len(y) else (y[:, cells] - centre) / units) @ values.T
    energies, vectors = (part[..., ::-1] for part in np.linalg.eigh(products[snapshots]))
    count = max(min(int(np.count_nonzero(energies > 1e-14 * energies[0])), len(snapshots) - 2), 1)
    projection = vectors[:, :count].T / np.sqrt(np.where(energies > 0, energies, np.inf))[:count, None]
    coefficients = products @ projection.T
    signs = np.where((coefficients**3).sum(axis=0) < 0, -1, 1)  # the library's choice can change with the units
    return projection * signs[:, None], coefficients * signs

"""The mean of a field: its principal modes, and a Gaussian process for each mode's coefficient.

All of it, the modes included, is learned from one fold's training runs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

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
from .transform import Transform, logarithms, registrations, truncation_errors

MAX_MODES = 30
_SEARCHED = 2  # modes that get a full search. Each later one starts from the one before, and errs no more for it
_MAX_SNAPSHOTS = 400
_NEGLIGIBLE = 0.01  # the energy of the remaining modes, over the squared error already made
_UNPREDICTABLE, _PATIENCE = 0.7, 5  # a mode's squared error over its energy, and how many such in a row end the list
_FEWEST_TIMES = 16  # of a curve that may be registered
_WITHIN_ONE_STD = 0.8  # of the landmarks that are left out, which sets their standard deviation


class _Fit(NamedTuple):
    model: Any
    left_out: Prediction  # each run's coefficients, from the other groups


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
        best = self._fitted(runs, snapshots, Transform(np.zeros(self.components)), seed)
        # Neither known errors nor a coarse code's fields can be taken through a transform.
        if runs.errors is None and not isinstance(self.coefficients, TwoFidelities):
            best = self._best_transformed(best, runs, seed)
        return [MeanFit(runs, best.model, lambda: best.left_out, outliers)]

    def _sampled_cells(self, runs: Runs) -> Indices:
        return sampled_cells(runs.y.shape[1] // self.components, self.components)

    def _best_transformed(self, plain: _Fit, runs: Runs, seed: int) -> _Fit:
        """Fit the transform under which a few modes best describe the fields, and keep it if it predicts better."""
        cells = self._sampled_cells(runs)
        units, logged = np.resize(plain.model.scales, len(cells)), logarithms(runs.y, plain.model.extent)

        def loss(errors: Array) -> float:
            """The root gives small values a say."""
            return float(np.sqrt(np.abs(errors / units)).mean())

        transforms = [plain.model.transform] + [logged] * (not logged.is_identity)
        if runs.times is not None and len(runs.times) >= _FEWEST_TIMES:
            ends = runs.y[:, self.components - 1] if runs.has_end else None
            transforms += [found for base in transforms for found in registrations(base, runs.y, runs.times, ends)]
        if (best := min(transforms, key=lambda one: loss(truncation_errors(one, runs.y, cells)))).is_identity:
            return plain
        fits = plain, self._fitted(runs, plain.model.snapshots, best, seed)
        return min(fits, key=lambda fit: loss(fit.model.left_out_errors(runs.y, cells)))

    def _with_landmark_process(self, transform: Transform, runs: Runs, seed: int) -> Transform:
        if (registration := transform.registration) is None:
            return transform
        process = self._process.regress(replace(runs, y=registration.landmarks), seed)
        means, stds = process.leave_one_out(runs.x)
        gain = float(np.quantile(np.abs(means - registration.landmarks) / stds, _WITHIN_ONE_STD))
        fitted = replace(registration, left_out=means, process=replace(process, training=None), gain=gain)
        return replace(transform, registration=fitted)

    def _fitted(self, runs: Runs, snapshots: Indices, transform: Transform, seed: int) -> _Fit:
        y = runs.y if transform.is_identity else transform.applied(runs.y, np.arange(len(runs.y)))
        scales, unlimited = self._scales(y, snapshots), replace(runs, limits=(-np.inf, np.inf))
        projection, coefficients = _principal_modes(y, snapshots, scales)
        errors, coarse = self._projected(runs, snapshots, scales, projection[:MAX_MODES])
        fits = list(self._mode_fits(unlimited, coefficients, errors, coarse, seed))
        means, stds = np.array([left_out for _, left_out in fits]).transpose(1, 2, 0)
        residuals = coefficients[:, : len(fits)] - means
        if errors is None:
            gains = np.sqrt(np.mean((residuals / stds) ** 2, axis=0)) + 1e-100
        else:
            gains = np.array(list(map(likeliest_scale, residuals.T, stds.T, errors.T[: len(fits)], strict=True)))
        by_component = runs.y.reshape(-1, self.components)
        model = FieldModel(
            snapshots=snapshots,
            scales=scales,
            projection=projection[: len(fits)],
            processes=tuple(replace(process, training=None) for process, _ in fits),
            gains=gains,
            left_out=means[snapshots],
            spreads=((gains * stds[snapshots]) ** 2).sum(axis=1),
            run_errors=np.zeros(len(snapshots)),
            weights=np.zeros(TERMS),
            transform=self._with_landmark_process(transform, unlimited, seed).of_runs(snapshots),
            extent=np.array([[values.min(), values.max()] for values in by_component.T]).T,
            reach=np.full(self.components, np.inf),
        )
        return _Fit(model.with_earned_reach(runs.y, self._sampled_cells(runs)), Prediction(means, stds))

    def _outliers(self, runs: Runs, seed: int) -> Mask:
        """Mark the fields whose average, or whose distance from the median field, is an outlier as a scalar output."""
        cells = self._sampled_cells(runs)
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
        blocks = cell_blocks(y.shape[1], self.components)
        ranges = np.hstack([np.ptp(y[snapshots, cells], axis=0) for cells in blocks])
        scales = np.sqrt(np.mean(ranges.reshape(-1, self.components) ** 2, axis=0))
        return np.where(scales > 0, scales, np.abs(y[snapshots[0]]).reshape(-1, self.components).max(axis=0) + 1e-100)

    def _projected(
        self, runs: Runs, snapshots: Indices, scales: Array, projection: Array
    ) -> tuple[Array | None, Array | None]:
        """Return the coefficients' standard errors, if cells err independently, and the coarse runs' coefficients."""
        fields = self.coefficients.y if isinstance(self.coefficients, TwoFidelities) else None
        variances = coarse = np.zeros(())
        blocks = cell_blocks(runs.y.shape[1], self.components)
        for cells in blocks if runs.errors is not None or fields is not None else ():
            values, centre, units = centred(runs.y[snapshots, cells], scales)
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
    for cells in cell_blocks(y.shape[1], len(scales)):
        values, centre, units = centred(y[snapshots, cells], scales)
        products += (values if len(snapshots) == len(y) else (y[:, cells] - centre) / units) @ values.T
    energies, vectors = (part[..., ::-1] for part in np.linalg.eigh(products[snapshots]))
    count = max(min(int(np.count_nonzero(energies > 1e-14 * energies[0])), len(snapshots) - 2), 1)
    projection = vectors[:, :count].T / np.sqrt(np.where(energies > 0, energies, np.inf))[:count, None]
    coefficients = products @ projection.T
    signs = np.where((coefficients**3).sum(axis=0) < 0, -1, 1)  # the library's choice can change with the units
    return projection * signs[:, None], coefficients * signs

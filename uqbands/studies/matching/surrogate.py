"""One fold's model as a function of the unknown inputs: its mean at some probes, and the law of its error there.

All of it comes from that fold's training runs, so the runs that it left out can calibrate a region.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from uqbands.conformal.band import Band
from uqbands.data.repeats import group_equal_rows
from uqbands.means.gp.links import stacked
from uqbands.numerics.arrays import Array, Indices, centred_ranks, evenly_spaced
from uqbands.numerics.parallel import map_threads
from uqbands.studies.rare.law import Law

from .measurements import Probes, nearness

USUAL_COST = 2500  # that of 200 runs of a dozen outputs: a costlier surrogate gets less work
_VALUES_AT_ONCE, _COST_A_TASK, _MIN_ROWS = 2**20, 300_000, 16
_INDEPENDENT_RUNS = 4  # as if so many more had independent errors, so that no combination of cells seems exact
_MAX_RUNS = 500  # more would hardly change a correlation
_MAX_PROCESSES, _MAX_POINTS = 4, 8  # that show how errors at two conditions are correlated


class Surrogate:
    """The unknowns come as `u`, the prior's standard normal variables. Values at the probes are (points, probes)."""

    def __init__(self, band: Band, fold: int, law: Law, probes: Probes) -> None:
        self.band, self.fold, self.law, self.probes, self.design = band, fold, law, probes, band.design
        method, outputs = band.recipe.method, len(self.design.output_names)
        read = probes.nodes * outputs + probes.outputs[:, None]
        self._is_field = self.design.response.mesh is not None
        if not self._is_field:
            self._cells = np.unique(read)
            self._models: list[Any] = [band.outputs[output].models[fold] for output in self._cells]
        else:
            self._cells = (np.unique(probes.nodes)[:, None] * outputs + np.arange(outputs)).ravel()
            self._models = [replace(band.blocks[0], cells=self._cells).model(band.outputs[0].models[fold]).model]
        self._columns, self._stack = np.searchsorted(self._cells, read).T, method.stack(self._models)
        self._limits = self.design.response.cell_limits[:, self._cells]
        training = np.flatnonzero(band.plan.folds != fold)
        self._some_training_runs = training[evenly_spaced(len(training), _MAX_RUNS)]
        if self._is_field:
            self._processes = list(self._models[0].model.processes)
        else:
            self._processes = [process for model in self._models if (process := getattr(model, "process", None))]
        # A constant has a width of 1, in no unit.
        self._varies = self._is_field or np.array([not process.is_constant for process in self._processes] or True)
        self._stacked = stacked(self._processes) if self._processes and not self._is_field else None
        count = len(self._processes or self._models) * len(probes.conditions)
        self.cost = count * max(len(training), 1)  # of one point, in kernels

    def at(self, probes: Probes) -> Surrogate:
        return Surrogate(self.band, self.fold, self.law, probes)

    def spreads(self) -> Array:
        """Return each output's standard deviation over the training runs. A mean that was given stands for them."""
        design = self.design
        if len(runs := self._some_training_runs):
            return np.sqrt(design.response.shaped(design.y[runs].var(axis=0)).mean(axis=0))
        features = design.features(design.x)
        return np.array([output.models[self.fold].predict(features).std() for output in self.band.outputs])

    def _means(self, x: Array) -> Array:
        features = self.design.features(x)
        if self._stacked is None:
            return np.vstack([model.predict(features) for model in self._models]).T.clip(*self._limits)
        return self._stacked.predict(features).T.clip(*self._limits)

    def _widths(self, x: Array, errors: Array | None = None) -> Array:
        """Return the model's own guess of its error. A slope that awaits calibration for its unit is no such guess."""
        intervals = self._stack.intervals(self.design.features(x), errors)
        slopes = (intervals.below + intervals.above) * (not self.band.recipe.method.scores_have_units)
        widths = np.abs(intervals.high - intervals.low + slopes).reshape(-1, len(x)).T / 2
        return np.maximum(widths * self._varies, 1e-100)

    def _of_cells(self, values: Array) -> Array:
        return self.probes.between(values[:, self._columns[0]], values[:, self._columns[1]])

    def _at_probes(self, function: Callable[[Array], Array], u: Array) -> Array:
        probes, cells = self.probes, len(self._cells)
        first, second = probes.rows * cells + self._columns

        def of_batch(batch: Array) -> Array:
            values = function(probes.points(self.law.physical(batch))).reshape(len(batch), -1)
            return probes.between(values[:, first], values[:, second])

        size = len(probes.conditions) * max(cells, len(probes.is_unknown))
        rows = max(min(_VALUES_AT_ONCE // size, max(_COST_A_TASK // self.cost, _MIN_ROWS)), 1)
        batches = [u[start : start + rows] for start in range(0, len(u), rows)]
        return np.vstack(list(map_threads(of_batch, batches, len(batches) if self._processes else 1)))

    def means(self, u: Array) -> Array:
        return self._at_probes(self._means, u)

    def widths(self, u: Array) -> Array:
        return self._at_probes(self._widths, u)

    def _residuals(self, runs: Indices) -> Array:
        return self._of_cells(self.design.y[np.ix_(runs, self._cells)] - self._means(self.design.x[runs]))

    def standardised_errors(self, runs: Indices) -> Array:
        """Return held-out runs' errors over the model's widths, each at its run's own condition."""
        errors = None
        if self.design.has_errors and self.band.recipe.method.takes_errors:
            errors = self.design.runs.errors[np.ix_(runs, self._cells)].T
        return self._residuals(runs) / self._of_cells(self._widths(self.design.x[runs], errors))

    @cached_property
    def _error_scores(self) -> Array:
        """Return the training runs' errors as signed normal scores, (runs, probes).

        A process's residual at its own run is the leave-one-out error times a positive factor, however small.
        """
        if self._is_field:
            errors = self._of_cells(self._models[0].left_out_errors())
        elif len(self._some_training_runs):
            errors = self._residuals(self._some_training_runs)
        else:
            return np.empty((0, len(self.probes)))
        return np.sign(errors) * ndtri((1 + np.apply_along_axis(centred_ranks, 0, np.abs(errors)) / len(errors)) / 2)

    @cached_property
    def interpolation_covariance(self) -> Array:
        """That of the error of reading a curve between its nodes. It is a guess, so each probe also has its own."""
        errors = self.probes.interpolation_errors(self.design, self._some_training_runs)
        products, runs = errors.T @ errors, len(errors) + _INDEPENDENT_RUNS
        return (products + _INDEPENDENT_RUNS / runs * products * self.probes.same_cell(self.probes)) / runs

    def between_conditions(self, conditions: Array, u: Array) -> Array:
        """Return the errors' correlation between these conditions and the probes', averaged over some unknowns."""
        own = self.probes.conditions
        processes = [process for process in self._processes if not process.is_constant][:_MAX_PROCESSES]
        if not (processes and self.probes.has_conditions):
            return nearness(self.design, conditions, own)
        both, correlations = replace(self.probes, conditions=np.vstack([conditions, own])), []
        for unknowns in self.law.physical(u[:_MAX_POINTS]):
            features = self.design.features(both.points(unknowns[None]))
            is_same = np.equal.outer(*[group_equal_rows(features)] * 2)
            for process in processes:
                leader = process.members[0]
                covariance = leader.covariance(features[:, process.columns]) + leader.noise * is_same
                stds = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
                correlations.append((covariance / stds / stds[:, None])[: len(conditions), len(conditions) :])
        return np.clip(np.mean(correlations, axis=0), -1, 1)

    def _between_cells(self, other: Surrogate) -> Array:
        theirs, ours = (
            one._error_scores / (np.linalg.norm(one._error_scores, axis=0) + 1e-100) for one in (other, self)
        )
        return theirs.T @ ours

    @cached_property
    def _trust(self) -> float:
        """The share of the correlations' mean square that chance does not explain (Schäfer and Strimmer, 2005)."""
        squares, runs = self._between_cells(self)[~self.probes.same_cell(self.probes)] ** 2, len(self._error_scores)
        return (
            max(1 - 1 / (runs * squares.mean() + 1e-100), 0) * runs / (runs + _INDEPENDENT_RUNS) if len(squares) else 0
        )

    def correlation(self, other: Surrogate, u: Array) -> Array:
        """Return that of the errors, between another's probes and these. It separates into cells and conditions."""
        cells = np.where(other.probes.same_cell(self.probes), 1, self._trust * self._between_cells(other))
        conditions = self.between_conditions(other.probes.conditions, u)
        return cells * conditions[np.ix_(other.probes.rows, self.probes.rows)]

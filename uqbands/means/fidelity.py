"""Two fidelities: the fine runs' process also reads a process of the coarse code."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from uqbands.data.design import Design
from uqbands.data.repeats import group_equal_rows, partner_rows, seen_places
from uqbands.data.runs import check_paired, check_sizes, succeeded_runs
from uqbands.data.table import Table, TextColumn
from uqbands.numerics.arrays import Array, Mask
from uqbands.protocols import Mean, MeanFit, Runs

from .gp.average import Average
from .gp.process import GaussianProcess

_MIN_COARSE_RUNS = 3
_MOSTLY_NOISE = 0.8  # of the coarse output's variance


def _runs_of(design: Design) -> tuple[Table, Any]:
    """Categories go by their text, since the fine runs may code them otherwise."""
    labelled = {place: column.labels for place, column in design.categories.items() if column.labels}
    texts = {place: TextColumn(labels, design.x[:, place].astype(np.intp)) for place, labels in labelled.items()}
    inputs, outputs = Table(design.x, design.input_names, "the coarse inputs", texts=texts), design.y
    if design.response.mesh is not None:
        return inputs, design.response.shaped(outputs)
    return inputs, Table(outputs, design.output_names, "the coarse outputs")


@dataclass(frozen=True, eq=False)
class MultiFidelity:
    """A mean that also learns from runs of a cheaper, coarser code. Only the fine runs calibrate.

    The link from the coarse output to the fine one, and the discrepancy between them, are learned together.

    Parameters
    ----------
    X_coarse : ot.Sample, array or DataFrame of shape (m, d), or a band
        The inputs of the coarse runs. They need not include those of the fine runs. A band alone gives its own runs,
        such as those of the simulator's last version.
    Y_coarse : ot.Sample, array or DataFrame of shape (m, outputs), optional
        Their outputs, with the fine runs' columns. For `FieldBandAlgorithm`, their fields, on the fine runs' mesh.
    process : GaussianProcess, optional
        The model of both codes.

    References
    ----------
    Perdikaris, Raissi, Damianou, Lawrence and Karniadakis (2017), Nonlinear information fusion algorithms for
    data-efficient multi-fidelity modelling, Proceedings of the Royal Society A 473.
    """

    X_coarse: Any
    Y_coarse: Any = None
    process: GaussianProcess | None = None

    def __post_init__(self) -> None:
        if (self.Y_coarse is None) != hasattr(self.X_coarse, "predictor"):
            raise ValueError("MultiFidelity takes the coarse runs' inputs and outputs, or a band alone")
        if self.Y_coarse is None:
            for name, runs in zip(("X_coarse", "Y_coarse"), _runs_of(self.X_coarse.predictor.design), strict=True):
                object.__setattr__(self, name, runs)
        if not isinstance(self.process, GaussianProcess | None):
            raise ValueError(f"MultiFidelity's process= must be a GaussianProcess(); got {self.process!r:.80}")

    def means(
        self, design: Design, calibration: Design | None, process: GaussianProcess, drop_failed: bool
    ) -> tuple[TwoFidelities, ...]:
        """Return one for each block of the response. `calibration` has any separate calibration runs."""
        if process.lengthscales is not None or process.share:
            raise ValueError("with two fidelities the process takes neither fixed lengthscales nor share=True")
        inputs, outputs = design.like(self.X_coarse, self.Y_coarse, "coarse")
        check_sizes(inputs, len(design.output_names))
        check_paired(inputs, outputs)
        codes = design.crash_codes.with_those_in(inputs.values, outputs.values, design.limits)
        succeeded = succeeded_runs(inputs, outputs, design.response, drop_failed, codes.marking(outputs.values))
        if (count := np.count_nonzero(succeeded)) < _MIN_COARSE_RUNS:
            raise ValueError(f"MultiFidelity needs at least {_MIN_COARSE_RUNS} coarse runs, and got {count}")
        if not codes.declared and (coded := np.count_nonzero(codes.marking(outputs.values))):
            marks = codes.describe(design.output_names)
            warnings.warn(
                f"{coded:,} coarse run(s) with {marks} were taken to have crashed, and left out", stacklevel=2
            )
        x = inputs.values[succeeded]
        designs = [design] if calibration is None else [design, calibration]
        fine = np.vstack([table.x for table in designs])
        places = partner_rows(fine, x)
        for key in design.run_keys(x, designs[-1].pattern.run_inputs):
            places = np.where(places >= 0, places, partner_rows(fine[:, key], x[:, key]))
        features, partners = (design.encoding.for_fitting(points) for points in (x, fine[places]))
        blocks = (outputs.values[succeeded, cells] for cells in design.response.blocks)
        return tuple(TwoFidelities(process, x, features, y, places >= 0, partners) for y in blocks)


@dataclass(frozen=True, eq=False)
class TwoFidelities(Mean):
    """One block's coarse runs. Those `nested` in a fine run's group are held out with it: a new run has none."""

    process: GaussianProcess
    inputs: Array
    x: Array  # their features
    y: Array  # (runs, *cells)
    nested: Mask
    partners: Array  # the features of a fine run of that group
    _common: list[tuple[Runs, Average]] = field(default_factory=list, init=False)  # the fit on the others

    has_std = is_thread_safe = True

    def subset(self, kept: Mask) -> TwoFidelities:
        return replace(self, **{name: getattr(self, name)[kept] for name in ("inputs", "x", "y", "nested", "partners")})

    def _runs(self, kept: Mask) -> Runs:
        return Runs(self.x[kept], self.y[kept], group_equal_rows(self.x[kept]))

    def why_no_gradients(self) -> str | None:
        return self.process.why_no_gradients()

    def before_folds(self, seed: int) -> None:
        if not self._common and self.nested.mean() <= 0.5:
            self._common.append(self.process.robust_regress(self._runs(~self.nested), seed)[:2])

    def _coarse_fit(self, fine: Runs, seed: int) -> tuple[Runs, Average]:
        self.before_folds(seed)
        points = group_equal_rows(np.vstack([self.partners, fine.x]))
        added = self.nested & np.isin(points[: len(self.x)], points[len(self.x) :])
        if not self._common:
            kept = added | ~self.nested
            nothing = fine, Average.constant(0.0)
            return self.process.robust_regress(self._runs(kept), seed)[:2] if kept.any() else nothing
        common, fitted = self._common[0]
        if not added.any():
            return common, fitted
        x = np.vstack([common.x, self.x[added]])
        runs = Runs(x, np.append(common.y, self.y[added]), group_equal_rows(x))
        return runs, self.process.refit(fitted, runs, seed)

    def _coarse(self, fine: Runs, seed: int) -> tuple[Average, Array] | None:
        """Return None if the coarse runs cannot even predict each other."""
        runs, fitted = self._coarse_fit(fine, seed)
        left_out = fitted.leave_one_out(runs.x).mean
        if fitted.is_constant or np.mean((runs.y - left_out) ** 2) > _MOSTLY_NOISE * runs.y.var():
            return None
        places = seen_places(runs.x, fine.x)
        return fitted, np.where(places >= 0, left_out[places], fitted.predict(fine.x))

    def fit(self, outputs: Sequence[Runs], seed: int) -> list[MeanFit]:
        return self.process.fit(outputs, seed, partial(self._coarse, seed=seed))

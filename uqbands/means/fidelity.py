"""Several fidelities: each code's process also reads that of a coarser one."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from uqbands.data.design import Design
from uqbands.data.repeats import group_equal_rows, partner_rows, seen_places, seen_rows
from uqbands.data.runs import check_paired, check_sizes, succeeded_runs
from uqbands.data.table import Table, TextColumn, are_generated, listed, place_of, position, with_text
from uqbands.numerics.arrays import Array, Mask
from uqbands.numerics.scaling import varies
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
    X_coarse : ot.Sample, array or DataFrame of shape (m, d), or a band, or a list of these
        The inputs of the coarse runs. They need not include those of the fine runs, and may lack some of their columns.
        A band alone gives its own runs, such as those of the simulator's last version. A list has several codes, the
        coarsest first.
    Y_coarse : ot.Sample, array or DataFrame of shape (m, outputs), or a list of these, optional
        Their outputs, with the fine runs' columns. For `FieldBandAlgorithm`, one code's fields, on the fine runs' mesh.
    process : GaussianProcess, optional
        The model of every code.
    inputs : sequence of str or int, optional
        The inputs that a coarse code has, if it has fewer and its columns are not named.

    References
    ----------
    Perdikaris, Raissi, Damianou, Lawrence and Karniadakis (2017), Nonlinear information fusion algorithms for
    data-efficient multi-fidelity modelling, Proceedings of the Royal Society A 473.
    """

    X_coarse: Any
    Y_coarse: Any = None
    process: GaussianProcess | None = None
    inputs: Sequence[int | str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.process, GaussianProcess | None):
            raise ValueError(f"MultiFidelity's process= must be a GaussianProcess(); got {self.process!r:.80}")
        if len(levels := self._levels()) == 1:
            for name, runs in zip(("X_coarse", "Y_coarse"), levels[0], strict=True):
                object.__setattr__(self, name, runs)

    @property
    def code_count(self) -> int:
        """How many coarser codes it has."""
        return len(self._levels())

    def _levels(self) -> list[tuple[Any, Any]]:
        """Return each code's inputs and outputs, the coarsest first."""
        given = self.X_coarse, self.Y_coarse
        if isinstance(given[0], list | tuple) and any(
            _is_band(one) or isinstance(one, Table) or np.ndim(one) == 2 for one in given[0]
        ):
            outputs = [None] * len(given[0]) if given[1] is None else given[1]
            if not isinstance(outputs, list | tuple) or len(outputs) != len(given[0]):
                raise ValueError(
                    f"MultiFidelity has the inputs of {len(given[0])} codes: give a list of as many outputs"
                )
            levels = list(zip(given[0], outputs, strict=True))
        else:
            levels = [given]
        if any((y is None) != _is_band(x) for x, y in levels):
            raise ValueError("MultiFidelity takes the coarse runs' inputs and outputs, or a band alone")
        return [_runs_of(x.predictor.design) if y is None else (x, y) for x, y in levels]

    def _with_all_inputs(self, given: Any, design: Design) -> tuple[Table, list[int]]:
        """Give each input that a code lacks one value, which no process reads. Return the places of the others too."""
        names, table = design.input_names, with_text(given, "the coarse inputs")
        if (count := table.values.shape[1]) >= len(names):
            return table, list(range(len(names)))
        found = [place_of(name, names) for name in table.names or ()]
        if None in found or are_generated(table.names or ()):
            found = [position(choice, names, "input") for choice in self.inputs or ()]
        if len(places := [place for place in dict.fromkeys(found) if place is not None]) != count:
            raise ValueError(
                f"the coarse inputs have {count} column(s), and the fine ones {len(names)}: name each as one of "
                f"{listed(names)}, or say which they are in MultiFidelity's inputs="
            )
        values = np.tile(design.x[0], (len(table), 1))
        values[:, places] = table.values
        texts = {places[place]: text for place, text in table.texts.items()}
        return replace(table, values=values, names=names, texts=texts, units=()), places

    def means(
        self, design: Design, calibration: Design | None, process: GaussianProcess, drop_failed: bool
    ) -> tuple[TwoFidelities, ...]:
        """Return one for each block of the response. `calibration` has any separate calibration runs."""
        if process.lengthscales is not None or process.share:
            raise ValueError("with two fidelities the process takes neither fixed lengthscales nor share=True")
        levels = self._levels()
        designs, blocks = [design] if calibration is None else [design, calibration], design.response.blocks
        codes: list[Any] = [None] * len(blocks)
        tables = [self._with_all_inputs(x, design) for x, _ in levels]
        if self.inputs is not None and all(len(places) == len(design.inputs) for _, places in tables):
            raise ValueError("MultiFidelity's inputs= is for a coarse code with fewer inputs: leave it out")
        for (table, shared), (_, outputs) in zip(tables, levels, strict=True):
            x, y = _succeeded(*design.like(table, outputs, "coarse"), design, drop_failed)
            fine = np.vstack([table.x for table in designs])
            places = partner_rows(fine[:, shared], x[:, shared])
            for key in design.run_keys(x, designs[-1].pattern.run_inputs):
                places = np.where(places >= 0, places, partner_rows(fine[:, key], x[:, key]))
            features, partners = (design.encoding.for_fitting(points) for points in (x, fine[places]))
            codes = [
                TwoFidelities(process, x, features, y[:, cells], places >= 0, partners, coarser)
                for cells, coarser in zip(blocks, codes, strict=True)
            ]
        return tuple(codes)


def _is_band(given: Any) -> bool:
    return hasattr(given, "predictor")


def _succeeded(inputs: Table, outputs: Table, design: Design, drop_failed: bool) -> tuple[Array, Array]:
    check_sizes(inputs, len(design.output_names))
    check_paired(inputs, outputs)
    codes = design.crash_codes.with_those_in(inputs.values, outputs.values, design.limits)
    succeeded = succeeded_runs(inputs, outputs, design.response, drop_failed, codes.marking(outputs.values))
    if (count := np.count_nonzero(succeeded)) < _MIN_COARSE_RUNS:
        raise ValueError(f"MultiFidelity needs at least {_MIN_COARSE_RUNS} coarse runs, and got {count}")
    if not codes.declared and (coded := np.count_nonzero(codes.marking(outputs.values))):
        marks = codes.describe(design.output_names)
        warnings.warn(f"{coded:,} coarse run(s) with {marks} were taken to have crashed, and left out", stacklevel=3)
    return inputs.values[succeeded], outputs.values[succeeded]


def _closest(codes: Sequence[tuple[Runs, Average]], runs: Runs) -> tuple[Average, Array] | None:
    """Return the code that the runs follow most closely, and its values at them. One that is mostly noise is none."""
    found = []
    for own, fitted in codes:
        left_out, read = fitted.leave_one_out(own.x).mean, varies(own.x)
        if not fitted.is_constant and np.mean((own.y - left_out) ** 2) <= _MOSTLY_NOISE * own.y.var():
            places = seen_places(own.x[:, read], runs.x[:, read])
            found.append((fitted, np.where(places >= 0, left_out[places], fitted.predict(runs.x))))
    centred = runs.y - runs.y.mean()
    return max(found, key=lambda code: abs(centred @ code[1]) / (code[1].std() + 1e-300), default=None)


@dataclass(frozen=True, eq=False)
class TwoFidelities(Mean):
    """One block's coarse runs. Those `nested` in a fine run's group are held out with it: a new run has none."""

    process: GaussianProcess
    inputs: Array
    x: Array  # their features
    y: Array  # (runs, *cells)
    nested: Mask
    partners: Array  # the features of a fine run of that group
    coarser: TwoFidelities | None = None
    _common: list[tuple[Runs, Average]] = field(default_factory=list, init=False)  # the fit on the others

    has_std = is_thread_safe = True

    def subset(self, kept: Mask) -> TwoFidelities:
        return replace(self, **{name: getattr(self, name)[kept] for name in ("inputs", "x", "y", "nested", "partners")})

    def _runs(self, kept: Mask) -> Runs:
        return Runs(self.x[kept], self.y[kept], group_equal_rows(self.x[kept]))

    def why_no_gradients(self) -> str | None:
        return self.process.why_no_gradients()

    @property
    def all_inputs(self) -> Array:
        """Those of every code. A point that two codes share counts once."""
        under = self.inputs[:0] if self.coarser is None else self.coarser.all_inputs
        return np.vstack([self.inputs, under[~seen_rows(self.inputs, under)]]) if len(under) else self.inputs

    def before_folds(self, seed: int) -> None:
        if self.coarser is not None:
            self.coarser.before_folds(seed)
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

    def _ladder(self, fine: Runs, seed: int) -> list[tuple[Runs, Average]]:
        """Return the fit of each code up to this one, which reads those under it."""
        under, (runs, fitted) = (
            [] if self.coarser is None else self.coarser._ladder(fine, seed),
            self._coarse_fit(fine, seed),
        )
        if fitted.training is not None and (code := _closest(under, runs)):
            fitted = self.process.beside(code, fitted, runs, seed)
        return [*under, (runs, fitted)]

    def fit(self, outputs: Sequence[Runs], seed: int) -> list[MeanFit]:
        return self.process.fit(outputs, seed, lambda fine: _closest(self._ladder(fine, seed), fine))

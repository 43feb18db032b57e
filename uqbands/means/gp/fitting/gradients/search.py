"""The search for a process on derivatives, which leaves out those that disagree with the values."""

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter

import numpy as np

from uqbands.data.gradients import Doubt
from uqbands.means.gp.average import Average
from uqbands.means.gp.fitting.conditioning import Conditioned
from uqbands.means.gp.fitting.logarithms import TrainingData
from uqbands.means.gp.structure import Structure
from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.outliers import MIN_RUNS

from .agreement import Agreement
from .composite import likeliest, maximised
from .conditioning import condition
from .observations import SlopeData
from .parameters import NOISE_FLOOR, SlopeModel

_RICHEST = Structure("gaussian", oblique=True, additive=True, linear=True, warps_inputs=True, warps_output=True)
_CELLS, _FEWEST_RUNS = 35_000, 40  # of the composite likelihood's blocks, which sets how many runs it reads
_FIRST, _FURTHER = 35, 50  # evaluations of it
_INVERSE_LENGTHSCALES = 0.4, 1.0, 2.5  # to start from
_FAR = 0.3  # of a gradient's length
_BY_LOSS = attrgetter("loss")


class SlopeSearch:
    """`constrain` turns a structure into the nearest that the user allows."""

    def __init__(self, data: TrainingData, gradients: Array, constrain: Callable[[Structure], Structure]) -> None:
        self._data, self._gradients, self._constrain = data, gradients.copy(), constrain
        self._columns = data.of(Structure()).columns
        self.doubts = list[Doubt]()

    @property
    def count(self) -> int:
        """How many derivatives are still believed."""
        return int(np.isfinite(self._gradients[:, self._columns]).sum())

    def _whole(self, structure: Structure) -> SlopeData:
        return SlopeData.of(self._data, structure, self._gradients)

    def _batches(self) -> list[Indices]:
        """Part the runs into samples that the composite likelihood can afford. Those with derivatives come first."""
        keys = self._data.runs.shuffled_groups(self._data.seed), np.isnan(self._gradients).all(axis=1)
        order, size = np.lexsort(keys), max(int((_CELLS / (len(self._columns) + 1)) ** 0.5), _FEWEST_RUNS)
        return [order[: start + size][-size:] for start in range(0, len(order), size)]

    def _sample(self, structure: Structure) -> SlopeData:
        return self._whole(structure).subset(self._batches()[0])

    def _first(self) -> SlopeModel:
        """Fit roughly, with and without the logarithms of what spans decades."""
        (inputs, output), found = self._data.spans_decades, []
        logarithms = (inputs, output), (inputs, False), (False, output), (False, False)
        tried = (self._constrain(replace(_RICHEST, log_inputs=a, log_output=b)) for a, b in logarithms)
        for structure in dict.fromkeys(tried):
            starts = [SlopeModel.of(structure, self._whole(structure), rate) for rate in _INVERSE_LENGTHSCALES]
            found.append(maximised(likeliest(starts, sample := self._sample(structure)), sample, _FIRST))
        return min(found, key=_BY_LOSS)

    def _record(self, doubt: Doubt) -> None:
        """Its places are among this fit's runs, or its features. All but noise is left out."""
        places, ids = list(doubt.places), self._data.runs.ids
        if doubt.kind != "noisy":
            (self._gradients if doubt.is_of_runs else self._gradients.T)[places] = np.nan
        places = places if ids is None or not doubt.is_of_runs else ids[places].tolist()
        if doubt.is_of_runs and self.doubts and self.doubts[-1].kind == doubt.kind:
            places = [*places, *self.doubts.pop().places]
        self.doubts.append(replace(doubt, places=tuple(sorted(places))))

    def _record_among(self, runs: Indices, doubt: Doubt) -> None:
        places = (runs if doubt.is_of_runs else self._columns)[list(doubt.places)]
        self._record(replace(doubt, places=tuple(places.tolist())))

    def _leave_zeros_out(self) -> None:
        """A failed adjoint often writes zeros. They are true on a plateau, where outputs are equal."""
        _, places, counts = np.unique(self._data.runs.y, return_inverse=True, return_counts=True)
        gradients = self._gradients[:, self._columns]
        is_zero = ~np.nan_to_num(gradients).any(axis=1) & (np.isfinite(gradients).sum(axis=1) > len(gradients.T) / 2)
        if (is_zero := is_zero & (counts[places] == 1)).any():
            self._record(Doubt("zero", tuple(np.flatnonzero(is_zero).tolist())))

    def _finds_fault(self, model: SlopeModel) -> bool:
        if doubt := Agreement(model, self._sample(model.structure)).fault():
            self._record_among(self._batches()[0], doubt)
        return doubt is not None

    def _leave_odd_runs_out(self, model: SlopeModel) -> None:
        """Check the runs that the search has not read."""
        for runs in self._batches()[1:]:
            while np.isfinite(self._gradients[np.ix_(runs, self._columns)]).any(axis=1).sum() >= MIN_RUNS:
                if not (doubt := Agreement(model, self._whole(model.structure).subset(runs)).odd_run()):
                    break
                self._record_among(runs, doubt)

    def is_contradicted_by(self, fitted: Average) -> bool:
        """Tell, and record, whether the derivatives are far from those of a fit on the values that predicts better."""
        runs, x = self._batches()[0], self._data.runs.x
        runs = runs[np.isfinite(self._gradients[runs]).any(axis=1)]
        ranges = np.ptp(x, axis=0)
        given, expected = (
            self._gradients[runs] * ranges,
            np.reshape([*map(fitted.gradient, x[runs])], (-1, len(ranges))) * ranges,
        )
        gaps, sizes = (np.linalg.norm(np.nan_to_num(part), axis=1) for part in (given - expected, expected))
        if is_far := len(runs) >= MIN_RUNS and bool(np.median(gaps - _FAR * sizes) > 0):
            self.doubts = [doubt for doubt in self.doubts if doubt.kind not in ("noisy", "runs")]
            inputs = self._columns[np.isfinite(given[:, self._columns]).any(axis=0)]
            self._record(Doubt("unrelated", tuple(inputs.tolist())))
        return is_far

    def _refined(self, model: SlopeModel) -> list[SlopeModel]:
        """Return it with a smooth and a rougher kernel, between which the composite likelihood cannot choose."""
        sample = self._sample(model.structure)
        evaluations = _FURTHER * (3 if 2 * sample.u.size * len(sample.y) < _CELLS else 1)
        found = [model := maximised(replace(model, floor=NOISE_FLOOR), sample, evaluations)]
        if (rougher := self._constrain(replace(model.structure, kernel="matern52"))) != model.structure:
            found.append(maximised(replace(model, structure=rougher), sample, evaluations // 3))
        return sorted(found, key=_BY_LOSS)

    def run(self) -> list[Conditioned]:
        """Return none if no derivative is left to believe."""
        self._leave_zeros_out()
        while self.count:
            if self._finds_fault(first := self._first()) or self._finds_fault((models := self._refined(first))[0]):
                continue
            if doubt := Agreement(models[0], self._sample(first.structure)).noise():
                self._record_among(self._batches()[0], doubt)
            self._leave_odd_runs_out(replace(models[0], floor=first.floor))
            return [condition(model, self._whole(model.structure), self._data.seed) for model in models]
        return []

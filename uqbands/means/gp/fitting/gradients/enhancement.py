"""A process on values and gradients, mixed with the one on values alone by how well each predicts left-out runs."""

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter

import numpy as np

from uqbands.data.gradients import Doubt
from uqbands.means.gp.average import Average, GradientUse
from uqbands.means.gp.fitting.conditioning import Conditioned
from uqbands.means.gp.fitting.logarithms import TrainingData
from uqbands.means.gp.fitting.robust import Search
from uqbands.means.gp.structure import Structure
from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.outliers import MIN_RUNS
from uqbands.protocols import Prediction, Runs

from .agreement import Agreement
from .composite import likeliest, maximised
from .conditioning import MAX_SLOPES, condition
from .observations import SlopeData
from .parameters import NOISE_FLOOR, SlopeModel

_RICHEST = Structure("gaussian", oblique=True, additive=True, linear=True, warps_inputs=True, warps_output=True)
_CELLS, _FEWEST_RUNS = 35_000, 40  # of the composite likelihood's blocks, which sets how many runs it reads
_FIRST, _FURTHER = 35, 50  # evaluations of it
_INVERSE_LENGTHSCALES = 0.4, 1.0, 2.5  # to start from
_FLATTERY = (
    2.0  # a search on the values alone tunes so much to so little that its left-out errors are half the true ones
)
_IN_DOUBT, _FOLDS = 0.25, 4  # past that weight for the values alone, their errors are measured by refits
_MIN_WEIGHT = 0.1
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

    def _sampled_runs(self) -> Indices:
        """Those with derivatives come first."""
        keys = self._data.runs.shuffled_groups(self._data.seed), np.isnan(self._gradients).all(axis=1)
        return np.lexsort(keys)[: max(int((_CELLS / (len(self._columns) + 1)) ** 0.5), _FEWEST_RUNS)]

    def _sample(self, structure: Structure) -> SlopeData:
        return self._whole(structure).subset(self._sampled_runs())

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

    def _record_sampled(self, doubt: Doubt) -> None:
        places = (self._sampled_runs() if doubt.is_of_runs else self._columns)[list(doubt.places)]
        self._record(replace(doubt, places=tuple(places.tolist())))

    def _leave_zeros_out(self) -> None:
        """A failed adjoint often writes zeros. They are true on a plateau, where outputs are equal."""
        _, places, counts = np.unique(self._data.runs.y, return_inverse=True, return_counts=True)
        gradients = self._gradients[:, self._columns]
        is_zero = ~np.nan_to_num(gradients).any(axis=1) & (np.isfinite(gradients).sum(axis=1) > len(gradients.T) / 2)
        if (is_zero := is_zero & (counts[places] == 1)).any():
            self._record(Doubt("zero", tuple(np.flatnonzero(is_zero).tolist())))

    def _agreement(self, model: SlopeModel) -> Agreement | None:
        """Return None if it showed a fault, whose derivatives are then left out."""
        agreement = Agreement(model, self._sample(model.structure))
        if doubt := agreement.fault():
            self._record_sampled(doubt)
        return None if doubt else agreement

    def is_contradicted_by(self, fitted: Average) -> bool:
        """Tell, and record, whether the derivatives are far from those of a fit on the values that predicts better."""
        runs, x = self._sampled_runs(), self._data.runs.x
        runs = runs[np.isfinite(self._gradients[runs]).any(axis=1)]
        given, expected = np.array([self._gradients[runs], [fitted.gradient(point) for point in x[runs]]]) * np.ptp(
            x, axis=0
        )
        gaps, sizes = (np.linalg.norm(np.nan_to_num(part), axis=1) for part in (given - expected, expected))
        if is_far := len(runs) >= MIN_RUNS and bool(np.median(gaps - _FAR * sizes) > 0):
            self.doubts = [doubt for doubt in self.doubts if doubt.kind not in ("noisy", "runs")]
            self._record(
                Doubt("unrelated", tuple(self._columns[np.isfinite(given[:, self._columns]).any(axis=0)].tolist()))
            )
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
            if self._agreement(first := self._first()) and (
                found := self._agreement((models := self._refined(first))[0])
            ):
                if doubt := found.noise():
                    self._record_sampled(doubt)
                return [condition(model, self._whole(model.structure), self._data.seed) for model in models]
        return []


def _weights(errors: Array) -> Array:
    weights = (errors.min() / errors) ** 4
    weights *= weights > _MIN_WEIGHT
    return np.asarray(weights / weights.sum())


def _refitted_error(runs: Runs, regress: Search, seed: int) -> float:
    """Return the mean absolute error of whole searches, each without a fold of the runs."""
    folds, means = runs.shuffled_groups(seed) % _FOLDS, np.empty(len(runs.y))
    for fold in np.unique(folds):
        means[folds == fold] = regress(runs.subset(folds != fold)).predict(runs.x[folds == fold])
    return float(np.abs(runs.y - means).mean())


def enhanced(
    fitted: Average, runs: Runs, seed: int, regress: Search, constrain: Callable[[Structure, bool], Structure]
) -> Average:
    """`fitted` is what `regress` made of the values. `constrain` is also told whether the output may be warped."""
    if runs.gradients is None or (training := fitted.training) is None:
        return fitted
    # A censored run's derivatives are those of its limit.
    gradients = np.where(((runs.y > runs.limits[0]) & (runs.y < runs.limits[1]))[:, None], runs.gradients, np.nan)
    data = TrainingData(runs, seed)
    search = SlopeSearch(data, gradients, lambda structure: constrain(structure, not data.plateau))
    given, fits = search.count, search.run()
    means, stds = np.array([*(fit.left_out for fit in fits), training.left_out]).swapaxes(0, 1)
    errors = np.abs(runs.y - means).mean(axis=1) + 1e-15 * np.ptp(runs.y)
    weights = _weights(np.append(errors[:-1], _FLATTERY * errors[-1]))
    if fits and weights[-1] > _IN_DOUBT and fitted.link is None and runs.group_count >= MIN_RUNS:
        refitted = _refitted_error(runs, regress, seed)  # from fewer runs, so it errs the other way
        weights = _weights(np.append(errors[:-1], np.sqrt(errors[-1] * max(refitted, errors[-1]))))
        if refitted < errors[:-1].min() and search.is_contradicted_by(fitted):
            weights = np.eye(len(weights))[-1]
    if fitted.link is not None:  # an average has one link or none
        weights = np.eye(len(weights))[weights.argmax()]
    use = GradientUse(float(weights[:-1].sum()), given, min(search.count, MAX_SLOPES), tuple(search.doubts))
    if not use.share:
        return replace(fitted, gradient_use=use)
    members, mean = [*(fit.posterior for fit in fits), *fitted.members], weights @ means
    shares, leader = np.append(weights[:-1], weights[-1] * fitted.weights), int(weights[:-1].argmax())
    kept = [leader, *(place for place in np.flatnonzero(shares).tolist() if place != leader)]
    return Average(
        columns=fitted.columns,
        members=tuple(members[place] for place in kept),
        weights=shares[kept],
        variance_weights=np.eye(len(kept))[0],
        noise_std=fits[leader].noise_std,
        training=training._replace(
            left_out=Prediction(mean, np.sqrt(stds[leader] ** 2 + weights @ (means - mean) ** 2))
        ),
        gradient_use=use,
    )

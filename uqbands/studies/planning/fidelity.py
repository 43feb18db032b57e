"""With two codes, which to run next: each one's worth is what the mean loses without half of its runs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqbands.conformal.calibrate import Fits
from uqbands.conformal.predictor import Predictor
from uqbands.data.options import check_size
from uqbands.means.choice import as_chosen, resolved_mean
from uqbands.means.fidelity import MultiFidelity, TwoFidelities
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import map_tasks
from uqbands.protocols import Mean, Recipe

from .progress import Progress
from .proposals import Sampler, Target, propose, seen_by

_FOLDS = 6


@dataclass(frozen=True, repr=False)
class CodeChoice:
    """Which code to run next. It is advice: no guarantee rests on it.

    Attributes
    ----------
    code : {"fine", "coarse"}
        The one that narrows the band more for its cost.
    fine_gain, coarse_gain : float
        About what share of the mean's error one more run of each would remove.
    points : ndarray of shape (count, d), or None
        Where to run the coarse code, if it is the one.
    """

    code: str
    fine_gain: float
    coarse_gain: float
    points: Array | None
    _coarse_runs: float  # that one fine run pays for

    def __repr__(self) -> str:
        fine, coarse = (
            f"would remove about {100 * gain:.2g}% of the mean's error" if gain else "shows no gain on these runs"
            for gain in (self.fine_gain, self.coarse_gain)
        )
        return (
            f"Run the {self.code} code next. A fine run {fine}. It costs as much as {self._coarse_runs:.3g} coarse "
            f"runs, each of which {coarse}. These are rough estimates: ask again after the next batch."
        )


def coarse_code_in(mean: Mean) -> TwoFidelities:
    if not isinstance(found := as_chosen(mean), TwoFidelities):
        raise ValueError("this band has no coarse code: fit it with mean=uqbands.MultiFidelity(X_coarse, Y_coarse)")
    return found


def with_coarse_runs(progress: Progress, X: Any, Y: Any, drop_failed: bool) -> Progress:
    design, recipe = progress.design, progress.fit.recipe
    old, given = coarse_code_in(recipe.means[0]), MultiFidelity(X, Y)
    if old.coarser is not None and given.code_count == 1:
        raise ValueError(
            "this band has several coarse codes, and one table does not say which it is: fit the band again with all "
            "of them or, in Python, give setCoarseRuns a list for each"
        )
    codes = given.means(design, None, old.process, drop_failed)
    recipe = replace(recipe, means=tuple(resolved_mean(recipe.method, code, design) for code in codes))
    changed = replace(progress, fit=replace(progress.fit, recipe=recipe))
    return changed.refitted(design.knowing(codes[0].all_inputs), progress.additions)


def _held_out_errors(guide: Predictor, block: int, fold: int) -> Array:
    """Return the summed absolute error on one fold: with all other runs, half the fine ones, and half the coarse."""
    design, recipe, seen = guide.design, guide.band.recipe, seen_by(guide)
    generator, code = np.random.default_rng([recipe.seed, fold]), coarse_code_in(recipe.means[block])
    folds = np.random.default_rng(recipe.seed).permutation(design.group_count)[design.groups] % _FOLDS
    held, train = seen & (folds == fold), seen & (folds != fold)
    groups = np.unique(design.groups[train])
    half = train & np.isin(design.groups, generator.permutation(groups)[: max((len(groups) + 1) // 2, 4)])
    halved = code.subset(generator.permutation(len(code.x)) % 2 == 0)

    def error(rows: Any, coarse: TwoFidelities) -> float:
        means = (resolved_mean(recipe.method, coarse, design),) * len(recipe.means)
        fits = Fits(design, Recipe(recipe.method, means, recipe.level, recipe.seed))
        model = (cells := fits.block(block)).model(fits.fit([block], rows)[0].model)
        return float(np.abs(cells.y[..., held] - model.predict(design.x[held])).sum())

    return np.array([error(train, code), error(half, code), error(train, halved)]) if held.any() else np.zeros(3)


def choose_code(
    progress: Progress, costs: tuple[float, float], count: int, sampler: Sampler | None, target: Target
) -> CodeChoice:
    """If the error falls as a power β of a code's n runs, one more removes a share β/n of it."""
    check_size("fine_cost", costs[0])
    check_size("coarse_cost", costs[1])
    code, guide = coarse_code_in(progress.fit.recipe.means[0]), progress.guide
    assert guide is not None
    if code.coarser is not None:
        raise ValueError("only two codes can be compared, and this band has more: fit one with a single coarse code")
    blocks = sorted({guide.design.response.block_of(output) for output in target.outputs(guide.design)})
    tasks = [(block, fold) for block in blocks for fold in range(_FOLDS)]
    errors = np.array(map_tasks(lambda task: _held_out_errors(guide, *task), tasks, "Comparing the codes"))
    errors = errors.reshape(len(blocks), _FOLDS, 3).sum(axis=1) + 1e-300
    powers = np.maximum(np.log2(errors[:, 1:] / errors[:, :1]).mean(axis=0), 0)
    fine, coarse = (powers / [len(guide.design.x), len(code.x)]).tolist()
    if coarse / costs[1] <= fine / costs[0]:
        return CodeChoice("fine", fine, coarse, None, costs[0] / costs[1])
    sampler = sampler if progress.schedule is None else progress.schedule.sample
    points = propose(guide, count, sampler, target, guide.band.recipe.seed + len(code.x), code.inputs[:0], coarse=True)
    return CodeChoice("coarse", fine, coarse, points, costs[0] / costs[1])

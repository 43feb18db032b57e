"""What a band promises, in plain sentences."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

import numpy as np

from .band import Band
from .promise import Promise

_PLACES = {"both": "inside the band", "lower": "above the lower bound", "upper": "under the upper bound"}


def percent(share: float) -> str:
    return f"{round(100 * share, 6):g}%"


@dataclass(frozen=True, repr=False)
class Guarantee:
    """What is promised, and under which assumptions. It prints as plain sentences.

    Attributes
    ----------
    level : float
        The promised coverage.
    worst_case : float
        The coverage that theory proves: `level` for a split, less for CV+, 0 if the guarantee is lost.
    confidence : float or None
        The probability that this very band covers `level`, if one was asked for.
    calibration : {"split", "CV+"}
    runs : int
        The calibration runs, counting equal inputs once.
    effective_runs : float
        What they are worth once weighted for service conditions.
    lost : bool
        Whether adaptively chosen runs have voided the guarantee.
    statements, assumptions : tuple of str
    """

    level: float
    worst_case: float
    confidence: float | None
    calibration: str
    runs: int
    effective_runs: float
    lost: bool
    statements: tuple[str, ...]
    assumptions: tuple[str, ...]

    def __repr__(self) -> str:
        return "\n".join([*self.statements, "It assumes that:", *(f"- {text}" for text in self.assumptions)])

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{escape(text)}</li>" for text in self.assumptions)
        return f"<p>{escape(' '.join(self.statements))} It assumes that:</p><ul>{items}</ul>"


def cv_plus_worst_case(miss: float, runs: int, folds: int) -> float:
    """Theorem 4 of Barber, Candès, Ramdas and Tibshirani (2021)."""
    return 1 - 2 * miss - min(2 * (1 - 1 / folds) / (runs / folds + 1), (1 - folds / runs) / (folds + 1))


def guarantee_of(band: Band, promise: Promise) -> Guarantee:
    runs, folds, outputs = band.group_count, band.plan.fold_count, len(band.outputs)
    lost = bool(band.design.train_only.any()) and not band.plan.given
    worst = promise.level
    if folds > 1:
        # A shared rank is no lower than each output's own; the union of their worst cases is what can be proved.
        level = promise.level if band.shares_ranks(promise) else float(promise.per_output(outputs)[0])
        worst = max(1 - (outputs if promise.simultaneous else 1) * (1 - cv_plus_worst_case(1 - level, runs, folds)), 0)
    group_weights = np.bincount(band.calibration_groups, band.weights(promise))
    effective = float(group_weights.sum() ** 2 / max(group_weights @ group_weights, 1e-300))

    statements = [_claim(band, promise)]
    if lost:
        statements = [
            f"The guarantee is lost: the band aims at {percent(promise.level)}, but nothing proves it.",
            "Some runs were chosen adaptively, and the calibration runs were not set aside before that choice.",
        ]
    elif folds == 1:
        statements.append(f"This is exact, from a split with {runs:,} calibration runs: the worst case is the same.")
    else:
        statements.append(
            f"CV+ on {runs:,} runs in {folds} folds covers that much or more in practice; "
            f"the proven worst case is {np.floor(1000 * worst) / 10:g}%."
        )
    if promise.service is not None:
        statements.append(f"Weighted for service, the calibration runs are worth {effective:.1f}.")
    if not lost:
        over = "new inputs" if promise.confidence is not None else "new inputs and over designs"
        statements.append(f"Coverage is an average over {over}: it can be lower in one region, such as a tail.")
    return Guarantee(
        level=promise.level,
        worst_case=0.0 if lost else worst,
        confidence=promise.confidence,
        calibration="split" if folds == 1 else "CV+",
        runs=runs,
        effective_runs=effective,
        lost=lost,
        statements=tuple(statements),
        assumptions=tuple(_assumptions(band, promise)),
    )


def _claim(band: Band, promise: Promise) -> str:
    run = "A new run" + " that succeeds" * bool(len(band.design.failed)) + " in service" * bool(promise.service)
    claim = f"{run} falls {_PLACES[promise.side]} with probability at least {percent(promise.level)}"
    if len(band.outputs) > 1:
        claim += ", on all outputs at once" if promise.simultaneous else ", on each output"
    if promise.confidence is not None:
        claim += f", with {percent(promise.confidence)} confidence"
    return f"{claim}."


def _assumptions(band: Band, promise: Promise) -> Iterator[str]:
    design = band.design
    law = "the design's law, and the new run from that in service" if promise.service else "one law with the new run"
    yield (
        f"The calibration runs are drawn independently, from {law}. Latin hypercube and Sobol' designs are not "
        "strictly so, and for them the guarantee is approximate."
    )
    yield "The simulator is unchanged, and no setting was picked by looking at the calibration runs' outputs."
    if len(design.failed):
        yield f"The guarantee is for runs that succeed: {len(design.failed)} failed run(s) were left out."
    if band.group_count < len(band.run_weights):
        yield "Runs with equal inputs count as one, and the new run has a new input."
    if not band.recipe.means[0].learns and design.mean_runs is None:
        yield "The metamodel given as the mean was not trained on any of these runs."
    if design.train_only.any() and band.plan.given:
        yield "The calibration runs were set aside before any run was proposed, and no proposal used their outputs."

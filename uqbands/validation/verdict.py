"""Whether the runs bear a band out, in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, floor
from typing import Any

import numpy as np
from scipy.special import bdtr

from uqbands.conformal.cautions import suspect_rows
from uqbands.conformal.guarantee import Guarantee, percent
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.ranking.ranks import conformal_mass, exact
from uqbands.conformal.strata import parts
from uqbands.data.design import Design
from uqbands.data.table import Names, digits_for, listed
from uqbands.front_end import option
from uqbands.metrics import binomial_upper_bound
from uqbands.numerics.arrays import Mask

from .held_out import HeldOut
from .output_metrics import OutputMetrics
from .usefulness import calibration_warnings, leading_lines, why_useless

STATUSES = ("holds", "inconclusive", "below level", "contradicted")  # from best to worst
_UNCONFIRMED = "These runs cannot confirm the band."
_BELOW_RISK = 0.05
_CONTRADICTION_RISK = 0.01
_FALSE_ALARM_RATE = 0.05  # of naming a sound tail, and again of naming a sound region
_MATERIAL = 1.5  # times the misses that the level allows: with thousands of runs, any shortfall is significant
_MAX_NAMED = 3


@dataclass(frozen=True, repr=False)
class Verdict:
    """The outcome of a validation. It is true only if the band holds.

    Attributes
    ----------
    status : {"holds", "inconclusive", "below level", "contradicted"}
        "below level": this band covers less than its level, as chance in the calibration runs can make a valid one do.
        "contradicted": it covers less than such chance explains. "inconclusive": the runs cannot rule out twice the
        promised rate of misses, being too few or no random sample of new inputs.
    headline, explanation : str
    approximate : bool
        Whether it rests on cross-validation, not on test runs.
    useless : bool
        Whether the metamodel is poor, or the band as wide as the output's own spread. The headline then says so first.
    warning : str or None
        That sentence, for this verdict's own output.
    weak_spots : tuple of str
        The tails and regions that are covered significantly less than the level. The headline names them.
    """

    status: str
    headline: str
    explanation: str
    approximate: bool
    useless: bool = False
    warning: str | None = None
    weak_spots: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.status == "holds"

    def __repr__(self) -> str:
        return f"{self.headline} {self.explanation}"


def _chance_of_so_few(hits: int, trials: int, guarantee: Guarantee) -> float:
    """Return how often a valid band would cover no more, its coverage following the calibration's Beta law."""
    from scipy.stats import betabinom

    runs = max(round(guarantee.effective_runs), 1)
    confidence = None if guarantee.confidence is None else exact(guarantee.confidence)
    rank = min(float(conformal_mass(exact(guarantee.level), runs, confidence)), runs + 0.5)
    return float(betabinom.cdf(hits, trials, rank, runs + 1 - rank))


def _rank(verdict: Verdict) -> int:
    return STATUSES.index(verdict.status)


def _objection(held_out: HeldOut, guarantee: Guarantee) -> str | None:
    """Say why these runs could not confirm a band, however many it held."""
    if held_out.flaw == "service":
        return "The band is for service conditions, and they do not follow that law: validate on runs drawn from it."
    if held_out.known_only:
        return "The model was fitted at their inputs, so this validation is for known inputs only."
    if held_out.by_levels:
        return "Whole levels of the grid were held out, which tests a coarser one: validate on random test runs."
    if guarantee.design == "sweep":
        return "The band has no runs off the axes of its sweep: fit it again on runs that vary the inputs together."
    if held_out.outer_folds and guarantee.lost:
        return "They come from a design that is no random sample: validate on test runs drawn at random."
    if held_out.flaw in ("sweep", "history", "adaptive"):
        return "They are themselves no random sample: validate on test runs drawn at random."
    return held_out.doubt


def _status(hits: float, trials: int, guarantee: Guarantee, tests: int, objection: str | None) -> tuple[str, str, str]:
    """Return a status, its headline and its reason. `tests` bands share the risk of a false alarm."""
    level, whole = guarantee.level, min(ceil(hits), trials)
    is_promised = not guarantee.lost and objection is None
    if is_promised and _chance_of_so_few(whole, trials, guarantee) < _CONTRADICTION_RISK / tests:
        reason = (
            "Bad luck in the design does not explain so large a shortfall. Check that the test runs come from the same "
            "simulator as the design's, and that their inputs were drawn the same way. Do not use this band."
        )
        return "contradicted", "The band fails: it covers far less than its level.", reason
    if bdtr(whole, trials, level) < _BELOW_RISK / tests:
        if not is_promised:
            reason = objection or "Do not use this band for such inputs."
        elif guarantee.confidence is None:
            reason = (
                f"Bad luck can explain it: a band whose width was set by {guarantee.effective_runs:,.0f} runs "
                "sometimes comes out this narrow. Add runs, or ask for a confidence, which makes that rare."
            )
        else:
            reason = f"Its {percent(guarantee.confidence)} confidence allowed for such bad luck. Add runs."
        return "below level", "The band fails: it covers less than its level.", reason
    if objection is not None:
        return "inconclusive", _UNCONFIRMED, objection
    # Twice the misses of a low level would be all the runs; there, the misses must be nearer the level's than that.
    most_misses = min(2 * (1 - level), 1 - level / 2)
    least = 1 - binomial_upper_bound(trials - hits, trials, 1 - _BELOW_RISK)
    shown = f"{floor(1000 * least) / 10:g}%"
    if 1 - least > most_misses:
        reason = f"No shortfall is significant, but with so few runs the true coverage could be as low as {shown}."
        return "inconclusive", "The runs are too few to confirm the band.", reason
    reason = f"With {1 - _BELOW_RISK:.0%} confidence, its true coverage is at least {shown}."
    is_wide = 1 - least < (1 - level) / 2
    return "holds", "The band holds.", reason + (" It is wider than its level needs." if is_wide else "")


def _notes(predictor: Predictor, guarantee: Guarantee, held_out: HeldOut) -> Iterator[str]:
    design = predictor.design
    if held_out.outer_folds:
        yield (
            "This is approximate: it comes from cross-validation, which tests bands fitted on part of the runs, and "
            "not this very one."
        )
        if design.pattern.gridded and not held_out.by_levels:
            names = listed(design.input_names[place] for place in design.pattern.gridded)
            yield f"It says nothing between the levels of {names}."
    if held_out.known and not held_out.known_only:
        yield f"{held_out.known:,} test run(s) were left out, since the model was fitted at their inputs."
    if (by := predictor.promise.by) is not None:
        untested = np.delete(list(design.inputs[by].codes), predictor.sorter(held_out.runs.x))
        if len(untested):
            yield f"No test run has {design.input_names[by]} {listed(untested)}, so nothing is confirmed there."
    if held_out.failed:
        yield f"It is for runs that succeed: {held_out.failed:,} failed test run(s) were left out."
    if guarantee.lost:
        yield f"This verdict rests on these runs alone, since the band has no guarantee. {guarantee.statements[1]}"


def _uselessness(predictor: Predictor, metrics: OutputMetrics) -> str | None:
    """A cross-validation also holds out the design's bad runs, which say nothing of the mean."""
    held_out, response = metrics.held_out, predictor.design.response
    suspects: Any = suspect_rows(predictor.band, response.block_of(metrics.output)) if held_out.outer_folds else []
    sound = ~np.isin(held_out.runs.rows, suspects)
    y, mean, widths = (values.reshape(len(sound), -1)[sound] for values in (*metrics.columns[:2], metrics.widths))
    return why_useless(response.names[metrics.output], y, mean, widths, predictor.promise)


def verdicts_on(
    predictor: Predictor, guarantee: Guarantee, outputs: list[OutputMetrics], simulators: Names = ()
) -> list[Verdict]:
    """Return one for each output and, for a simultaneous band, a last one for all at once.

    If the level must hold within each category, each is that of its worst category. `simulators` made the test runs.
    """
    held_out, names, promise = outputs[0].held_out, predictor.design.output_names, predictor.promise
    if held_out.known_only or held_out.by_levels:
        warnings = calibration_warnings(predictor)
    else:
        warnings = [_uselessness(predictor, metrics) for metrics in outputs]
    subjects = [(f"The band of {name}", metrics.covered) for name, metrics in zip(names, outputs, strict=True)]
    if promise.simultaneous and len(names) > 1:
        subjects.append(("The band, on all outputs at once,", held_out.all_inside.astype(float)))
    are_alone = held_out.by_levels or held_out.hits(held_out.all_inside)[1] == len(held_out.runs)
    units = "runs" if are_alone else "groups of runs"
    if predictor.design.response.mesh is not None:
        units = units.replace("runs", "whole fields" if promise.simultaneous else "fields, on average over the nodes")
    units = units if held_out.known_only else f"unseen {units}"

    objection, notes = _objection(held_out, guarantee), list(_notes(predictor, guarantee, held_out))
    ours = predictor.design.provenance.simulators
    others = [name for name in simulators if ours and name not in ours]
    changes = [
        f"The simulator has changed: the band's was `{ours[-1]}`, and the test runs' is `{name}`." for name in others
    ]
    offer = (
        f"{'Its' if changes else 'If the simulator has changed, its'} old runs still serve: fit a new band on a few "
        f"new runs, with the old ones as a coarse code ({option('mean=uqbands.MultiFidelity(old_band)')})."
    )

    def judge(subject: str, hits: float, trials: int, weighed: str, warning: str | None, claim: Guarantee) -> Verdict:
        status, headline, reason = _status(hits, trials, claim, len(subjects) * len(predictor.strata), objection)
        if held_out.by_levels or held_out.flaw == "service":  # such a shortfall is none of this band's
            status, headline = "inconclusive", _UNCONFIRMED
        is_unexplained = status == "contradicted" or (status == "below level" and (bool(changes) or claim.lost))
        offers = [offer] * (is_unexplained and not held_out.outer_folds)
        found = f"{subject} held {hits / trials:.1%} of {trials:,} {units}{weighed}"
        explanation = " ".join(
            [f"{found}, against a level of {percent(claim.level)}.", reason, *changes, *offers, *notes]
        )
        headline = headline if warning is None else f"{warning} {headline}"
        return Verdict(status, headline, explanation, held_out.outer_folds > 0, warning is not None, warning)

    verdicts = []
    for (subject, inside), warning in zip(subjects, [*warnings, None], strict=False):
        readings = zip(held_out.readings(inside), ("", ", each weighing its size"), strict=False)
        found = [judge(subject, *tally, weighed, warning, guarantee) for tally, weighed in readings]
        for where, rows, claim in _categories(predictor, guarantee, held_out):
            found.append(judge(subject, *held_out.hits(inside, rows), where, warning, claim))
        # A category that fails says more than the whole does.
        is_by_category = predictor.promise.by is not None and max(map(_rank, found)) > 0
        verdicts.append(max(found[::-1] if is_by_category else found, key=_rank))
    for place, metrics in enumerate(outputs):
        verdicts[place] = _with_weak_spots(verdicts[place], weak_spots(metrics, predictor.design))
    if len(verdicts) > len(outputs):  # so that the verdict on the promise itself is the one that leads
        spots = dict.fromkeys(spot for verdict in verdicts for spot in verdict.weak_spots)
        verdicts[-1] = _with_weak_spots(verdicts[-1], tuple(spots)[:_MAX_NAMED])
    return verdicts


def _with_weak_spots(verdict: Verdict, spots: tuple[str, ...]) -> Verdict:
    places, verdict = "; ".join(spots), replace(verdict, weak_spots=spots)
    if spots and verdict.status == "holds":
        return replace(verdict, headline=f"{verdict.headline[:-1]} overall, but covers less in {places}.")
    return replace(verdict, explanation=f"{verdict.explanation} It covers least in {places}.") if spots else verdict


def _categories(predictor: Predictor, guarantee: Guarantee, held_out: HeldOut) -> Iterator[tuple[str, Mask, Guarantee]]:
    """Yield each one within which the level must hold: its name, its test runs, and its guarantee."""
    if predictor.promise.by is None:
        return
    column = predictor.design.inputs[predictor.promise.by]
    for number, rows in parts(predictor.sorter(held_out.runs.x)):
        runs = predictor.strata[number].runs.group_count
        claim = replace(guarantee, runs=runs, effective_runs=guarantee.effective_runs * runs / guarantee.runs)
        yield f" whose {column.name} is {list(column.codes)[number]}", rows, claim


def worst_of(verdicts: list[Verdict]) -> Verdict:
    """Return the first of the worst status, led by any other output's uselessness."""
    worst = max(verdicts, key=lambda verdict: (_rank(verdict), verdict.useless, bool(verdict.weak_spots)))
    others = leading_lines([verdict.warning for verdict in verdicts if verdict is not worst])
    return replace(worst, headline=" ".join([*others, worst.headline]), useless=worst.useless or bool(others))


def _tails(metrics: OutputMetrics, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    bins = metrics.along_output()
    for end, row in (("lowest", bins[0]), ("highest", bins[-1])) if len(bins) > 1 else ():
        share = row["runs"] / sum(other["runs"] for other in bins)
        yield f"the {end} {'tenth' if 0.07 < share < 0.13 else f'{share:.0%}'} of {name}", row


def _regions(metrics: OutputMetrics, design: Design) -> Iterator[tuple[str, dict[str, Any]]]:
    for place, column in enumerate(design.inputs):
        bins, digits = metrics.along_input(place, column.is_category), digits_for(design.x[:, place])
        for row in bins if len(bins) > 1 else ():
            low, high = row["from"], row["to"]
            span = f"from {low:.{digits}g} to {high:.{digits}g}" if low < high else f"= {column.label_of(low)}"
            yield f"{column.name} {span}", row


def weak_spots(metrics: OutputMetrics, design: Design) -> tuple[str, ...]:
    """Name the tails and the regions in which the band covers significantly less than its level, the worst first."""
    level, found = metrics.promise.level, []
    for places in (list(_tails(metrics, design.output_names[metrics.output])), list(_regions(metrics, design))):
        for name, row in places:
            hits = min(ceil(row["coverage"] * row["runs"] - 1e-9), row["runs"])
            chance = len(places) * bdtr(hits, row["runs"], level)
            if chance < _FALSE_ALARM_RATE and 1 - row["coverage"] > _MATERIAL * (1 - level):
                found.append((chance, f"{name} ({row['coverage']:.0%} of {row['runs']:,} runs)"))
    return tuple(text for _, text in sorted(found)[:_MAX_NAMED])

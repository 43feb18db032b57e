"""What a band promises, in plain sentences: what it aims at, what is proven, and under which assumptions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from math import floor

import numpy as np

from uqbands.data.design import Design
from uqbands.data.meshes import Mesh
from uqbands.data.runs import Outcome, Role
from uqbands.data.table import digits_for, listed
from uqbands.front_end import option

from .predictor import Predictor
from .strata import uncensored

_PLACES = {"both": "inside the band", "lower": "above the lower bound", "upper": "under the upper bound"}
FLAWS = {
    "adaptive": "Some runs were chosen adaptively, and the calibration runs were not set aside before that choice.",
    "pending": "The study's last runs are drawn at random, and will carry it. Until then chosen runs set the width.",
    "waived": "The proof was given up: the runs that set its width were chosen, and not random.",
    "grid": "The runs lie on a grid, which is no random sample.",
    "sweep": "The runs vary one input at a time, so they say nothing of inputs that vary together.",
    "history": "The runs crowd together, like an optimiser's: they are no random sample.",
    "order": (
        "The rows follow one another like an optimiser's runs, which are no random sample. If the table was only "
        "sorted, shuffle its rows or give {}: that restores the guarantee."
    ),
    "law": "The runs are plainly not a random sample of the distribution that was stated.",
    "ungrouped": (
        "Many runs share an input's value or lie very close together, as time steps and near-copies do, and the "
        "release that fitted this band held them out one by one: fit the band again."
    ),
    "weights": "Weights for service conditions are not proven for groups whose inputs differ.",
}


def describe_flaw(flaw: str | None) -> str | None:
    return flaw and FLAWS[flaw].format(option('design="random"'))


def percent(share: float) -> str:
    return f"{round(100 * share, 8):.10g}%"


@dataclass(frozen=True, repr=False)
class Guarantee:
    """What is promised, and under which assumptions. It prints as plain sentences.

    Attributes
    ----------
    level : float
        The coverage aimed at.
    worst_case : float
        The coverage that theory proves: `level` for a split, less for CV+, 0 if the guarantee is lost.
    confidence : float or None
        The probability that this very band covers `level`, if one was asked for.
    calibration : {"split", "CV+"}
    runs : int
        The calibration runs, counting each group once.
    effective_runs : float
        What they are worth once weighted for service conditions.
    lost : bool
        Whether nothing is proven, since the calibration runs are no random sample.
    statements, assumptions : tuple of str
    design : str
        What the calibration runs were taken for: "random", "labels", "steps", "copies" or "sweeps"; or, with no
        guarantee, "grid", "sweep", "history", "law", "adaptive" or, in a version-1 file, "ungrouped".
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
    design: str

    def __repr__(self) -> str:
        return "\n".join([*self.statements, "The band assumes that:", *(f"- {text}" for text in self.assumptions)])

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{escape(text)}</li>" for text in self.assumptions)
        return f"<p>{escape(' '.join(self.statements))} The band assumes that:</p><ul>{items}</ul>"


def why_unproven(predictor: Predictor) -> str | None:
    """Say why nothing is proven of this band, if that is so."""
    band, design, service = predictor.band, predictor.design, predictor.promise.service
    if (design.table.roles == Role.ADAPTIVE).any() and not (design.has_runs_set_aside or design.is_pooled):
        return FLAWS["adaptive"]
    if design.pattern.flaw is not None or service is None:
        return describe_flaw(design.pattern.flaw)
    runs = band.plan.calibrating
    if len(np.unique(design.points[runs] * len(design.x) + design.groups[runs])) > band.scored.group_count:
        return FLAWS["weights"]
    # Crashes thin the runs, so the law is tested on all that were drawn.
    table = design.table
    drawn = table.roles == Role.GIVEN if (table.roles == Role.GIVEN).any() else table.roles != Role.ADAPTIVE
    return None if any(map(service.could_have_drawn, table[drawn].input_readings())) else FLAWS["law"]


def guarantee_of(predictor: Predictor) -> Guarantee:
    band, promise, reason = predictor.band, predictor.promise, why_unproven(predictor)
    calibration, runs = band.plan.calibration, band.scored
    worst = min(
        predictor.rule.worst_case(stratum.runs, partial(calibration.worst_case, fold_sizes=stratum.runs.fold_sizes))
        for stratum in predictor.strata
    )
    weights = np.bincount(band.design.groups[band.plan.scored], predictor.rule.weightings(runs)[0])
    effective = float(weights.sum() ** 2 / max(float(weights @ weights), 1e-300))

    if reason is None:
        statements = _claims(predictor, worst)
    else:
        aim = percent(promise.level)
        statements = [f"The guarantee is lost: the band aims at {aim}, but nothing proves it.", reason]
        if band.design.pattern.flaw == "pending":
            statements[0] = f"The band aims at {aim}, but its proof awaits the last runs."
    statements += _remarks(predictor)
    if promise.service is not None:
        statements.append(f"Weighted for service, the calibration runs are worth {effective:.1f} runs made in service.")
    if reason is None:
        designs = ", and over the designs that might have been drawn" if promise.confidence is None else ""
        statements.append(
            f"Coverage is an average over new inputs{designs}: it can be lower in one region, such as the highest "
            "outputs."
        )
    return Guarantee(
        level=promise.level,
        worst_case=worst if reason is None else 0.0,
        confidence=promise.confidence,
        calibration=calibration.name,
        runs=runs.group_count,
        effective_runs=effective,
        lost=reason is not None,
        statements=tuple(statements),
        assumptions=tuple(_assumptions(predictor, reason is None)),
        design=band.design.pattern.name,
    )


def _claims(predictor: Predictor, worst: float) -> list[str]:
    band, promise = predictor.band, predictor.promise
    run = "new run" if band.design.pattern.grouping == "inputs" else "run of a new group"
    if len(band.design.rows_of(Outcome.FAILED)):
        run += " that succeeds"
    if promise.service is not None:
        run += " in service"
    outputs = ""
    if len(band.outputs) > 1:
        outputs = ", on all outputs at once" if promise.simultaneous else ", on each output"
    if band.design.response.mesh is not None:
        outputs = " at every node at once" if promise.simultaneous else " at any one node"
    if promise.by is not None:
        outputs += f", within each category of {band.design.input_names[promise.by]}"
    place, level, count = _PLACES[promise.side], percent(promise.level), band.scored.group_count

    if not band.plan.calibration.holds_runs_out:
        rounded_down = floor(1000 * worst + 1e-9) / 10
        proof = f"the proven worst case is {rounded_down:g}%" if worst >= 1e-3 else "nothing is proven"
        return [
            f"The band aims at {level}, the chance that a {run} falls {place}{outputs}; {proof}.",
            f"Its width comes from the errors made on runs left out in turn (CV+ on {count:,} runs in "
            f"{band.plan.fold_count} folds), and usually meets the aim.",
        ]
    confidence = "" if promise.confidence is None else f", with {percent(promise.confidence)} confidence"
    status = "This is exact" if band.plan.frequencies is None else "Here is why"
    return [
        f"A {run} falls {place} with probability at least {level}{outputs}{confidence}.",
        f"{status}: its width comes from the errors on {count:,} calibration runs, which the model never saw (a "
        "split).",
    ]


def _remarks(predictor: Predictor) -> Iterator[str]:
    design, band = predictor.design, predictor.band
    if design.pattern.grouping != "inputs":
        yield f"{design.pattern.describe_groups(design.input_names)}: they train or calibrate together."
    if band.plan.frequencies is not None and design.pattern.grouping == "inputs":
        yield (
            "Some inputs repeat more than others. If that was planned, the proof stands for a new input. If it is "
            "chance, the band also weighs each input by its count, which aims at the level but is not proven."
        )
    if band.outputs[0].level_errors is not None:
        yield (
            f"Between the levels of {_names(design, design.pattern.gridded)}, the band is widened by the errors made "
            "with whole levels left out. Nothing is proven there."
        )
        if pairs := [place for place in design.pattern.gridded if design.inputs[place].level_count == 2]:
            yield f"Two levels of {_names(design, pairs)} cannot show a curve between them, which the band may miss."
    if design.has_errors:
        yield (
            "That is for a run's noisy output, with its own standard error given. With an error of zero, the default, "
            "the band is for the noise-free value: it aims at the same level, but no run shows that value, so nothing "
            "is proven of it."
        )
    if band.additions is not None and band.additions.forced:
        yield (
            f"But {band.additions.forced} added runs lay mostly outside the band, as if the simulator had changed. If "
            "it has, none of this holds."
        )
    yield from _off_the_limits(predictor)
    yield from _on_the_mesh(design)
    for rule in design.inactive:
        switch = design.inputs[rule.switch]
        yield (
            f"{design.input_names[rule.input]} is empty wherever {switch.name} is "
            f"{listed(map(switch.label_of, rule.levels))}, so it is taken to have no effect there."
        )
    if known := len(design.rows_of(Outcome.KNOWN)):
        yield f"{known:,} run(s) were left out, since the model was fitted at their inputs."


def _on_the_mesh(design: Design) -> Iterator[str]:
    if (mesh := design.response.mesh) is None:
        return
    if mesh.masking is not None:
        yield f"{len(mesh.whole.vertices) - len(mesh.vertices):,} node(s) have no value in any run, and are masked."
    if mesh.has_own_times:
        yield from _on_the_times(design, mesh)


def _on_the_times(design: Design, mesh: Mesh) -> Iterator[str]:
    first, last = mesh.vertices[[0, -1], 0]
    form = f".{digits_for([first, last])}g"
    if mesh.has_end:
        ends = design.response.shaped(design.y)[:, 0, -1]
        reaching = f" {count:,} reach the last time, which counts as their end." if (count := sum(ends == last)) else ""
        yield (
            f"The runs end at their own times, from {ends.min():{form}} to {ends.max():{form}}.{reaching} The band "
            f"holds that time as its component {design.output_names[-1]!r}, and the curve up to it; later nodes hold "
            f"the curve's last value. If runs that stop early have crashed, say {option('ends_early=False')} and "
            f"{option('drop_failed=True')}."
        )
    if mesh.resampling is None:
        return
    errors = map("{:.2g} in {}".format, mesh.resampling.errors.max(axis=0), design.output_names, strict=False)
    yield (
        f"The runs have time steps of their own, and are interpolated at {len(mesh.vertices):,} nodes from "
        f"{first:{form}} to {last:{form}}. Nothing is proven between the nodes, where the runs' own steps lie up to "
        f"{listed(errors)} from a smooth curve through them. Bounds at other times allow for that."
    )
    start, end = (f"{time:{form}}" for time in mesh.resampling.span)
    if float(start) < float(f"{first:{form}}") or float(end) > float(f"{last:{form}}"):
        remedy = f" If they end at an event, say {option('ends_early=True')}." * (not mesh.has_end)
        yield f"The runs go from {start} to {end}, and what lies beyond the nodes is left out.{remedy}"


def _off_the_limits(predictor: Predictor) -> Iterator[str]:
    band, needed = predictor.band, predictor.promise.fewest_runs()
    for output, name in enumerate(band.design.output_names[: len(band.outputs)]):
        free = uncensored(band, output)
        count = min(len(np.unique(stratum.runs.groups[free[stratum.kept]])) for stratum in predictor.strata)
        if not free.all() and count < needed:
            yield (
                f"Only {count} calibration run(s) have {name} off its limits, where {needed} are needed: for such runs "
                "alone, the level is aimed at but not proven."
            )
            return


def _names(design: Design, places: Sequence[int]) -> str:
    return listed(design.input_names[place] for place in places)


def _assumptions(predictor: Predictor, is_proven: bool) -> Iterator[str]:
    band, design, is_weighted = predictor.band, predictor.design, predictor.promise.service is not None
    if is_proven:
        units = "calibration runs" if design.pattern.grouping == "inputs" else "groups of calibration runs"
        law = "the same distribution as the new run"
        if is_weighted:
            law = "the design's distribution, and the new run from that in service"
        yield (
            f"The {units} are drawn at random, independently, from {law}. Space-filling designs, such as a Latin "
            "hypercube, are not strictly so, and for them the guarantee is approximate."
        )
        if design.pattern.declared == "random":
            yield "The design is random, as was declared. That was not checked."
        discrete = {place for place, column in enumerate(design.inputs) if column.levels is not None}
        if places := sorted(discrete - set(design.pattern.run_inputs)):
            yield f"The values of {_names(design, places)} are discrete, for the new run as for the design."
        if design.has_errors:
            yield "The new run's standard error is drawn as those of the calibration runs were."
    yield "The simulator is unchanged, and no option was picked by looking at the calibration runs' outputs."
    if (mesh := design.response.mesh) and mesh.resampling and mesh.resampling.chose_grid:
        yield (
            "The grid counts as fixed in advance. It was laid out from the times of all the runs' steps, and from none "
            f"of their values: to fix it yourself, give {option('mesh=')}."
        )
    if failed := len(design.rows_of(Outcome.FAILED)):
        yield f"The band is for runs that succeed: {failed} failed run(s) were left out."
    repeats = band.scored.group_count < design.runs.counts[band.plan.scored].sum()
    if design.pattern.grouping == "inputs" and (repeats or len(design.rows_of(Outcome.DUPLICATE))):
        yield "Runs with equal inputs count as one, and the new run has a new input."
    if not band.recipe.means[0].learns:
        if design.mean_inputs is None:
            yield "The metamodel given as the mean was not trained on any of these runs, nor on others of their groups."
        elif design.pattern.grouping != "inputs":
            yield "The metamodel given as the mean saw no other run of these groups, beyond those that were left out."
    elif design.mean_inputs is not None:
        yield (
            "The coarse runs were placed without regard to the fine ones, unless their inputs show that they belong to "
            "a fine run's group, with which they are then held out."
        )
    if (design.table.roles == Role.ADAPTIVE).any() and design.has_runs_set_aside:
        yield "No run was chosen by looking at the calibration runs. The study's own proposals never see them."

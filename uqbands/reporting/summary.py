"""What a result says about itself."""

import re
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from uqbands.conformal.band import Band
from uqbands.conformal.cautions import suspect_lines
from uqbands.conformal.guarantee import guarantee_of, percent, why_unproven
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.typical import typical_widths
from uqbands.data.run_log import Purpose, State
from uqbands.data.runs import Outcome
from uqbands.data.table import listed
from uqbands.front_end import option
from uqbands.protocols import Facts
from uqbands.studies.planning.progress import Progress
from uqbands.validation.influence import ranked_inputs
from uqbands.validation.usefulness import calibration_warnings, held_out_q2, leading_lines

_MAX_OUTPUTS = 6
_FOR_EVERYONE = "mean", "coarse code", "other outputs", "standard errors"
_FOR_SPECIALISTS = re.compile(r"lengthscale|asymmetry|norm bound|duality gap|^b$")


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return listed(map(as_text, value), 25)
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def overview(band: Band) -> Facts:
    design, failed = band.design, len(band.design.rows_of(Outcome.FAILED))
    nodes = "" if design.response.mesh is None else f", at {design.response.nodes:,} nodes"
    return {
        "method": type(band.recipe.method).__name__,
        "calibration": band.plan.calibration.describe(band.plan),
        "runs": f"{len(design.x):,}" + (f", without {failed:,} that failed" if failed else ""),
        "inputs": listed(design.input_names, 25),
        "outputs": listed(design.output_names, 25) + nodes,
    } | {f"codes of {column.name}": column.listed_codes() for column in design.categories.values() if column.labels}


def shown_facts(facts: Facts, influence: dict[str, float]) -> Facts:
    """Put the inputs' influence in place of the figures that only a specialist can read. `getChoices` keeps those."""
    kept = {label: value for label, value in facts.items() if not _FOR_SPECIALISTS.search(label)}
    ranked = listed((f"{name} {share:.0%}" for name, share in influence.items() if share >= 0.005), 8)
    return kept | ({"influence": ranked} if ranked else {})


def _headlines(predictor: Predictor) -> list[str]:
    """Give each output's typical width and Q². The warnings about the band and its runs come before them."""
    design, promise = predictor.design, predictor.promise
    place = {"both": "wide", "lower": "under the mean", "upper": "above the mean"}[promise.side]
    nodes = "" if design.response.mesh is None else ", on average over the nodes"
    where = " at points like the runs" if design.provenance.population is None else ""
    each = zip(
        design.output_names,
        design.units[len(design.inputs) :],
        typical_widths(predictor),
        held_out_q2(predictor),
        strict=True,
    )
    lines = [
        f"{name}: the {percent(promise.level)} {'band' if promise.side == 'both' else 'bound'} is typically "
        f"{width:.3g}{f' {unit}' * bool(unit)} {place}{where}{nodes}. Q² is {_shown_q2(q2)} on held-out runs."
        for name, unit, width, q2 in each
    ]
    more = [f"There are {len(lines) - _MAX_OUTPUTS:,} more outputs."] if len(lines) > _MAX_OUTPUTS else []
    return [*lines[:_MAX_OUTPUTS], *more]


def _shown_q2(q2: float) -> str:
    """Show two digits of what it lacks, so that 0.9997 is not rounded to 1."""
    if np.isnan(q2):
        return "undefined"
    return "above 0.999999" if q2 > 0.999999 else f"{q2:.{max(1 - int(np.floor(np.log10(1 - q2))), 2)}f}"


def _next_step(predictor: Predictor) -> str:
    design, resume = predictor.design, option("uqbands.Enrichment.resume")
    if design.pattern.flaw == "pending":
        return "Next: go on with the study, until enough of its last runs have succeeded."
    if why_unproven(predictor) is not None:
        return f"Next: validate it on random runs, or get a proof from {resume} with {option('budget=')}."
    return (
        f"Next: validate it on fresh runs. For a narrower band, {option('computeLearningCurve')} says how many more "
        f"runs it takes, and {resume} chooses them."
    )


def _facts(predictor: Predictor) -> Facts:
    """The kernels and the other choices of the fit are for specialists, and stay in `getChoices`."""
    band, names = predictor.band, predictor.design.output_names
    first = band.outputs[0].final.describe()
    facts = overview(band) | {label: first[label] for label in _FOR_EVERYONE if label in first}
    for place, name in enumerate(names[:_MAX_OUTPUTS] if band.design.response.mesh is None else ()):
        if use := band.outputs[place].final.describe().get("gradients"):
            facts["gradients" if len(names) == 1 else f"gradients of {name}"] = use
        if shares := shown_facts({}, ranked_inputs(predictor, place)):
            facts["influence" if len(names) == 1 else f"influence on {name}"] = shares["influence"]
    return facts


def _leading(predictor: Predictor) -> list[str]:
    return [*leading_lines(calibration_warnings(predictor)), *suspect_lines(predictor.band)]


def plain_summary(predictor: Predictor) -> str:
    lines = [*_leading(predictor), *_headlines(predictor), *guarantee_of(predictor).statements, _next_step(predictor)]
    return "\n".join([*lines, *(f"  {label:<17} {as_text(value)}" for label, value in _facts(predictor).items())])


def html_summary(predictor: Predictor) -> str:
    cells = ((escape(label), escape(as_text(value))) for label, value in _facts(predictor).items())
    rows = "".join(f'<tr><td>{label}</td><td style="text-align:left">{text}</td></tr>' for label, text in cells)
    lead = "".join(f"<p><b>{escape(line)}</b></p>" for line in [*_leading(predictor), *_headlines(predictor)])
    return f"{lead}{guarantee_of(predictor)._repr_html_()}<p>{escape(_next_step(predictor))}</p><table>{rows}</table>"


def study_line(progress: Progress) -> str:
    log, schedule = progress.log, progress.schedule
    crashed = f" ({count:,} crashed)" if (count := log.among(State.CRASHED).sum()) else ""
    counts = f"{log.finished.sum():,} runs done{crashed} and {log.outstanding.sum():,} awaited"
    if schedule is None:
        return f"Enrichment with no budget: {counts}."
    stages = {
        Purpose.EXPLORING: "in its first design",
        Purpose.PROPOSED: "choosing runs",
        Purpose.CHECK: "at its last runs",
    }
    stage = "finished" if progress.is_finished else stages[progress.stage()[0]]
    is_short = progress.is_finished and progress.design.pattern.flaw == "pending"
    line = f"Enrichment, {'out of runs' if is_short else stage}: {counts}, of a budget of {schedule.budget:,}."
    if not progress.is_finished:
        return line
    if is_short:
        line += " Too few of its last runs succeeded to carry the proof."
    elif schedule.width is not None:
        line += f" The width that was asked for is {'reached' if progress.is_narrow_enough else 'not reached'}."
    return f"{line} To go on, give {option('uqbands.Enrichment.resume')} a larger {option('budget=')}."


def aligned(cells: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)

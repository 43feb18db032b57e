"""What a result says about itself."""

import re
from html import escape
from typing import Any

from uqbands.conformal.band import Band
from uqbands.conformal.cautions import suspect_lines
from uqbands.conformal.guarantee import guarantee_of
from uqbands.conformal.predictor import Predictor
from uqbands.data.runs import Outcome
from uqbands.data.table import listed
from uqbands.protocols import Facts
from uqbands.validation.influence import ranked_inputs
from uqbands.validation.usefulness import calibration_warnings, leading_lines

_MAX_OUTPUTS = 6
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


def _sections(predictor: Predictor) -> list[tuple[str, Facts]]:
    band = predictor.band
    if band.design.response.mesh is not None:
        return [("FieldBandResult", overview(band) | band.outputs[0].final.describe())]
    return [("BandResult", overview(band))] + [
        (f"Model of {name}", shown_facts(band.outputs[place].final.describe(), ranked_inputs(predictor, place)))
        for place, name in enumerate(band.design.output_names[:_MAX_OUTPUTS])
    ]


def _leading(predictor: Predictor) -> list[str]:
    return [*leading_lines(calibration_warnings(predictor)), *suspect_lines(predictor.band)]


def plain_summary(predictor: Predictor) -> str:
    lines = _leading(predictor)
    for title, facts in _sections(predictor):
        lines += [title, *(f"  {label:<17} {as_text(value)}" for label, value in facts.items())]
    return "\n".join([*lines, *guarantee_of(predictor).statements])


def html_summary(predictor: Predictor) -> str:
    rows = []
    for title, facts in _sections(predictor):
        rows.append(f'<tr><th colspan="2" style="text-align:left">{escape(title)}</th></tr>')
        cells = ((escape(label), escape(as_text(value))) for label, value in facts.items())
        rows += [f'<tr><td>{label}</td><td style="text-align:left">{text}</td></tr>' for label, text in cells]
    lead = "".join(f"<p><b>{escape(line)}</b></p>" for line in _leading(predictor))
    return f"{lead}<table>{''.join(rows)}</table>{guarantee_of(predictor)._repr_html_()}"

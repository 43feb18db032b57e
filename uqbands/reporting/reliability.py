"""A reliability study's graphs, and all that it found as plain data."""

from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.run_log import Purpose, State
from uqbands.studies.rare.assessment import Statement, event_of
from uqbands.studies.rare.campaign import CONFIDENCE

from .graphs import BLUE, GREY, RED, cloud, curve, graph, ribbon, shares_graph
from .record import hashed, laws_record, plain, stamp


def convergence(statement: Statement) -> ot.Graph:
    campaign, runs = statement.campaign, statement.campaign.history[:, 0]
    floor = 1e-3 * (statement.estimate or statement.bracket[1] or 1e-10)  # zero has no logarithm
    low, likely, high = campaign.history[:, 1:].T.clip(floor)
    model_range = ribbon(runs, low, high, "the model's range") if len(runs) > 1 else None
    drawables = [model_range, curve(runs, likely, legend="its estimate")]
    if statement.domain is not None:
        end = np.full(2, len(campaign.log), float)
        drawables.append(curve(end, np.maximum(statement.bracket, floor), RED, "the confidence interval"))
        drawables.append(cloud(end[:1], [max(statement.estimate, floor)], RED, style="fcircle"))
    made = graph("", "runs", "probability", *drawables)
    shown = np.maximum([*low, *high, *statement.bracket], floor)
    made.setBoundingBox(ot.Interval([runs[0] - 5, shown.min() / 2], [len(campaign.log) + 5.0, shown.max() * 4]))
    made.setLogScale(ot.GraphImplementation.LOGY)
    return made


def importance(statement: Statement) -> ot.Graph:
    law = statement.campaign.law
    return shares_graph(
        "importance", tuple(law.names[at] for at in law.random), statement.findings.importance[law.random]
    )


def checks(statement: Statement, output: int) -> ot.Graph:
    """Draw the frozen model's predictions against the check runs' outputs."""
    assert statement.domain is not None
    campaign, log, model = statement.campaign, statement.campaign.log, statement.domain.model
    rows = log.among(State.DONE) & statement.checks
    y, predicted = log.y[rows, output], model.stack.predict(model.encoding.features(log.x[rows]))[output]
    threshold, failed = campaign.limit_states.thresholds[output], statement.failing[rows]
    ends = np.nanquantile([threshold, *y, *predicted], [0, 1])
    lines = curve(ends, ends, GREY, style="dashed"), curve([threshold, threshold], ends, GREY, "threshold")
    failures = cloud(y[failed], predicted[failed], RED, "failed", "times")
    safe = cloud(y[~failed], predicted[~failed], BLUE, "safe")
    return graph("", f"{campaign.output_names[output]}, in the check runs", "predicted", *lines, failures, safe)


def record(statement: Statement) -> dict[str, Any]:
    campaign, findings, domain, law = statement.campaign, statement.findings, statement.domain, statement.campaign.law
    log, failing, cautions = campaign.log, statement.failing, list(statement.cautions())
    done, crashed, quantiles = log.finished, log.among(State.CRASHED), law.marginal_quantiles(-1.645, 0, 1.645)
    counted = {"runs": done, "failed": failing, "crashed": crashed}
    points = zip(findings.design_points, law.physical(findings.design_points), findings.shares, strict=True)
    found = {
        "event": event_of(campaign),
        "laws": laws_record(campaign.provenance, law.names, campaign.units),
        "simulators": campaign.provenance.simulators,
        "estimate": statement.estimate,
        "bracket": statement.bracket,
        "limit_state": statement.limit_state._asdict(),
        "crashes": statement.crashes and statement.crashes._asdict(),
        "confidence": domain and CONFIDENCE,
        "checked": statement.is_checked,
        "headline": statement.headline(),
        "statements": [*cautions, *statement.explanations()],
        "cautions": cautions,
        "zone": domain and {"probability": domain.probability, "relative_error": domain.relative_error},
        "budget": campaign.budget,
        "stages": [
            {"role": role.name.lower()} | {key: marked[rows].sum() for key, marked in counted.items()}
            for role in Purpose
            if (rows := done & (log.roles == role)).any()
        ],
        "history": [dict(zip(("runs", "low", "estimate", "high"), row, strict=True)) for row in campaign.history],
        "inputs": [
            {"name": law.names[at], "importance": findings.importance[at], "quantiles": quantiles[at], "place": at}
            | {"unit": campaign.units[at], "kind": campaign.inputs[at].kind, "labels": campaign.inputs[at].labels}
            for at in np.argsort(-findings.importance, kind="stable")
            if at in law.random
        ],
        "design_points": [
            {"inputs": x, "reliability_index": np.linalg.norm(u), "share": part} for u, x, part in points
        ],
        "sha256": hashed(log.x[done], log.y[done]),
    }
    return plain(found | stamp(campaign.seed))

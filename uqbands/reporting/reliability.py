"""A reliability study's graphs, and all that it found as plain data."""

from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.run_log import Purpose, State
from uqbands.studies.rare.outcome import CONFIDENCE
from uqbands.studies.rare.statement import Statement, event_of

from .graphs import BLUE, GREY, RED, cloud, curve, graph, ribbon, shares_graph
from .record import hashed, plain, stamp

ROLES = [purpose.name.lower() for purpose in Purpose]


def convergence(statement: Statement) -> ot.Graph:
    campaign, runs = statement.campaign, statement.campaign.history[:, 0]
    floor = 1e-3 * (statement.estimate or statement.bracket[1] or 1e-10)  # zero has no logarithm
    low, likely, high = campaign.history[:, 1:].T.clip(floor)
    drawables = [
        ribbon(runs, low, high, "the model's own range") if len(runs) > 1 else None,
        curve(runs, likely, legend="its estimate"),
    ]
    if campaign.zone is not None:
        end = np.full(2, len(campaign.log), float)
        drawables.append(curve(end, np.maximum(statement.bracket, floor), RED, "the checked bracket"))
        drawables.append(cloud(end[:1], [max(statement.estimate, floor)], RED, style="fcircle"))
    made = graph("", "runs", "probability", *drawables)
    heights = np.maximum([*low, *high, *statement.bracket], floor)
    made.setBoundingBox(ot.Interval([runs[0] - 5, heights.min() / 2], [len(campaign.log) + 5.0, heights.max() * 4]))
    made.setLogScale(ot.GraphImplementation.LOGY)
    return made


def importance(statement: Statement) -> ot.Graph:
    assert statement.campaign.findings is not None
    return shares_graph("importance", statement.campaign.law.names, statement.campaign.findings.importance)


def checks(statement: Statement, output: int) -> ot.Graph:
    """Draw what the frozen model said of the check runs."""
    campaign, log = statement.campaign, statement.campaign.log
    assert campaign.zone is not None
    rows = log.among(State.DONE) & (log.roles == Purpose.CHECK)
    y, predicted = log.y[rows, output], campaign.zone.states.predict(log.x[rows])[:, output]
    limit, failed = campaign.limits.thresholds[output], campaign.limits.passed(log.y[rows])
    ends = np.nanquantile([limit, *y, *predicted], [0, 1])
    lines = curve(ends, ends, GREY, style="dashed"), curve([limit, limit], ends, GREY, "threshold")
    runs = (
        cloud(y[failed], predicted[failed], RED, "failed", "times"),
        cloud(y[~failed], predicted[~failed], BLUE, "safe"),
    )
    return graph("", f"{campaign.output_names[output]}, in the check runs", "by the frozen model", *lines, *runs)


def record(statement: Statement) -> dict[str, Any]:
    campaign, log, done = statement.campaign, statement.campaign.log, statement.campaign.log.finished
    findings, law, zone = campaign.findings, campaign.law, campaign.zone
    assert findings is not None
    failing, crashed = statement.failing, log.among(State.CRASHED)
    stages = [
        {"role": role, "runs": rows.sum(), "failed": failing[rows].sum(), "crashed": crashed[rows].sum()}
        for purpose, role in enumerate(ROLES)
        if (rows := done & (log.roles == purpose)).any()
    ]
    quantiles = law.quantiles[
        :, np.rint((law.quantiles.shape[1] - 1) * (0.5 + np.array([-1.645, 0, 1.645]) / 15)).astype(int)
    ]
    points = zip(findings.design_points, law.physical(findings.design_points), findings.shares, strict=True)
    found = {
        "event": event_of(campaign),
        "estimate": statement.estimate,
        "bracket": statement.bracket,
        "limit_state": statement.limit_state._asdict(),
        "crashes": statement.crashes and statement.crashes._asdict(),
        "confidence": None if zone is None else CONFIDENCE,
        "checked": statement.is_checked,
        "headline": statement.headline(),
        "statements": [*statement.doubts(), *statement.sentences()],
        "cautions": statement.doubts(),
        "zone": None if zone is None else {"probability": zone.probability, "relative_error": zone.error},
        "budget": campaign.budget,
        "stages": stages,
        "history": [dict(zip(("runs", "low", "estimate", "high"), row, strict=True)) for row in campaign.history],
        "inputs": [
            {
                "name": law.names[place],
                "importance": findings.importance[place],
                "quantiles": quantiles[place],
                "place": place,
            }
            for place in np.argsort(-findings.importance, kind="stable")
        ],
        "design_points": [
            {"inputs": x, "reliability_index": np.linalg.norm(u), "share": share} for u, x, share in points
        ],
        "sha256": hashed(log.x[done], log.y[done]),
    }
    return plain(found | stamp(campaign.seed))

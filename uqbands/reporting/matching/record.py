"""All that a match found, as plain data: what its report is rendered from."""

from typing import Any

from uqbands.reporting.record import hashed, laws_record, plain, stamp

from . import text
from .text import Subject


def diagnostics(subject: Subject) -> dict[str, Any]:
    found, names = subject.findings.chain.diagnostics, subject.setting.law.names
    modes = [
        {"inputs": dict(zip(names, mode.inputs, strict=True)), "share": mode.share} for mode in subject.findings.modes
    ]
    return plain(found._asdict() | {"converged": found.have_converged, "modes": modes})


def record(subject: Subject) -> dict[str, Any]:
    findings, setting, design = subject.findings, subject.setting, subject.design
    match, law, measurements = findings.match, setting.law, setting.measurements
    units = tuple(subject.units[place] for place in subject.places)
    inputs = [
        {"name": law.names[at], "unit": units[at], "best": findings.best[at], "interval": match.intervals[:, at]}
        | {"prior_left": left, "undetermined": is_undetermined}
        for at, left, is_undetermined in zip(law.random, findings.shares_left, findings.is_undetermined, strict=True)
    ]
    keys = "name", "value", "standard_error", "simulated", "simulated_error", "residual"
    columns = subject.measurement_names, measurements.values, measurements.errors, *findings.fitted, findings.residuals
    found = {
        "level": subject.level,
        "worst_case": findings.proof.worst_case,
        "consistent": match.is_consistent,
        "p_value": match.p_value,
        "size": findings.size,
        "headline": text.headline(subject),
        "cautions": list(text.cautions(subject)),
        "observations": list(text.observations(subject)),
        "guarantee": list(text.guarantee(subject)),
        "assumptions": list(text.assumptions(subject)),
        "inputs": inputs,
        "measurements": [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)],
        "tolerance": dict(zip(design.output_names, setting.tolerances, strict=True)),
        "sampler": diagnostics(subject),
        "laws": laws_record(subject.provenance, law.names, units),
        "runs": len(design.x),
        "calibration_runs": setting.run_count,
        "simulators": subject.provenance.simulators or design.provenance.simulators,
        "sha256": hashed(design.x, design.y),
    }
    return plain(found | stamp(setting.seed))

"""The models. A process's parameters were unconstrained, and its members shared one scaling."""

import numpy as np
from scipy.special import expit

from uqbands.numerics.arrays import Array
from uqbands.storage.records import Record

_MARGIN, _STRAIGHT = 4.0, 1e-7
_AXES_FIELDS = "knee", "centre", "scale", "bend", "bend_low", "bend_high", "rate", "ridge", "own_rate", "own_weight"
_UNLIMITED = {"knee": 0.0, "largest_log": 0.0, "floor": -np.inf, "ceiling": np.inf, "room": 0.0}


def _off_zero(values: Array) -> Array:
    return np.where(np.abs(values) < _STRAIGHT, _STRAIGHT, values)


def _curved_part(curvature: Array | float) -> Array:
    return np.array([(1 - np.abs(curvature)) / _MARGIN - 1, (1 + np.abs(curvature)) * _MARGIN - 1])


def _axes(structure: Record, values: dict[str, Array], scaling: Record) -> Record:
    zeros, active = np.zeros(len(scaling["columns"])), list(structure["active"])
    inverse_lengthscales, weights, bend = zeros.copy(), zeros.copy(), np.tanh(values.get("bends", zeros))
    if structure["product"]:
        inverse_lengthscales[active], weights[active] = np.exp(values["product rates"]), expit(values["shares"])
    elif structure["additive"]:
        inverse_lengthscales[active] = np.exp(values["additive rates"])
        weights[active] = np.exp(values["additive weights"])
    low, high = _curved_part(bend)
    warps = {"bend": _off_zero(bend) if "bends" in values else zeros, "bend_low": low, "bend_high": high}
    joint = {"rate": zeros if structure["product"] else np.exp(values["rates"]), "ridge": values.get("ridges", zeros)}
    per_input = {"own_rate": inverse_lengthscales, "own_weight": weights}
    return scaling.changed("gp-axes", without=["columns"], knee=zeros, **warps, **joint, **per_input)


def _warp(values: dict[str, Array], centre: float, scale: float) -> Record:
    curvature, power = 0.0, 1.0
    if "curvature" in values:
        curvature, power = _off_zero(np.array([np.tanh(values["curvature"][0]), values["power"][0]])).tolist()
    low, high = np.expm1(power * np.log1p(_curved_part(curvature))) / power
    shape = {"curvature": curvature, "power": power, "low": low, "high": high}
    return Record("gp-warp", shape | {"centre": centre, "scale": scale} | _UNLIMITED)


def _member(old: Record, average: Record) -> Record:
    structure, values = old["covariance"]["structure"], old["covariance"]["parameters"]
    axes = _axes(structure, values, average["scaling"])
    return old.changed(
        without=["covariance"],
        structure=structure.changed(
            without=["ridges"], oblique=structure["ridges"] > 0, log_inputs=False, log_output=False
        ),
        axes=axes,
        trend=np.exp(values["slopes"][0]) if structure["linear"] else 0.0,
        warp=_warp(values, average["centre"], average["scale"]),
        anchors=np.column_stack([old["anchors"], old["anchors"] @ axes["ridge"]]).T.copy(),
    )


def _average(old: Record) -> Record:
    members = [_member(member, old) for member in old["members"]]
    leader, warp = members[0], members[0]["warp"]
    step = np.clip(warp["curvature"] * np.median(old["left_out"][0]), *_curved_part(warp["curvature"]))
    noise = old["scale"] * (leader["amplitude"] * leader["noise"]) ** 0.5 * (1 + step) ** (1 - warp["power"])
    weights = {"weights": old["weights"], "variance_weights": old["weights"], "link": None}
    return Record(
        "gp-average", {"columns": old["scaling"]["columns"], "members": members, "noise_deviation": noise} | weights
    )


def _flat(old: Record) -> Record:
    """A constant is a process with no inputs and no anchors."""
    flags = ("oblique", "additive", "product", "linear", "bends_inputs", "warps_output", "log_inputs", "log_output")
    member = {
        "structure": Record("gp-structure", dict.fromkeys(flags, False) | {"kernel": "matern52", "active": ()}),
        "axes": Record("gp-axes", dict.fromkeys(_AXES_FIELDS, np.empty(0))),
        "warp": _warp({}, old["value"], 1.0),
        "anchors": np.empty((1, 0)),
        "weights": np.empty(0),
        "sparse_whitening": np.empty((0, 0)),
    } | {"trend": 0.0, "constant": 0.0, "amplitude": 1.0, "noise": 0.0, "sizes": None}
    weights = {"weights": np.ones(1), "variance_weights": np.ones(1), "link": None}
    members = [Record("gp-posterior", member)]
    return Record("gp-average", {"columns": np.empty(0, int), "members": members, "noise_deviation": 0.0} | weights)


_NO_LIMITS = {"lowest": 0.0, "highest": 0.0, "under": np.inf, "over": np.inf, "leak": 1.0}
_NO_TAILS = dict.fromkeys(["outward", "low_quartile", "low_rate", "high_quartile", "high_rate"], 0.0)
_NO_ENVELOPE = Record("envelope", _NO_LIMITS | _NO_TAILS | {"box": np.empty((3, 0))})


def _joint_ksos(old: Record) -> Record:
    constant_part = old["mean_f"] if old["band"] is None else 0.0
    return old.changed(without=["mean_f"], offset=constant_part + 0.01 * old["mean_f"] + 1e-12)


def _user_model(old: Record) -> Record:
    output, x, y = old["training"] or (None, None, None)
    values = {"means": old["values"]["mean"], "deviations": old["values"].get("deviation")}
    return old.changed("user-model", without=["values", "training"], output=output, x=x, y=y, **values)


MIGRATIONS = {
    "GaussianProcess": lambda old: old.changed(share=None, robust=None),
    "gp-average": _average,
    "gp-flat": _flat,
    "ksos-widths": lambda old: old.changed(offsets=np.zeros(old["mixture"].shape[1])),
    "residual-ksos": lambda old: old.changed(envelope=_NO_ENVELOPE),
    "joint-ksos": _joint_ksos,
    "cqr": lambda old: old.changed(slope=old["scale"] / 10 or 1.0),
    "mean": _user_model,
    "learner": lambda old: old.changed("user-learner"),
    "service": lambda old: old.changed("service-laws", without=["values"], ratios=old["values"]),
}

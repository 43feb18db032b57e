"""The methods' models, and the stand-ins for the user's objects."""

from uqbands.storage.records import Record


def _joint_ksos(old: Record) -> Record:
    constant_part = old["mean_f"] if old["band"] is None else 0.0
    return old.changed(without=["mean_f"], offset=constant_part + 0.01 * old["mean_f"] + 1e-12)


def _user_model(old: Record) -> Record:
    output, x, y = old["training"] or (None, None, None)
    values = {"means": old["values"]["mean"], "deviations": old["values"].get("deviation")}
    return old.changed("user-model", without=["values", "training"], output=output, x=x, y=y, **values)


MIGRATIONS = {
    "joint-ksos": _joint_ksos,
    "cqr": lambda old: old.changed(slope=old["scale"] / 10 or 1.0),
    "mean": _user_model,
    "learner": lambda old: old.changed("user-learner"),
    "service": lambda old: old.changed("service-laws", without=["values"], ratios=old["values"]),
}

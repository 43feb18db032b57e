"""Messages name an option as their reader would type it: in Python or a TOML file, or at the shell."""

from contextvars import ContextVar

# The command sets it, and `numerics.parallel` hands it on to worker processes.
at_shell = ContextVar("at_shell", default=False)

SHELL_SPELLINGS = {
    "budget=": "--budget",
    "by=": "--by",
    "calibration=Split()": "--calibration split",
    "categorical=": "--categorical",
    "component=": "--output",
    "computeLearningCurve": "`uqbands plan`",
    "computeShapleyEffects": "`uqbands shapley`",
    "confidence=": "--confidence",
    'design="random"': "--design random",
    "count=": "--count",
    "decimal": "--decimal",
    'decimal = "{}"': "--decimal {}",
    "distribution=": "--laws",
    "drop_failed=True": "--drop-failed",
    "ends_early=True": "--ends-early",
    "ends_early=False": "--no-ends-early",
    "failed=": "--failed",
    "failed=()": "--failed none",
    "failed=[{}]": "--failed={}",
    "force=True": "--force",
    "gradients=": "--gradients",
    "groups=": "--group",
    "header =": "--header",
    "header = {}": "--header {}",
    "hidden_rows": "--hidden-rows",
    'hidden_rows = "{}"': "--hidden-rows {}",
    "markLost": "`uqbands lost`",
    "mesh=": "--mesh",
    "n_jobs": "--jobs",
    "names=": "--output",
    "output=": "--output",
    "Rename them, or leave them out": "Say which to match, as in --output OUTPUT=COLUMN",
    "retry=True": "--retry",
    "service_distribution=": "--service",
    "sheet =": "--sheet",
    "standard_errors=": "--standard-errors",
    "tolerance=": "--tolerance",
    "tolerance='learn'": "--tolerance learn",
    "train_only": "--train-only",
    "transpose = true": "--transpose",
    "uqbands.Enrichment.resume": "`uqbands propose`",
    "uqbands.MultiFidelity": "--coarse",
    "mean=uqbands.MultiFidelity(old_band)": "`uqbands fit new_runs.csv --coarse old_band.uqb`",
    "uqbands.ReliabilityStudy": "`uqbands reliability`",
}


def option(python: str, *values: object) -> str:
    """Return an option, given as it is written in Python, for the front end in use. `values` fill its braces.

    Call it when the message is made, not at import, when the front end is not yet known.
    """
    return (SHELL_SPELLINGS.get(python, python) if at_shell.get() else python).format(*values)

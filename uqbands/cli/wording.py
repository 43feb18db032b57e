"""The library's messages name Python's options. At the shell they should name the command's."""

import re

_WORDS = {
    "calibration=Split()": "--calibration split",
    "uqbands.ReliabilityStudy": "`uqbands reliability`",
    "a ReliabilityStudy": "`uqbands reliability`",
    "service_distribution=": "--service",
    "standard_errors=": "--standard-errors",
    "categorical=": "--categorical",
    "confidence=": "--confidence",
    "component=": "--output",
    "output=": "--output",
    "groups=": "--group",
    "n_jobs": "--jobs",
    "by=": "--by",
    'design="random"': "--design random",
    "failed=()": "--failed none",
    "markLost": "`uqbands lost`",
    "failed=": "--failed",
    "force=True": "--force",
    "uqbands.MultiFidelity": "--coarse",
}
_PATTERN = re.compile(rf"(?<![\w'-])({'|'.join(map(re.escape, _WORDS))})(?![\w'])")


def for_the_shell(message: object) -> str:
    text = re.sub(r"\bfailed=\[(\S+)\]", r"--failed=\1", str(message))
    return _PATTERN.sub(lambda found: _WORDS[found[0]], text)

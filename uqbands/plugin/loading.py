"""Opening any file that uqbands saves."""

from pathlib import Path
from typing import Any

from uqbands.storage.guard import PathLike
from uqbands.studies.planning.progress import Progress

from .matching.study import MatchingStudy
from .saving import UsersObjects, read_content
from .studies.enrichment import Enrichment, result_of
from .studies.reliability import ReliabilityStudy


def load(
    path: PathLike,
    *,
    mean: Any = None,
    design_distribution: Any = None,
    service_distribution: Any = None,
    distribution: Any = None,
) -> Any:
    """Open a saved `BandResult`, `FieldBandResult` or study. No code in the file runs.

    Parameters
    ----------
    path : str or path-like
        The file.
    mean : object, optional
        Your metamodel or learner, if the band was built around one. It is checked to be the same.
    design_distribution, service_distribution : ot.Distribution, optional
        Those of a weighted band, checked likewise.
    distribution : ot.Distribution, optional
        A reliability study's, or a matching study's prior, if its copula is neither Gaussian nor a usual one of two
        inputs.

    Returns
    -------
    BandResult, FieldBandResult, Enrichment, ReliabilityStudy or MatchingStudy
        What was saved. An `Enrichment` with no budget is saved as its band.

    Raises
    ------
    ValueError
        If the file is damaged or too new, or if it needs one of the objects above and did not get the same.
    """
    given = UsersObjects(mean, design_distribution, service_distribution, distribution)
    with Path(path).open("rb") as stream:
        content = read_content(stream, str(path), given)
    if "campaign" in content:
        return ReliabilityStudy.of(content["campaign"])
    if "waves" in content:
        return MatchingStudy.of(content["waves"])
    if "schedule" in content:
        return Enrichment.of(Progress(content["band"] or content["opening"], content["promise"], content["schedule"]))
    return result_of(**content)

"""From the options of `Enrichment.start` to a study that has no run yet."""

from dataclasses import replace
from typing import Any

import numpy as np

from uqbands.conformal.plans import Split
from uqbands.data.crash_codes import CrashCodes
from uqbands.data.design import Design
from uqbands.data.outputs import Response, limits_of
from uqbands.data.run_log import Additions, RunLog
from uqbands.data.table import Names, Table
from uqbands.means.gp.process import GaussianProcess
from uqbands.plugin.algorithm import checked_method
from uqbands.plugin.fields.meshes import mesh_of
from uqbands.protocols import Recipe
from uqbands.studies.planning.opening import Opening


def unique_names(given: Any, owner: str) -> Names:
    names = (given,) if isinstance(given, str) else tuple(map(str, given))
    return Table(np.empty((0, 1)), names, owner).names_or("Y")


def response_of(outputs: Any, limits: Any, mesh: Any) -> Response:
    names = unique_names(() if outputs is None else outputs, "outputs")
    return Response(names, limits_of(limits, names), None if mesh is None else mesh_of(mesh))


def recipe_of(method: Any, mean: Any, calibration: Any, level: float, seed: int, mesh: Any) -> Recipe:
    if not (mean is None or (isinstance(mean, GaussianProcess) and isinstance(mean.kernel, str))):
        raise ValueError(
            "a study that starts with no run takes a GaussianProcess with a named kernel. For any other mean, fit a "
            "band on some first runs, and go on with Enrichment.resume"
        )
    if mesh is not None and method is not None:
        raise ValueError("a field has one method: leave method= out")
    if isinstance(calibration, Split) and (calibration.fraction or calibration.inputs is not None):
        raise ValueError("the study's last runs calibrate, so its Split takes no fraction and no runs of its own")
    method = checked_method(method, mean, calibration)
    return Recipe(method, (method.resolve_mean(mean, GaussianProcess()),), level, seed)


def opening_of(design: Design, response: Response, failed: Any, recipe: Recipe) -> Opening:
    design = replace(design, crash_codes=CrashCodes.stated(failed, 1))
    return Opening(design, recipe, Additions(RunLog.empty(len(design.inputs), 1))).expecting(response)

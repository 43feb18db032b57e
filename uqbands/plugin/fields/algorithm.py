"""Runs whose output is a curve or a field in, a calibrated band out."""

from dataclasses import replace
from typing import Any

from uqbands.conformal.plans import Calibration, Split
from uqbands.data.crash_codes import CrashCodes
from uqbands.data.options import check_choice
from uqbands.data.outputs import Response, limits_of
from uqbands.data.table import with_text
from uqbands.fields.method import Modes
from uqbands.front_end import option
from uqbands.means.fidelity import MultiFidelity
from uqbands.means.gp.process import GaussianProcess
from uqbands.plugin.algorithm import BandAlgorithm

from .reading import Told, further_fields, read_fields
from .result import FieldBandResult


class FieldBandAlgorithm(BandAlgorithm):
    """Fit a surrogate to runs whose output is a curve or a field, and a band that holds whole new fields.

    Parameters
    ----------
    X : ot.Sample, array or DataFrame of shape (n, d)
        The runs' inputs.
    Y : ot.ProcessSample, array of shape (n, nodes) or (n, nodes, components), or list of n runs
        Their fields. A run in a list may have time steps of its own, as an `ot.Field` or a pandas object indexed by
        time. It may also be a mesh file or a `meshio.Mesh`, or None if it crashed. A node that is empty in every run is
        masked. A run has failed if any other value is missing, or marks a crash.
    mesh : ot.Mesh, array_like of shape (nodes,) or (nodes, dimension), or path, optional
        The nodes of an array. By default they are a DataFrame's column labels, if those are numbers, or else 0, 1, 2...
        For runs with their own steps it is the common grid, which by default follows those steps. For mesh files that
        deform, it is the file whose shape the band is shown on.
    level : float
        The probability that a new field lies inside the band at every node at once.
    pointwise : bool
        Cover each node separately at the level, which gives a narrower band.
    names : str or sequence of str, optional
        Those of the components. For mesh files, the arrays to read.
    ends_early : bool, optional
        Whether a run that stops before the others has ended at an event, or else has crashed. The time of its end is
        then one more component, named "end". By default it has ended, unless it is padded with NaN and `drop_failed` is
        set.
    mean : GaussianProcess or MultiFidelity, optional
        The model of each principal mode's coefficient. `MultiFidelity` adds a coarser code's fields, on the same mesh.
    calibration : Split or CVPlus, optional
        By default CV+ up to 400 runs. A `Split` may hold separate calibration runs, with fields as its outputs.
    standard_errors : float, array_like or ot.ProcessSample, optional
        The known errors, which are taken to be independent between cells: one number, or an array of shape (n,),
        (n, nodes), (n, 1, components) or (n, nodes, components).
    **options : dict
        `limits`, `side`, `confidence`, `design_distribution`, `service_distribution`, `groups`, `categorical`, `by`,
        `train_only`, `design`, `failed`, `drop_failed`, `seed`, `n_jobs` and `progress`, as in `BandAlgorithm`.

    References
    ----------
    Diquigiovanni, Fontana and Vantini (2022), Conformal prediction bands for multivariate functional data, Journal of
    Multivariate Analysis 189.

    Examples
    --------
    >>> import numpy as np
    >>> import uqbands
    >>> x, times = np.random.default_rng(0).uniform(1, 2, size=(30, 1)), np.linspace(0, 3, 50)
    >>> algorithm = uqbands.FieldBandAlgorithm(x, x * np.sin(times), times, calibration=uqbands.Split())
    >>> algorithm.run()
    >>> print(f"{algorithm.getResult().computeMaximum([1.5])[0, 1]:.2f}")
    1.50
    """

    _result_type = FieldBandResult

    def __init__(
        self,
        X: Any,
        Y: Any,
        mesh: Any = None,
        level: float = 0.9,
        *,
        pointwise: bool = False,
        names: Any = None,
        ends_early: bool | None = None,
        mean: GaussianProcess | MultiFidelity | None = None,
        calibration: Calibration | None = None,
        standard_errors: Any = None,
        **options: Any,
    ) -> None:
        check_choice("pointwise", pointwise, (False, True))
        if "method" in options or "simultaneous" in options:
            raise ValueError(
                "a field has one method, and its band holds all nodes at once unless pointwise=True: leave method= "
                "and simultaneous= out"
            )
        if not isinstance(mean, GaussianProcess | MultiFidelity | None) or getattr(mean, "share", None):
            raise ValueError(
                "a field's mean is fitted to one principal mode at a time, so mean= must be a GaussianProcess() "
                "without share=True, or MultiFidelity(X_coarse, Y_coarse)"
            )
        check_choice("ends_early", ends_early, (None, False, True))
        told = Told(ends_early, options.get("drop_failed", False), options.get("limits"), options.get("failed"))
        cells = read_fields(Y, mesh, names, inputs := with_text(X, "X"), told)
        names = cells.components
        if cells.mesh.has_end:
            if standard_errors is not None:
                raise ValueError(
                    f"runs that end early cannot have {option('standard_errors=')}, since those of their ends are not "
                    "known: leave them out, and the band learns the noise"
                )
            first, last = cells.mesh.vertices[[0, -1], 0]  # if some run gets to the last, none is followed further
            of_end = first, last if (cells.values[:, -1] == last).any() else None
            options["limits"] = dict(enumerate([*limits_of(told.limits, names[:-1]).T.tolist(), of_end]))
        response = Response(names, limits_of(options.get("limits"), names), cells.mesh)
        if isinstance(mean, MultiFidelity):
            if mean.code_count > 1:
                raise ValueError("a band on curves or fields takes one coarse code: give the best of them")
            mean = replace(mean, Y_coarse=further_fields(mean.X_coarse, mean.Y_coarse, response, "coarse"))
        if isinstance(calibration, Split) and calibration.inputs is not None:
            codes = CrashCodes.stated(told.failed, len(names))
            given = further_fields(calibration.inputs, calibration.outputs, response, "calibration", codes)
            calibration = replace(calibration, outputs=given)
        options |= {"level": level, "mean": mean, "calibration": calibration, "standard_errors": standard_errors}
        super().__init__(inputs, cells, method=Modes(len(names)), simultaneous=not pointwise, **options)

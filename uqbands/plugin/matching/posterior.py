"""The inputs that measurements leave possible."""

import warnings
from html import escape
from typing import Any

import numpy as np
import openturns as ot

from uqbands.conformal.cautions import ExtrapolationWarning
from uqbands.data.categories import with_known_codes
from uqbands.data.options import check_count
from uqbands.data.provenance import Provenance
from uqbands.data.repeats import seen_rows
from uqbands.data.runs import MAX_SIZES
from uqbands.data.table import Names, listed
from uqbands.numerics.arrays import Array, Mask
from uqbands.numerics.parallel import one_blas_thread
from uqbands.plugin.fields.meshes import process_sample
from uqbands.plugin.samples import to_sample
from uqbands.reporting.graphs import grid
from uqbands.reporting.matching import graphs, record, text
from uqbands.reporting.record import About
from uqbands.storage.guard import PathLike
from uqbands.studies.matching.calibration import Match
from uqbands.studies.matching.findings import Findings
from uqbands.studies.matching.measurements import Probes
from uqbands.studies.matching.proof import beyond_the_runs

from .measurements import conditions_of
from .readings import named_table

MAX_PREDICTIONS = 100_000
_ROUNDING = 1e-9  # of an input's size


class MisfitWarning(UserWarning):
    """No inputs reproduce the measurements within their errors."""


class Posterior:
    """What measurements say of the unknown inputs. `computePosterior` and `MatchingStudy` return one, and it prints.

    The region, the intervals and the predictions are calibrated. The sample, and what is read from it, are not.

    Attributes
    ----------
    names : tuple of str
        The unknown inputs, in the band's order.
    level : float
        The probability that the region holds the true inputs. Each interval and each prediction has it separately.
    worst_case : float
        What is proven of that: `level` for a split, less for CV+, and 0 if the text says why nothing is.
    is_consistent : bool
        False if no inputs reproduce the measurements within their errors. Nothing else then holds.
    p_value : float
        About how often sound measurements fit as badly. It is never under 1/(calibration runs + 1), and is 1
        for any fit with a χ² of 4 or less.
    interval : ot.Interval
        Each input's bounds.
    best : ot.Point
        The posterior's highest peak, in the prior's normal scores: an undetermined input is near its median.
    tolerance : dict of float
        For each output, the standard deviation of the simulator's own error, as it was stated or learned.
    """

    def __init__(self, match: Match, provenance: Provenance, units: Names, waves: text.WaveCount | None = None) -> None:
        self.match, self.provenance, self.units, setting = match, provenance, units, match.setting
        self._design, self._law, self._probes = setting.band.design, setting.law, setting.measurements.probes
        self._subject = text.Subject(findings := Findings(match), provenance, units, waves)
        self.names, self.level = self._law.names, self._subject.level
        with one_blas_thread():
            self.tolerance = dict(zip(self._design.output_names, setting.tolerances.tolist(), strict=True))
            self.worst_case, self.p_value = findings.proof.worst_case, match.p_value
            self.interval, self.best = ot.Interval(*match.intervals.tolist()), ot.Point(findings.best)
        self.is_consistent = match.is_consistent
        if not self.is_consistent:
            warnings.warn(text.misfit(self._subject), MisfitWarning, stacklevel=3)

    def __repr__(self) -> str:
        return text.summary(self._subject)

    def _repr_html_(self) -> str:
        return f"<pre style='white-space: pre-wrap'>{escape(repr(self))}</pre>"

    @property
    def size(self) -> float:
        """About the share of the prior that the region takes."""
        return self._subject.findings.size

    @property
    def undetermined(self) -> Names:
        """The inputs of whose prior the measurements rule out under a third, taken alone."""
        return tuple(self.names[place] for place in self._law.random[self._subject.findings.is_undetermined])

    def contains(self, points: Any) -> Mask:
        """Tell which points lie in the region, which the measurements do not rule out.

        Parameters
        ----------
        points : ot.Sample, array or DataFrame of shape (m, unknowns), or one point
            Values of the unknown inputs. A dict or named columns are matched by name.

        Returns
        -------
        ndarray of bool of shape (m,)
            False also where the prior has no mass.
        """
        law, columns = self._law, self._subject.columns
        table = named_table(points, "the sample of points", len(columns)).matched(self.names, len(columns))
        x = with_known_codes(table, columns).finite().values
        with one_blas_thread():
            u, sizes = law.standard(x), np.abs(law.marginal_quantiles(-1, 1)).max(axis=1)
            is_possible = (np.abs(law.physical(u) - x) <= _ROUNDING * sizes).all(axis=1)
            return is_possible & self.match.contains(u) if len(x) else is_possible

    def getSample(self, size: int, seed: int = 0) -> ot.Sample:
        """Draw from the posterior, widened so that it agrees with the region.

        Parameters
        ----------
        size : int
            How many points. Past the sampler's own number, some repeat.
        seed : int
            Fixes which are taken.

        Returns
        -------
        ot.Sample of shape (size, unknowns)
            The points, which OpenTURNS can propagate.
        """
        check_count("size", size, 1, 10 * MAX_SIZES["runs"])
        check_count("seed", seed, 0, 2**32 - 1)
        sample = self._subject.findings.sample
        return to_sample(sample[np.resize(np.random.default_rng(seed).permutation(len(sample)), size)], self.names)

    def conditions_in(self, given: Any) -> Array:
        """Return new conditions as rows of all the inputs, with NaN for the unknown ones."""
        probes, design = self._probes, self._design
        if given is None:
            return probes.conditions
        if not probes.has_conditions:
            raise ValueError("every input was unknown, so there is no condition to change: leave the conditions out")
        known = np.flatnonzero(~probes.is_unknown).tolist()
        names = tuple(design.input_names[place] for place in known)
        conditions = conditions_of(given, design.inputs, known)
        if (np.isnan(conditions[0]) != probes.is_unknown).any():
            raise ValueError(f"the conditions must give {listed(names, 30)}, and no other input")
        if self._subject.waves is not None:
            is_run = seen_rows(design.x[:, known], conditions[:, known])
            if not is_run.all():
                raise ValueError(
                    f"the study made no run at {self._subject.condition(conditions[is_run.argmin()])}, so it cannot "
                    "bound the outputs there: list such a condition when the study starts, with NaN as its measurement"
                )
        elif (is_beyond := beyond_the_runs(design, conditions)).any():
            where = self._subject.condition(conditions[is_beyond.argmax()])
            message = f"no run was made near {where}, so no run checks the bounds there"
            warnings.warn(message, ExtrapolationWarning, stacklevel=3)
        return conditions

    def predict(self, conditions: Any = None) -> tuple[Any, Any, Any]:
        """Predict every output of the measured system, with bounds that hold each value at the level.

        They allow for the inputs, for the surrogate and for any tolerance, but not for a new measurement's error.

        Parameters
        ----------
        conditions : dict, ot.Sample, array or DataFrame of shape (m, known inputs), optional
            By default each distinct one that was measured, in rising order.

        Returns
        -------
        best, lower, upper : ot.Sample of shape (m, outputs), or ot.ProcessSample of size m
            For a field, the level holds at each node separately.

        Raises
        ------
        ValueError
            For a study, if it made no run at a condition.

        Warns
        -----
        ExtrapolationWarning
            If a condition lies beyond the band's runs.
        """
        response, rows = self._design.response, self.conditions_in(conditions)
        cells = self.predicted_cells(rows)
        if response.mesh is None:
            best, lower, upper = (to_sample(values, response.names) for values in cells)
        else:
            best, lower, upper = (process_sample(response.mesh, values, response.names) for values in cells)
        return best, lower, upper

    def predicted_cells(self, conditions: Array) -> Array:
        """Return (3, conditions, cells)."""
        response = self._design.response
        check_count("the number of values to predict", len(conditions) * len(response.cell_names), 1, MAX_PREDICTIONS)
        with one_blas_thread():
            found = self.match.predictions(Probes.everywhere(conditions, response.nodes, len(response.names)))
        return found.reshape(3, len(conditions), -1)

    def getDiagnostics(self) -> dict[str, Any]:
        """Return the sampler's diagnostics. The region and the intervals do not depend on it.

        Returns
        -------
        dict
            Its ``walkers``, ``steps``, ``acceptance``, ``effective_size``, ``r_hat``, ``temperature`` (which divides
            the log-likelihood) and whether it has ``converged``; and the ``modes``, each with its inputs and its share.
        """
        return record.diagnostics(self._subject)

    def drawPairs(self) -> ot.GridLayout:
        """Draw the sample for each pair of inputs, and each one's density with its prior and its interval.

        Returns
        -------
        ot.GridLayout
            Of up to eight inputs, the best determined.
        """
        return graphs.as_layout(graphs.pairs(self._subject))

    def drawFit(self) -> ot.Graph | ot.GridLayout:
        """Draw the measurements against the surrogate at the best point, and their residuals.

        Returns
        -------
        ot.Graph or ot.GridLayout
            A graph for each output that was measured along a curve or a condition, and one of all the residuals.
        """
        return grid(graphs.fit(self._subject), columns=2)

    def getFigures(self) -> dict[str, Any]:
        """Return all that the report says.

        Returns
        -------
        dict
            Plain data that `json` can write.
        """
        return record.record(self._subject)

    def writeReport(
        self,
        path: PathLike,
        title: str | None = None,
        *,
        study: str | None = None,
        data: Any = None,
        simulator: Any = None,
    ) -> None:
        """Write one self-contained HTML page.

        Parameters
        ----------
        path : str or path
            The file to write. One that may hold runs is never replaced.
        title : str, optional
            The page's heading. By default it names the unknown inputs.
        study : str, optional
            The study's name, for the page's header.
        data : str, optional
            Where the measurements come from.
        simulator : str or ExternalCode, optional
            The simulator's name and version. By default, those that were recorded with the runs.
        """
        from uqbands.reporting.report import write_matching_report

        write_matching_report(path, self._subject, About(title, study, data, simulator))

"""What a fitted band offers, whatever its response."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import openturns as ot

from uqbands.conformal.cautions import DomainWatch, ExtrapolationWarning, suspect_numbers
from uqbands.conformal.guarantee import Guarantee, guarantee_of
from uqbands.conformal.predictor import Predictor
from uqbands.data.options import check_count
from uqbands.data.table import Table, chosen_output, position
from uqbands.numerics.arrays import Array, Mask
from uqbands.plugin.adapters.fitted import framed
from uqbands.plugin.laws.transform import UnusableCopula, law_of
from uqbands.plugin.matching.posterior import Posterior
from uqbands.plugin.matching.priors import match_of
from uqbands.plugin.samples import draw_inputs, input_law, to_sample
from uqbands.plugin.saving import write_band
from uqbands.plugin.service import ServiceRatio
from uqbands.plugin.studies.learning_curve import LearningCurve
from uqbands.plugin.studies.population import sampler_of
from uqbands.plugin.studies.sensitivity import Question, ShapleyEffects, SobolIndices
from uqbands.protocols import Facts
from uqbands.reporting import graphs
from uqbands.reporting.summary import html_summary, plain_summary
from uqbands.storage.guard import PathLike
from uqbands.studies.extreme import Extreme
from uqbands.studies.planning.proposals import Target, guide_of, propose
from uqbands.studies.propagation import MAX_POINTS, Study
from uqbands.studies.rare.law import Law

if TYPE_CHECKING:
    from uqbands.export.writing import Export

KEEP: Any = object()  # the default of an option for which None has a meaning


class CalibratedBand:
    """What a band offers whatever its response is. A subclass gives its values OpenTURNS' types."""

    predictor: Predictor
    _watch: DomainWatch

    def __repr__(self) -> str:
        return plain_summary(self.predictor)

    def _repr_html_(self) -> str:
        return html_summary(self.predictor)

    def _output(self, output: int | str) -> int:
        return position(output, self.predictor.design.output_names)

    def _watched(self, X: Any) -> Table:
        points = self.predictor.points(X)
        self._watch.check(points)
        self._watch.warn()
        return points

    def _bounds(self, points: Table, level: float | None, standard_errors: Any) -> Array:
        predictor = self.predictor.at(level)
        values = predictor.bounds(points.values, errors=predictor.errors(standard_errors, points))
        if predictor.promise.service and (endless := np.isinf(values[predictor.sides[0]]).any(axis=1).sum()):
            message = f"the band is infinite at {endless:,} of {len(points):,} points: too few runs are like them"
            warnings.warn(message, ExtrapolationWarning, stacklevel=3)
        return values

    def _with_side(self, side: int, level: float | None) -> Predictor:
        if side not in self.predictor.sides:
            raise ValueError(
                f"this band has only its {self.predictor.promise.side} bound: use recalibrate(side='both')"
            )
        return self.predictor.at(level)

    def _recalibrated(self, given: dict[str, Any], confidence: Any, by: Any, drawn: Any, served: Any) -> Self:
        """Keep the options that are None among those `given`, and `KEEP` among the others."""
        design, kept = self.predictor.design, self.predictor.promise
        changes = {name: value for name, value in given.items() if value is not None}
        if confidence is not KEEP:
            changes["confidence"] = confidence
        if by is not KEEP:
            changes["by"] = None if by is None else position(by, design.input_names, "input")
        if drawn is not KEEP or served is not KEEP:
            if isinstance(kept.service, ServiceRatio):  # keep the law that is not given, unless the other is None
                served = kept.service.service_law if served is KEEP and drawn is not None else served
                drawn = kept.service.design_law if drawn is KEEP and served is not None else drawn
            changes["service"] = ServiceRatio.of(design, *(None if law is KEEP else law for law in (drawn, served)))
        return type(self)(self.predictor.band, replace(kept, **changes))  # type: ignore[call-arg]

    def _study(self, extreme: Extreme, distribution: Any, confidence: float, size: int, seed: int) -> Study:
        check_count("size", size, 100, MAX_POINTS)
        names = self.predictor.design.input_names
        points = draw_inputs(self.predictor.design, distribution, size, seed)

        def law() -> Law | None:
            try:
                found = law_of(input_law(distribution, names, "distribution"), names)
                return found if found and len(found.steps) < found.dimension else None
            except UnusableCopula:  # plain Monte Carlo can still draw from it
                return None

        return Study(extreme, confidence, points, law, seed)

    def getLevel(self) -> float:
        """Return the level that other methods use when given none.

        Returns
        -------
        float
            The coverage that the band aims at.
        """
        return self.predictor.promise.level

    def getGuarantee(self, level: float | None = None) -> Guarantee:
        """Return what is promised, and under which assumptions.

        Parameters
        ----------
        level : float, optional
            The coverage. By default the band's.

        Returns
        -------
        Guarantee
            It prints as plain sentences.
        """
        return guarantee_of(self.predictor.at(level))

    def getChoices(self, output: int | str = 0) -> Facts:
        """Return what the fit chose, such as its kernels, lengthscales and width.

        Parameters
        ----------
        output : int or str
            An output's number or name. A field's components share one model.

        Returns
        -------
        dict
            Text, numbers or lists of numbers, by label.
        """
        block = self.predictor.design.response.block_of(self._output(output))
        return dict(self.predictor.band.outputs[block].final.describe())

    def isOutsideDomain(self, X: Any) -> Mask:
        """Mark the points that lie beyond the runs, in a gap among them, off a sweep's axes, or where runs crash.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (m, d)
            The points.

        Returns
        -------
        ndarray of bool of shape (m,)
            True where the band promises nothing.
        """
        return self.predictor.outside(self.predictor.points(X).values)

    def computeCrashProbability(self, X: Any) -> ot.Sample:
        """Return the probability that a run fails, as learned from the runs that did.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (m, d)
            The points.

        Returns
        -------
        ot.Sample of shape (m, 1)
            An estimate, with no guarantee.
        """
        return to_sample(self.predictor.crash_chance(self.predictor.points(X).values)[:, None], ["crash_probability"])

    def getSuspectRuns(self, output: int | str | None = None) -> ot.Indices:
        """Return the runs that look like outliers. They still calibrate.

        Parameters
        ----------
        output : int or str, optional
            An output's number or name. By default all. A field is judged as a whole.

        Returns
        -------
        ot.Indices
            Their row numbers or, for a study's band, their ids.
        """
        band = self.predictor.band
        blocks = range(len(band.outputs)) if output is None else [band.design.response.block_of(self._output(output))]
        return ot.Indices(sorted({int(row) for block in blocks for row in suspect_numbers(band, block)}))

    def getCategories(self) -> dict[str, dict[Any, float]]:
        """Return the codes that stand for categories in Samples and Functions.

        Returns
        -------
        dict of dict
            The codes, by input and then by category.
        """
        return {column.name: column.codes for column in self.predictor.design.categories.values()}

    def decode(self, X: Any) -> Any:
        """Return points, such as proposed runs, with each category's text in place of its code.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (m, d)
            The points.

        Returns
        -------
        DataFrame of shape (m, d)
            The same points.
        """
        inputs, names = self.predictor.design.inputs, self.predictor.design.input_names
        return framed(self.predictor.points(X).values, names, [column.labels for column in inputs])

    def drawCrashes(self) -> ot.Graph | ot.GridLayout:
        """Draw the runs that crashed and those that succeeded, along the inputs that tell them apart.

        Returns
        -------
        ot.Graph or ot.GridLayout
            The probability of a crash along one input, and the runs in the plane of two.
        """
        return graphs.grid(graphs.crash_graphs(self.predictor))

    def proposeRuns(
        self,
        count: int,
        distribution: Any = None,
        *,
        threshold: float | None = None,
        output: int | str | None = None,
        seed: int = 0,
    ) -> ot.Sample:
        """Return the batch that would most narrow the band. `Enrichment` does so and keeps the guarantee for you.

        Parameters
        ----------
        count : int
            How many.
        distribution : ot.Distribution, or a table of shape (candidates, d), optional
            Where the band matters. By default, uniform over the runs' ranges, whole numbers and categories.
        threshold : float, optional
            Narrow the band where the output may cross this value, not overall.
        output : int or str, optional
            By default all outputs. A threshold is that of one.
        seed : int
            Fixes the candidates.

        Returns
        -------
        ot.Sample of shape (count, d)
            The points.
        """
        design = self.predictor.design
        if not (self.predictor.band.plan.calibration.holds_runs_out or design.has_runs_set_aside or design.is_pooled):
            warnings.warn(
                "under CV+ every run calibrates, so runs proposed from this fit void the guarantee of the next one: "
                "use uqbands.Enrichment.resume",
                stacklevel=2,
            )
        place = None if output is None and threshold is None else chosen_output(output, design.output_names)
        sampler = None if distribution is None else sampler_of(design, distribution)
        points = propose(guide_of(self.predictor, design), count, sampler, Target(threshold, place), seed, design.x[:0])
        return to_sample(points, design.input_names)

    def computeLearningCurve(self, output: int | str | None = None) -> LearningCurve:
        """Predict how the band would narrow with more runs, drawn like those so far.

        Parameters
        ----------
        output : int or str, optional
            The output, or a field's component. It is needed if there are several.

        Returns
        -------
        LearningCurve
            It prints as plain sentences, and its `runs_for` says how many runs a width needs.
        """
        return LearningCurve(self.predictor, self.predictor.design.response.meant(output, "output"))

    def computeSobolIndices(
        self,
        distribution: Any,
        groups: Any = None,
        second_order: bool = False,
        *,
        output: int | str | None = None,
        confidence: float = 0.9,
        size: int | None = None,
        seed: int = 0,
    ) -> SobolIndices:
        """Return first-order and total indices, with intervals that allow for the metamodel's error.

        Parameters
        ----------
        distribution : ot.Distribution or Laws
            The law of the inputs. They must be independent, except within a group.
        groups : dict of lists, or list of lists, optional
            Inputs that count as one, by name or number. Any other input stands alone.
        second_order : bool
            Also give the index of each pair's interaction, from the same points.
        output : int or str, optional
            The output, or a field's component. It is needed if there are several.
        confidence : float
            That of the intervals.
        size : int, optional
            The mean is evaluated at about ``size × (groups + 1)`` points. By default 16,384, and 4,096 for a field.
        seed : int
            Fixes those points.

        Returns
        -------
        SobolIndices
            The indices and their intervals. A field has them at each node, and summed over its mesh.
        """
        return SobolIndices(Question.of(self, distribution, groups, output, confidence, size, seed), second_order)

    def computeShapleyEffects(
        self,
        distribution: Any,
        groups: Any = None,
        *,
        output: int | str | None = None,
        confidence: float = 0.9,
        size: int | None = None,
        seed: int = 0,
    ) -> ShapleyEffects:
        """Share the output's variance among inputs that may be dependent, with intervals as for Sobol' indices.

        Parameters
        ----------
        distribution : ot.Distribution or Laws
            The law of the inputs, with any copula that has a Rosenblatt transform.
        groups : dict of lists, or list of lists, optional
            Inputs that count as one, by name or number. Any other input stands alone.
        output : int or str, optional
            The output, or a field's component. It is needed if there are several.
        confidence : float
            That of the intervals.
        size : int, optional
            The mean is evaluated at about ``size × (groups + 1)`` points. By default 16,384, and 4,096 for a field.
        seed : int
            Fixes those points.

        Returns
        -------
        ShapleyEffects
            The effects and their intervals. A field has them at each node, and summed over its mesh.
        """
        return ShapleyEffects(Question.of(self, distribution, groups, output, confidence, size, seed))

    def computePosterior(
        self,
        prior: Any,
        measured: Any,
        standard_errors: Any,
        conditions: Any = None,
        level: float = 0.9,
        *,
        tolerance: Any = None,
        seed: int = 0,
    ) -> Posterior:
        """Find the inputs that reproduce measurements, in a region that is calibrated on the held-out runs.

        Parameters
        ----------
        prior : ot.Distribution, Laws or None
            That of the inputs which are no conditions. With None they are uniform over the runs' ranges.
        measured : dict, ot.Sample, array or DataFrame of shape (m, outputs), or a field's values
            A row for each condition or repeat, with NaN for what is missing. Named columns may be some of the outputs,
            and may include the conditions. For a field, give its values at the nodes, an `ot.Field`, or a table that
            has the mesh's coordinates too.
        standard_errors : float, dict, array_like, ot.CovarianceMatrix or None
            One for all, for each output or for each measurement. A covariance matrix lists the measurements row by
            row. With None they are estimated from repeats.
        conditions : dict, ot.Sample, array or DataFrame of shape (m, known inputs), optional
            The inputs that are known. Without names, they are those that the prior lacks, or else the last.
        level : float
            The probability that the region holds the true inputs.
        tolerance : float, dict or "learn", optional
            The standard deviation of the simulator's own error, for all outputs or for each.
        seed : int
            Fixes every random choice.

        Returns
        -------
        Posterior
            It prints as plain sentences.

        Raises
        ------
        ValueError
            If a measurement names no output or has no error, or if the prior or a condition lies outside the design.

        Warns
        -----
        MisfitWarning
            If no inputs reproduce the measurements within their errors.
        """
        return Posterior(
            *match_of(self.predictor, prior, measured, standard_errors, conditions, level, tolerance, seed)
        )

    def save(self, path: PathLike) -> None:
        """Write the band to one file, without pickle. A failed write leaves any earlier file whole.

        Parameters
        ----------
        path : str or path-like
            The file, which `load` opens.

        Raises
        ------
        ValueError
            If the file exists and holds finished runs that this band lacks.
        """
        write_band(path, self.predictor.band, self.predictor.promise)

    def export(self, path: PathLike, level: float | None = None) -> Export:
        """Write this very band for someone with no Python, in the form that the file's suffix names.

        Each form gives the mean, both bounds and the flag of `isOutsideDomain`. It holds the names, the units, the
        categories, the guarantee and some points to check it at. The runs can be read from it.

        Parameters
        ----------
        path : str or path-like
            ``.c`` for C99, with a header beside it; ``.onnx``; ``.fmu``; or ``.html`` for a page with sliders. It may
            replace an earlier export, and no other file.
        level : float, optional
            The coverage, which the export cannot change. By default the band's.

        Returns
        -------
        Export
            It prints its size, its cost a call, and how to get a smaller one.

        Raises
        ------
        ValueError
            If the band has your own model as its mean, is for service conditions, or has over 20 million numbers.
        ModuleNotFoundError
            If the extra ``onnx`` or ``fmu`` is needed, and not installed.
        """
        from uqbands.export.writing import export

        return export(self.predictor.at(level), path)

"""A fitted band, as an OpenTURNS metamodel result."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import openturns as ot

from uqbands.conformal import predictive
from uqbands.conformal.band import Band
from uqbands.conformal.domain import ExtrapolationWarning
from uqbands.conformal.guarantee import Guarantee, guarantee_of
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.promise import LOWER, UPPER, Promise
from uqbands.conformal.suspects import suspect_rows
from uqbands.data.options import check_count, check_probability
from uqbands.data.table import meant_output, position
from uqbands.numerics.arrays import Array, Mask
from uqbands.numerics.parallel import one_blas_thread
from uqbands.protocols import Facts
from uqbands.reporting import graphs
from uqbands.reporting.summary import html_summary, plain_summary
from uqbands.storage.atomic import PathLike
from uqbands.studies.propagation import MOST_POINTS, Propagation, Study
from uqbands.studies.proposals import propose
from uqbands.studies.rare.law import Law

from .adapters.fitted import framed
from .functions import BandFunction, SmoothBound, bound_names
from .pickling import mean_of
from .samples import WITH_ADAPTIVE_RUNS, discrete_law, draw_inputs, input_law, to_sample
from .saving import band_bytes, band_from_bytes, write_band
from .service import ServiceRatio
from .studies.laws import UnusableCopula, law_of
from .studies.sensitivity import SobolIndices

_KEEP: Any = object()


class BandResult(ot.MetaModelResult):
    """A surrogate with its calibrated band. `BandAlgorithm` and `load` return one.

    ``getMetaModel()`` is the mean. Points may be an `ot.Sample`, an array or a DataFrame; named columns are matched by
    name. An output may be given by its number or its name. ``BandResult()`` is an empty one, for `ot.Study.fillObject`.
    """

    def __init__(self, band: Band | None = None, promise: Promise | None = None) -> None:
        if band is None or promise is None:
            super().__init__()
            return
        design = band.design
        runs = to_sample(design.x, design.input_names), to_sample(design.y, design.output_names)
        if design.adaptive.any() or design.pattern.flaw == "adaptive":
            runs[0].setName(WITH_ADAPTIVE_RUNS)
        super().__init__(*runs, BandFunction(Predictor(band, promise)).wrapped())

    @property
    def predictor(self) -> Predictor:
        return mean_of(self).predictor

    @property
    def _band(self) -> Band:
        return self.predictor.band

    @property
    def _promise(self) -> Promise:
        return self.predictor.promise

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, band_bytes(self._band, self._promise), self.getName()

    def __setstate__(self, name: str) -> None:
        self.setName(name)

    def __copy__(self) -> BandResult:
        copy = type(self)(self._band, self._promise)
        copy.setName(self.getName())
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> BandResult:
        return self.__copy__()  # a band never changes

    def __repr__(self) -> str:
        return plain_summary(self.predictor)

    def __str__(self, offset: str = "") -> str:
        return repr(self)

    def _repr_html_(self) -> str:
        return html_summary(self.predictor)

    def _repr_markdown_(self) -> None:
        """Leave notebooks to the HTML."""

    def _output(self, output: int | str) -> int:
        return position(output, self._band.design.output_names)

    def getLevel(self) -> float:
        """Return the level that other methods use when given none."""
        return self._promise.level

    def getGuarantee(self, level: float | None = None) -> Guarantee:
        """Return what is promised, and under which assumptions."""
        return guarantee_of(self.predictor.at(level))

    def getChoices(self, output: int | str = 0) -> Facts:
        """Return what the fit chose for an output (kernels, lengthscales, width), by label."""
        return dict(self._band.outputs[self._output(output)].final.describe())

    def getLowerBound(self, level: float | None = None, *, smooth: bool = False) -> ot.Function:
        """Return the lower bound, with its gradient and Hessian. `smooth` is as in `getUpperBound`."""
        return self._bound_function(LOWER, level, smooth)

    def getUpperBound(self, level: float | None = None, *, smooth: bool = False) -> ot.Function:
        """Return the upper bound, with its gradient and Hessian.

        A CV+ bound has kinks, on which FORM's solvers can stall. `smooth` rounds them, which moves the bound either way
        by a few percent of the band's width: the guarantee is for the exact one.
        """
        return self._bound_function(UPPER, level, smooth)

    def _bound_function(self, side: int, level: float | None, smooth: bool) -> ot.Function:
        if side not in self.predictor.sides:
            raise ValueError(f"this band has only its {self._promise.side} bound: use recalibrate(side='both')")
        return (SmoothBound if smooth else BandFunction)(self.predictor.at(level), side).wrapped()

    def computeBounds(
        self, X: Any, level: float | None = None, standard_errors: Any = None
    ) -> tuple[ot.Sample, ot.Sample]:
        """Return the lower and the upper bounds at the points `X`, at any level and with no refit.

        If the runs had `standard_errors`, give the new runs' too: without them the band is for the noise-free value.
        It warns, once, of points far outside the design or where runs crash, and counts any infinite bounds.
        """
        mean = mean_of(self)
        points, predictor = mean.predictor.points(X, standard_errors), mean.predictor.at(level)
        values = predictor.bounds(points.values)
        mean.watch.check(points)
        mean.watch.warn()
        if predictor.promise.service and (endless := np.isinf(values[predictor.sides[0]]).any(axis=1).sum()):
            message = f"the band is infinite at {endless:,} of {len(points):,} points: too few runs are like them"
            warnings.warn(message, ExtrapolationWarning, stacklevel=2)
        lower, upper = (to_sample(values[side], bound_names(predictor.design, side)) for side in (LOWER, UPPER))
        return lower, upper

    def isOutsideDomain(self, X: Any) -> Mask:
        """Mark the points that lie beyond the runs, in a gap among them, off a sweep's axes, or where runs crash."""
        return self.predictor.outside(self.predictor.points(X).values)

    def computeCrashProbability(self, X: Any) -> ot.Sample:
        """Return the chance that a run fails at each point, as learned from those that `drop_failed` left out."""
        return to_sample(self.predictor.crash_chance(self.predictor.points(X).values)[:, None], ["crash_probability"])

    def getSuspectRuns(self, output: int | str | None = None) -> ot.Indices:
        """Return the row numbers of the runs that look bad, on one output or on any. They still calibrate."""
        outputs = range(len(self._band.outputs)) if output is None else [self._output(output)]
        return ot.Indices(sorted({int(row) for own in outputs for row in suspect_rows(self._band, own)}))

    def getCategories(self) -> dict[str, dict[Any, float]]:
        """Return the codes that Samples and Functions use, by input and then by category."""
        return {column.name: column.codes for column in self._band.design.categories.values()}

    def decode(self, X: Any) -> Any:
        """Return points, such as proposed runs, as a DataFrame with the categories' own text."""
        design = self._band.design
        return framed(self.predictor.points(X).values, design.input_names, [own.labels for own in design.inputs])

    def recalibrate(
        self,
        *,
        level: float | None = None,
        side: str | None = None,
        confidence: float | None = _KEEP,
        simultaneous: bool | None = None,
        by: int | str | None = _KEEP,
        design_distribution: Any = _KEEP,
        service_distribution: Any = _KEEP,
    ) -> BandResult:
        """Return the same fit under another promise. The options are those of `BandAlgorithm`; the rest are kept."""
        given = {"level": level, "side": side, "simultaneous": simultaneous}
        changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        if confidence is not _KEEP:
            changes["confidence"] = confidence
        if by is not _KEEP:
            changes["by"] = None if by is None else position(by, self._band.design.input_names, "input")
        if design_distribution is not _KEEP or service_distribution is not _KEEP:
            changes["service"] = self._service(design_distribution, service_distribution)
        return BandResult(self._band, replace(self._promise, **changes))

    def _service(self, drawn: Any, served: Any) -> ServiceRatio | None:
        """Keep the law that is not given. With no law in service, the band is no longer weighted."""
        if isinstance(kept := self._promise.service, ServiceRatio):
            served = kept.service_law if served is _KEEP and drawn is not None else served
            drawn = kept.design_law if drawn is _KEEP and served is not None else drawn
        return ServiceRatio.of(
            self._band.design, None if drawn is _KEEP else drawn, None if served is _KEEP else served
        )

    def getPredictiveDistribution(
        self, point: Any, output: int | str = 0, standard_errors: Any = None
    ) -> ot.Distribution:
        """Return the conformal predictive distribution at one point: each calibration run's error, moved there."""
        x = self.predictor.points(np.atleast_1d(point) if np.isscalar(point) else point, standard_errors).values
        if len(x) != 1:
            raise ValueError(f"a predictive distribution is for one point; got {len(x)}")
        distribution = discrete_law(*predictive.distribution(self.predictor, x[0], self._output(output)))
        distribution.setDescription([self._band.design.output_names[self._output(output)]])
        return distribution

    def computeQuantiles(
        self, X: Any, probabilities: Any, output: int | str = 0, standard_errors: Any = None
    ) -> ot.Sample:
        """Return conformalised quantiles, one column a probability. They stop at the extreme calibration errors."""
        x = self.predictor.points(X, standard_errors).values
        place, levels = self._output(output), _probabilities(probabilities)
        return self._quantile_sample(predictive.quantiles(self.predictor, x, place, levels), place, levels, "q")

    def computeRawQuantiles(
        self, X: Any, probabilities: Any, output: int | str = 0, standard_errors: Any = None
    ) -> ot.Sample:
        """Return the method's own quantiles, if it has any. They are not conformalised, and carry no guarantee."""
        x = self.predictor.points(X, standard_errors).values
        place, levels = self._output(output), _probabilities(probabilities, True)
        if not hasattr(model := self._band.outputs[place].final, "quantiles_at"):
            raise ValueError(
                "this method has no raw quantiles, as CaliPSo has; computeQuantiles gives conformalised ones"
            )
        with one_blas_thread():
            values = model.quantiles_at(self._band.design.features(x, place), levels)
        return self._quantile_sample(self.predictor.limited(values, place), place, levels, "raw_q")

    def _quantile_sample(self, values: Array, output: int, levels: Array, prefix: str) -> ot.Sample:
        return to_sample(values.T, [f"{self._band.design.output_names[output]}_{prefix}{level:g}" for level in levels])

    def computeFailureProbability(
        self,
        threshold: float,
        distribution: ot.Distribution,
        *,
        fails: str = "above",
        output: int | str | None = None,
        confidence: float = 0.95,
        size: int = 100_000,
        seed: int = 0,
    ) -> Propagation:
        """Estimate, bracket and bound the probability that the simulator's output passes a threshold.

        Parameters
        ----------
        threshold : float
        distribution : ot.Distribution
            The law of the inputs. The rigorous bounds need runs drawn from it.
        fails : {"above", "below"}
        output : int or str, optional
            Needed if there are several.
        confidence : float
            That of the rigorous bounds.
        size : int
            Monte Carlo points. If fewer than 100 of them fail, a rare-event sampler takes over, down to 1e-10.
        seed : int
        """
        return self._study(output, distribution, confidence, size, seed).failure_probability(threshold, fails)

    def computeOutputQuantile(
        self,
        probability: float,
        distribution: ot.Distribution,
        *,
        output: int | str | None = None,
        confidence: float = 0.95,
        size: int = 100_000,
        seed: int = 0,
    ) -> Propagation:
        """Estimate, bracket and bound a quantile of the output. The options are `computeFailureProbability`'s.

        The rigorous bound is an upper one from the median up, and a lower one under it.
        """
        return self._study(output, distribution, confidence, size, seed).quantile(probability)

    def _study(self, output: int | str | None, distribution: Any, confidence: float, size: int, seed: int) -> Study:
        check_count("size", size, 100, MOST_POINTS)
        design = self._band.design
        place = meant_output(output, design.output_names)
        points = draw_inputs(design, distribution, size, seed)
        given = input_law(distribution, design.input_names, "distribution")

        def law() -> Law | None:
            try:
                return law_of(given, design.input_names)
            except UnusableCopula:  # plain Monte Carlo can still draw from it
                return None

        return Study(self.predictor, place, confidence, points, law, seed)

    def computeSobolIndices(
        self,
        distribution: ot.Distribution,
        *,
        output: int | str | None = None,
        confidence: float = 0.9,
        size: int = 2**14,
        seed: int = 0,
    ) -> SobolIndices:
        """Return first-order and total indices, with intervals that allow for the metamodel's error.

        The inputs of the `distribution` must be independent. It costs `size` × (inputs + 2) values of the mean.
        """
        place = meant_output(output, self._band.design.output_names)
        return SobolIndices(self.predictor, place, distribution, confidence, size, seed)

    def proposeRuns(
        self,
        count: int,
        distribution: ot.Distribution | None = None,
        *,
        threshold: float | None = None,
        output: int | str | None = None,
        seed: int = 0,
    ) -> ot.Sample:
        """Return spread-out points to run next. `Enrichment` does so and keeps the guarantee for you.

        Parameters
        ----------
        count : int
        distribution : ot.Distribution, optional
            Where the band matters. By default, uniform over the runs' ranges, whole numbers and categories.
        threshold : float, optional
            Narrow the band where the output may cross this value, not overall.
        output : int or str, optional
            By default all outputs. A threshold is that of one.
        seed : int
        """
        if not self._band.plan.calibration.holds_runs_out:
            warnings.warn(
                "under CV+ every run calibrates, so runs proposed from this fit void the guarantee of the next one: "
                "use uqbands.Enrichment",
                stacklevel=2,
            )
        design = self._band.design
        place = None if output is None and threshold is None else meant_output(output, design.output_names)
        sampler = None if distribution is None else partial(draw_inputs, design, distribution)
        return to_sample(propose(self.predictor, count, sampler, threshold, place, seed), design.input_names)

    def getSearch(self, output: int | str = 0) -> Any:
        """Return the settings that the method tried, if it made a search, with their HSIC and width."""
        if (search := getattr(self._band.outputs[self._output(output)].final, "search", None)) is None:
            raise ValueError("there was no search: KSoS makes one, when band_scale is left out or b has several values")
        return search

    def drawSearch(self, output: int | str = 0) -> ot.Graph:
        """Draw that search's criterion against the band's lengthscale, one curve for each b."""
        criterion = getattr(self._band.recipe.method, "criterion", "width")
        return graphs.search_graph(self.getSearch(output), criterion)

    def draw(
        self, level: float | None = None, *, output: int | str | None = None, point: Any = None
    ) -> ot.Graph | ot.GridLayout:
        """Draw the band or, above one input, its cross-cuts through `point`, by default the runs' median."""
        through = None if point is None else self.predictor.points(point).values[0]
        outputs = range(len(self._band.outputs)) if output is None else [self._output(output)]
        return graphs.band_graph(self.predictor.at(level), outputs, through)

    def drawCrashes(self) -> ot.Graph | ot.GridLayout:
        """Draw the runs that crashed and those that succeeded, along the inputs that tell them apart."""
        return graphs.grid(graphs.crash_graphs(self.predictor))

    def save(self, path: PathLike) -> None:
        """Write the band to one file, without pickle.

        A failed write leaves any earlier file whole, and a file with finished runs that this band lacks is refused.
        """
        write_band(path, self._band, self._promise)


def _unpickled(content: bytes, users_objects: dict[str, Any]) -> BandResult:
    return BandResult(*band_from_bytes(content, users_objects))


def _probabilities(given: Any, ends: bool = False) -> Array:
    levels = np.ravel(np.asarray(given, float))
    for level in levels.tolist() or [None]:
        if not (ends and level in (0, 1)):
            check_probability("each probability", level)
    return levels

"""A fitted band on scalar outputs, as an OpenTURNS metamodel result."""

from typing import Any

import numpy as np
import openturns as ot

from uqbands.conformal import predictive
from uqbands.conformal.band import Band
from uqbands.conformal.cautions import DomainWatch
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.ranking.promise import LOWER, UPPER, Promise
from uqbands.data.options import check_probability
from uqbands.data.outputs import failing_sign
from uqbands.data.table import chosen_output
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import one_blas_thread
from uqbands.reporting import graphs
from uqbands.studies.extreme import Extreme
from uqbands.studies.propagation import Propagation

from .base.result import KEEP, CalibratedBand
from .functions import BandFunction, SmoothBound, value_names
from .pickling import mean_of
from .samples import WITH_ADAPTIVE_RUNS, discrete_law, to_sample
from .saving import band_bytes, band_from_bytes


class BandResult(CalibratedBand, ot.MetaModelResult):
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
        if design.adaptive.any() or design.is_pooled or design.pattern.flaw == "adaptive":
            runs[0].setName(WITH_ADAPTIVE_RUNS)
        super().__init__(*runs, BandFunction(Predictor(band, promise)).wrapped())

    @property
    def predictor(self) -> Predictor:  # type: ignore[override]
        return mean_of(self).predictor

    @property
    def _watch(self) -> DomainWatch:  # type: ignore[override]
        return mean_of(self).watch

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, band_bytes(self.predictor.band, self.predictor.promise), self.getName()

    def __setstate__(self, name: str) -> None:
        self.setName(name)

    def __copy__(self) -> BandResult:
        copy = type(self)(self.predictor.band, self.predictor.promise)
        copy.setName(self.getName())
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> BandResult:
        return self.__copy__()  # a band never changes

    def __str__(self, offset: str = "") -> str:
        return repr(self)

    def _repr_markdown_(self) -> None:
        """Leave notebooks to the HTML."""

    def getLowerBound(self, level: float | None = None, *, smooth: bool = False) -> ot.Function:
        """Return the lower bound as a function.

        Parameters
        ----------
        level : float, optional
            The coverage. By default the band's.
        smooth : bool
            As in `getUpperBound`.

        Returns
        -------
        ot.Function
            From d inputs to the outputs' bounds, with its gradient and Hessian.
        """
        return (SmoothBound if smooth else BandFunction)(self._with_side(LOWER, level), LOWER).wrapped()

    def getUpperBound(self, level: float | None = None, *, smooth: bool = False) -> ot.Function:
        """Return the upper bound as a function.

        Parameters
        ----------
        level : float, optional
            The coverage. By default the band's.
        smooth : bool
            Round the kinks of a CV+ bound, on which FORM's solvers can stall. That moves the bound either way by a few
            percent of the band's width: the guarantee is for the exact one.

        Returns
        -------
        ot.Function
            From d inputs to the outputs' bounds, with its gradient and Hessian.
        """
        return (SmoothBound if smooth else BandFunction)(self._with_side(UPPER, level), UPPER).wrapped()

    def computeBounds(
        self, X: Any, level: float | None = None, standard_errors: Any = None
    ) -> tuple[ot.Sample, ot.Sample]:
        """Return the bounds at some points, at any level and with no refit.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (m, d)
            The points.
        level : float, optional
            The coverage. By default the band's.
        standard_errors : float or array_like of shape (m,) or (m, outputs), optional
            Those of the new runs, if the band's runs had some. Without them the band is for the noise-free value.

        Returns
        -------
        lower, upper : ot.Sample of shape (m, outputs)
            The side that a one-sided band leaves open is infinite, or at its physical limit.

        Warns
        -----
        ExtrapolationWarning
            Once, of points far outside the design or where runs crash; and of any infinite bounds.
        """
        lower, upper = self._bounds(self._watched(X), level, standard_errors)
        design = self.predictor.design
        return to_sample(lower, value_names(design, LOWER)), to_sample(upper, value_names(design, UPPER))

    def recalibrate(
        self,
        *,
        level: float | None = None,
        side: str | None = None,
        confidence: float | None = KEEP,
        simultaneous: bool | None = None,
        by: int | str | None = KEEP,
        design_distribution: Any = KEEP,
        service_distribution: Any = KEEP,
    ) -> BandResult:
        """Return the same fit under another promise. The options that are not given are kept.

        Parameters
        ----------
        level : float, optional
            The coverage.
        side : {"both", "lower", "upper"}, optional
            Which bounds the level applies to.
        confidence : float or None, optional
            The probability that this very band covers the level. It needs a split.
        simultaneous : bool, optional
            Cover all outputs at once.
        by : str, int or None, optional
            A categorical input, within each of whose categories the level is to hold.
        design_distribution, service_distribution : ot.Distribution or None, optional
            The laws of the inputs in the design and in service. They need a split.

        Returns
        -------
        BandResult
            A new result that shares this one's models.
        """
        given = {"level": level, "side": side, "simultaneous": simultaneous}
        return self._recalibrated(given, confidence, by, design_distribution, service_distribution)

    def _new_runs(self, X: Any, standard_errors: Any) -> tuple[Array, Array]:
        return (points := self.predictor.points(X)).values, self.predictor.errors(standard_errors, points)

    def getPredictiveDistribution(
        self, point: Any, output: int | str = 0, standard_errors: Any = None
    ) -> ot.Distribution:
        """Return the conformal predictive distribution at one point: each calibration run's residual, moved there.

        Parameters
        ----------
        point : array_like of shape (d,)
            The point.
        output : int or str
            An output's number or name.
        standard_errors : float or array_like of shape (outputs,), optional
            As in `computeBounds`.

        Returns
        -------
        ot.Distribution
            A discrete distribution, with an atom for each calibration run.
        """
        x, errors = self._new_runs(np.atleast_1d(point) if np.isscalar(point) else point, standard_errors)
        if len(x) != 1:
            raise ValueError(f"a predictive distribution is for one point; got {len(x)}")
        distribution = discrete_law(*predictive.distribution(self.predictor, x[0], self._output(output), errors))
        distribution.setDescription([self.predictor.design.output_names[self._output(output)]])
        return distribution

    def computeQuantiles(
        self, X: Any, probabilities: Any, output: int | str = 0, standard_errors: Any = None
    ) -> ot.Sample:
        """Return conformalised quantiles. They stop at the extreme calibration residuals.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (m, d)
            The points.
        probabilities : float or array_like of shape (q,)
            The quantiles' levels, strictly between 0 and 1.
        output : int or str
            An output's number or name.
        standard_errors : float or array_like of shape (m,) or (m, outputs), optional
            As in `computeBounds`.

        Returns
        -------
        ot.Sample of shape (m, q)
            A column for each probability.
        """
        (x, errors), place = self._new_runs(X, standard_errors), self._output(output)
        values = predictive.quantiles(self.predictor, x, place, levels := _probabilities(probabilities), errors)
        return self._quantile_sample(values, place, levels, "q")

    def computeRawQuantiles(
        self, X: Any, probabilities: Any, output: int | str = 0, standard_errors: Any = None
    ) -> ot.Sample:
        """Return the quantiles that CaliPSo learned. They are not conformalised, and carry no guarantee.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (m, d)
            The points.
        probabilities : float or array_like of shape (q,)
            The quantiles' levels, from 0 to 1.
        output : int or str
            An output's number or name.
        standard_errors : float or array_like of shape (m,) or (m, outputs), optional
            As in `computeBounds`.

        Returns
        -------
        ot.Sample of shape (m, q)
            A column for each probability.
        """
        (x, errors), place = self._new_runs(X, standard_errors), self._output(output)
        levels, block = _probabilities(probabilities, True), self.predictor.band.blocks[place]
        if not hasattr(model := self.predictor.band.outputs[place].final, "quantiles_at"):
            raise ValueError("this method has no raw quantiles, as CaliPSo has; use computeQuantiles")
        with one_blas_thread():
            values = model.quantiles_at(block.design.features(x), levels, block.errors_in(errors))
        return self._quantile_sample(block.limited(values), place, levels, "raw_q")

    def _quantile_sample(self, values: Array, output: int, levels: Array, prefix: str) -> ot.Sample:
        name = self.predictor.design.output_names[output]
        return to_sample(values.T, [f"{name}_{prefix}{level:g}" for level in levels])

    def _meant(self, output: int | str | None) -> int:
        return chosen_output(output, self.predictor.design.output_names)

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
            In the output's units.
        distribution : ot.Distribution
            The law of the inputs. The rigorous bounds need runs drawn from it.
        fails : {"above", "below"}
            The side of the threshold on which a run fails.
        output : int or str, optional
            Needed if there are several.
        confidence : float
            That of the rigorous bounds.
        size : int
            The number of Monte Carlo points. If fewer than 100 fail, subset simulation takes over, down to 1e-10.
        seed : int
            Fixes those points.

        Returns
        -------
        Propagation
            The estimate, its bracket and its rigorous bound.
        """
        extreme = Extreme(self.predictor, self._meant(output), failing_sign(threshold, fails))
        return self._study(extreme, distribution, confidence, size, seed).failure_probability(threshold)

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
        """Estimate, bracket and bound a quantile of the simulator's output.

        Parameters
        ----------
        probability : float
            The quantile's level.
        distribution : ot.Distribution
            The law of the inputs. The rigorous bounds need runs drawn from it.
        output : int or str, optional
            Needed if there are several.
        confidence : float
            That of the rigorous bounds.
        size, seed : int
            As in `computeFailureProbability`.

        Returns
        -------
        Propagation
            Its rigorous bound is an upper one from the median up, and a lower one under it.
        """
        check_probability("probability", probability)
        extreme = Extreme(self.predictor, self._meant(output), 1 if probability >= 0.5 else -1)
        return self._study(extreme, distribution, confidence, size, seed).quantile(probability)

    def getSuspectGradients(self, output: int | str | None = None) -> ot.Description:
        """Return the inputs along which the derivatives disagree with the values, or are noisy.

        Parameters
        ----------
        output : int or str, optional
            An output's number or name. By default all.

        Returns
        -------
        ot.Description
            Their names. Printing the band says what is wrong, and also names any run whose gradient is.
        """
        band = self.predictor.band
        outputs = band.outputs if output is None else [band.outputs[self._output(output)]]
        places = {place for own in outputs for doubt in own.doubts if not doubt.is_of_runs for place in doubt.places}
        return ot.Description([band.design.input_names[place] for place in sorted(places)])

    def getSearch(self, output: int | str = 0) -> Any:
        """Return the settings that `KSoS` tried, if it made a search.

        Parameters
        ----------
        output : int or str
            An output's number or name.

        Returns
        -------
        uqbands.ksos.Search
            The settings, with the HSIC and the width of each.
        """
        if (search := getattr(self.predictor.band.outputs[self._output(output)].final, "search", None)) is None:
            raise ValueError("there was no search: KSoS makes one, when band_scale is left out or b has several values")
        return search

    def drawSearch(self, output: int | str = 0) -> ot.Graph:
        """Draw that search's criterion against the band's lengthscale.

        Parameters
        ----------
        output : int or str
            An output's number or name.

        Returns
        -------
        ot.Graph
            One curve for each value of b.
        """
        criterion = getattr(self.predictor.band.recipe.method, "criterion", "width")
        return graphs.search_graph(self.getSearch(output), criterion)

    def draw(
        self, level: float | None = None, *, output: int | str | None = None, point: Any = None
    ) -> ot.Graph | ot.GridLayout:
        """Draw the band or, if there are several inputs, its cross-cuts through a point.

        Parameters
        ----------
        level : float, optional
            The coverage. By default the band's.
        output : int or str, optional
            By default all outputs.
        point : array_like of shape (d,), optional
            By default the runs' median.

        Returns
        -------
        ot.Graph or ot.GridLayout
            One graph for each output and input.
        """
        through = None if point is None else self.predictor.points(point).values[0]
        outputs = range(len(self.predictor.band.outputs)) if output is None else [self._output(output)]
        return graphs.band_graph(self.predictor.at(level), outputs, through)


def _unpickled(content: bytes, users_objects: dict[str, Any]) -> BandResult:
    return BandResult(*band_from_bytes(content, users_objects))


def _probabilities(given: Any, ends: bool = False) -> Array:
    levels = np.ravel(np.asarray(given, float))
    for level in levels.tolist() or [None]:
        if not (ends and level in (0, 1)):
            check_probability("each probability", level)
    return levels

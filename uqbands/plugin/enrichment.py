"""Adding well-chosen runs without losing the guarantee."""

from dataclasses import replace
from typing import Any

import numpy as np
import openturns as ot

from uqbands.conformal.plans import TRAINS_ONLY, Split
from uqbands.data.design import paired_tables

from .algorithm import BandAlgorithm
from .result import BandResult
from .samples import to_sample


class Enrichment:
    """Propose runs, add them and refit, with calibration runs that are set aside first and never guide a proposal.

    Parameters
    ----------
    X, Y : ot.Sample, array or DataFrame
        The first runs, drawn at random.
    distribution : ot.Distribution, optional
        Where the band matters. By default, uniform over the runs' ranges.
    threshold : float, optional
        Narrow the band where the output may cross this value, not overall.
    output : int or str, optional
    **options
        Those of `BandAlgorithm`. The calibration must be a `Split`.
    """

    def __init__(
        self,
        X: Any,
        Y: Any,
        distribution: ot.Distribution | None = None,
        *,
        threshold: float | None = None,
        output: int | str | None = None,
        **options: Any,
    ) -> None:
        calibration = options.pop("calibration", None) or Split()
        if not isinstance(calibration, Split) or "train_only" in options:
            raise ValueError("Enrichment sets calibration runs aside itself: it takes a Split, and no train_only=")
        self._distribution, self._target, self._options = distribution, (threshold, output), options
        self._result = self._fit(X, Y, calibration, None)

    def _fit(self, X: Any, Y: Any, calibration: Split, train_only: Any) -> BandResult:
        algorithm = BandAlgorithm(X, Y, calibration=calibration, train_only=train_only, **self._options)
        algorithm.run()
        return algorithm.getResult()

    def getResult(self) -> BandResult:
        """Return the band fitted on all the runs so far."""
        return self._result

    def proposeRuns(self, count: int) -> ot.Sample:
        """Return a batch of spread-out points to run next."""
        (threshold, output), band = self._target, self._result._band
        seed = (band.recipe.seed + len(band.design.x)) % 2**32
        return self._result.proposeRuns(count, self._distribution, threshold=threshold, output=output, seed=seed)

    def addRuns(self, X: Any, Y: Any) -> BandResult:
        """Train on these runs too, and return the new band. If that fails, nothing changes."""
        band = self._result._band
        design, trains = band.design, band.plan.folds == TRAINS_ONLY
        inputs, outputs = design.like(X, Y, "new")
        paired_tables(inputs, outputs, self._options.get("drop_failed", False))
        x = to_sample(np.vstack([design.x[trains], inputs.values]), design.input_names)
        y = to_sample(np.vstack([design.y[trains], outputs.values]), design.output_names)
        added = np.append(design.train_only[trains], np.ones(len(inputs), bool))
        fitted = self._fit(x, y, Split(inputs=design.x[~trains], outputs=design.y[~trains]), added)
        # The runs that failed earlier still limit the guarantee to those that succeed.
        merged = replace(fitted._band.design, failed=np.append(design.failed, fitted._band.design.failed))
        self._result = BandResult(replace(fitted._band, design=merged), fitted._promise)
        return self._result

"""OpenTURNS functions of a band, which a pickle or an `ot.Study` holds once, and in the band format.

Pickles name `_restored`, `_Derivatives`, the subclasses of `SavedAsBand` and `result._unpickled`: do not move those.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self
from uuid import uuid4
from weakref import WeakValueDictionary

import openturns as ot

from uqbands.conformal.cautions import DomainWatch
from uqbands.conformal.predictor import Predictor

from .saving import band_bytes, band_from_bytes

# OpenTURNS never hands back the Python object inside a function, so the function carries a token that finds it here.
_by_token: WeakValueDictionary[str, SavedAsBand] = WeakValueDictionary()


class _Shared(ot.OpenTURNSPythonFunction):
    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """OpenTURNS copies its Python functions at every turn. Nothing here changes, so they can share one."""
        return self


class SavedAsBand(_Shared):
    """A predictor's mean or, given a side, its bound. A subclass computes the values and the derivatives."""

    def __init__(self, predictor: Predictor, side: int | None = None) -> None:
        super().__init__(len(predictor.design.input_names), len(predictor.design.output_names))
        self.predictor, self.side, self.watch = predictor, side, DomainWatch(predictor)
        self.token = uuid4().hex

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (type(self), band_bytes(self.predictor.band, self.predictor.promise), self.side, self.token)

    def wrapped(self) -> ot.Function:
        _by_token[self.token] = self
        derivatives = _Derivatives(self.token, self.getInputDimension(), self.getOutputDimension())
        derivatives.function = self
        function, inner = ot.Function(self), ot.Function(derivatives)
        (gradient := inner.getGradient()).setName(self.token)
        function.setGradient(gradient)
        function.setHessian(inner.getHessian())
        return function


def _restored(
    kind: type[SavedAsBand], saved: tuple[bytes, dict[str, Any]], side: int | None, token: str
) -> SavedAsBand:
    if (function := _by_token.get(token)) is None:
        function = _by_token[token] = kind(Predictor(*band_from_bytes(*saved)), side)
        function.token = token
    return function


class _Derivatives(_Shared):
    """A study saves a function's value, gradient and Hessian apart. The last two keep a token, and not the band."""

    def __init__(self, token: str, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.token = token

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.token, self.getInputDimension(), self.getOutputDimension())

    @cached_property
    def function(self) -> SavedAsBand:
        if (function := _by_token.get(self.token)) is None:
            raise ValueError("this gradient or Hessian was saved without its function: save the whole ot.Function")
        return function

    def _gradient(self, point: Sequence[float]) -> list[Any]:
        return self.function._gradient(point)

    def _hessian(self, point: Sequence[float]) -> list[Any]:
        return self.function._hessian(point)


def mean_of(result: ot.MetaModelResult) -> SavedAsBand:
    """Return the band's mean that a result holds now: `Study.fillObject` replaces it without telling Python."""
    mean = _by_token.get(result.getMetaModel().getGradient().getName())
    if mean is None or mean.side is not None:
        raise ValueError("this BandResult holds no band: it is empty, or was given a metamodel that is no band's mean")
    return mean

"""What only some methods' models have. Each is a small protocol, which a new method's model may follow."""

from typing import Protocol, runtime_checkable

import openturns as ot

from uqbands.conformal.band import Band
from uqbands.ksos.tuning import Search
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import one_blas_thread
from uqbands.reporting.graphs import search_graph


@runtime_checkable
class HasRawQuantiles(Protocol):
    def quantiles_at(self, x: Array, levels: Array) -> Array: ...


@runtime_checkable
class HasSearch(Protocol):
    search: Search | None


@runtime_checkable
class HasCriterion(Protocol):
    criterion: str


def raw_quantiles(band: Band, output: int, x: Array, levels: Array) -> Array:
    if not isinstance(model := band.outputs[output].final, HasRawQuantiles):
        raise ValueError("only CaliPSo has raw quantiles; computeQuantiles gives conformalised ones")
    with one_blas_thread():
        return model.quantiles_at(x, levels)


def search_of(band: Band, output: int) -> Search:
    if not isinstance(model := band.outputs[output].final, HasSearch) or model.search is None:
        raise ValueError(
            "there was no search: only KSoS makes one, when band_scale is left out or b has several values"
        )
    return model.search


def draw_search(band: Band, output: int) -> ot.Graph:
    method = band.recipe.method
    return search_graph(search_of(band, output), method.criterion if isinstance(method, HasCriterion) else "width")

"""Several methods on the same outer folds."""

from collections.abc import Iterator, Mapping
from typing import Any

from uqbands.conformal.promise import Promise
from uqbands.data.design import Design
from uqbands.means.gp.process import GaussianProcess
from uqbands.numerics.parallel import workers
from uqbands.protocols import Method, Recipe

from .held_out import HeldOut
from .output_metrics import OutputMetrics


def compare_methods(
    design: Design, methods: Mapping[str, Method], level: float, seed: int, n_jobs: int | None
) -> Iterator[tuple[str, list[OutputMetrics] | Exception]]:
    """Yield each method's figures, one for each output, or the reason why it cannot run here."""
    promise = Promise(level)
    for name, method in methods.items():
        recipe = Recipe(method, (method.resolve_mean(None, GaussianProcess()),) * design.y.shape[1], level, seed)
        outcome: Any
        try:
            with workers(n_jobs, None):
                evidence = HeldOut.from_outer_folds(design, recipe, promise, None)
            outcome = [OutputMetrics(evidence, promise, output) for output in range(design.y.shape[1])]
        except (ValueError, ModuleNotFoundError) as error:
            outcome = error
        yield name, outcome

"""Several methods on the same outer folds."""

from collections.abc import Iterator, Mapping

from uqbands.conformal.promise import Promise
from uqbands.data.design import Design
from uqbands.means.choice import resolved_mean
from uqbands.numerics.parallel import workers
from uqbands.protocols import Method, Recipe

from .held_out import HeldOut
from .output_metrics import OutputMetrics


def compare_methods(
    design: Design, methods: Mapping[str, Method], level: float, seed: int, n_jobs: int | None
) -> Iterator[tuple[str, list[OutputMetrics] | Exception]]:
    """Yield each method's metrics, one for each output, or the reason why it cannot run here."""
    promise = Promise(level)
    for name, method in methods.items():
        try:
            recipe = Recipe(method, (resolved_mean(method, None, design),) * design.y.shape[1], level, seed)
            with workers(n_jobs, None):
                held_out = HeldOut.from_outer_folds(design, recipe, promise, None)
        except (ValueError, ModuleNotFoundError) as error:
            yield name, error
        else:
            yield name, [OutputMetrics(held_out, promise, output) for output in range(design.y.shape[1])]

"""Where a study may run: an OpenTURNS distribution, or a finite list of candidates that stands for its law."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.categories import MAX_CATEGORIES, choices_in
from uqbands.data.columns import Column
from uqbands.data.design import Design
from uqbands.data.options import check_count
from uqbands.data.patterns.recognition import Pattern
from uqbands.data.provenance import Provenance
from uqbands.data.table import Table, TextColumn, position, with_text
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import one_blas_thread
from uqbands.plugin.laws.file import Laws
from uqbands.plugin.laws.transform import names_in
from uqbands.plugin.laws.wording import laws_in_words, units_under
from uqbands.plugin.samples import draw_inputs, draw_points, to_sample
from uqbands.studies.planning.progress import Progress
from uqbands.studies.planning.proposals import CANDIDATES, MAX_PROPOSALS, Sampler, is_new
from uqbands.studies.planning.variance import space_filling
from uqbands.studies.rare.law import Law

_KEPT_POINTS = 1000


def is_law(population: Any) -> bool:
    return isinstance(population, Laws) or hasattr(population, "computePDF")


def sampler_of(design: Design, population: Any) -> Sampler:
    """A list gives its rows in a random order, and never more than it has."""
    if is_law(population):
        law = population.distribution_over(design.inputs) if isinstance(population, Laws) else population
        return lambda size, seed: draw_inputs(design, law, size, seed)
    if np.ndim(population) == 0 and not isinstance(population, Table):
        raise ValueError(f"distribution must be an ot.Distribution, or a table of candidates; got {population!r:.60}")
    rows = design.canonical(design.matched(population, "the list of candidates").finite().values)
    return lambda size, seed: np.random.default_rng(seed).permutation(rows)[:size]


def under(design: Design, population: Any, seed: int) -> Design:
    """Keep the inputs' laws with a design: in words for its reports, and as a sample for its widths and influences."""
    if population is None:
        return design
    sample = sampler_of(design, population)(_KEPT_POINTS, own_stream(seed, 0))
    provenance = Provenance(*laws_in_words(population, design.input_names), sample, design.provenance.simulators)
    return replace(design, provenance=provenance, units=units_under(population, design.input_names, design.units))


def knowing(progress: Progress, population: Any) -> Progress:
    return progress.describing(under(progress.fit.design, population, progress.fit.recipe.seed))


def labels_under(population: Any, categorical: Any) -> Any:
    """Return `categorical=`, with the text of any categories that a file of laws has."""
    if not isinstance(population, Laws):
        return categorical
    return named_categories(categorical) | population.categories


def named_categories(categorical: Any) -> dict[Any, Any]:
    """Return `categorical=` as a dict, with None for the labels that it does not give."""
    return dict(categorical) if isinstance(categorical, Mapping) else dict.fromkeys(choices_in(categorical))


def columns_under(law: Law, categorical: Any) -> tuple[Column, ...]:
    columns, levels = [Column(name) for name in law.names], {steps.place: steps.values for steps in law.steps}
    for name, labels in named_categories(categorical).items():
        values = levels.get(place := position(name, law.names, "input"), np.unique(law.quantiles[place]))
        if len(values) > MAX_CATEGORIES:
            raise ValueError(f"{law.names[place]!r} takes over {MAX_CATEGORIES} values, too many for categories")
        if labels is not None and values.tolist() != list(range(len(labels))):
            raise ValueError(
                f"{name!r} has {len(labels)} labels, so its values must be the codes 0 to {len(labels) - 1}"
            )
        columns[place] = Column(law.names[place], "category", values, labels and tuple(map(str, labels)))
    return tuple(columns)


def empty_design(population: Any, categorical: Any) -> Design:
    """Return a design with no run yet, whose inputs take their names and kinds from the population."""
    categorical = labels_under(population, categorical)
    if is_law(population):
        law = population.getDistribution() if isinstance(population, Laws) else population
        table = Table(draw_points(law, CANDIDATES, 0), names_in(law), "the sample of the distribution")
    else:
        table = with_text(population, "the list of candidates")
    if isinstance(categorical, Mapping):
        table, categorical = _labelled(table, categorical), list(categorical)
    design = Design.build(table, Table(np.zeros((len(table), 1)), None, "Y"), categorical, drop_failed=True)
    design.matched(table).finite()  # an input may be empty only for the categories that it does not apply to
    return replace(design, table=design.table[np.empty(0, np.intp)], pattern=Pattern())


def _labelled(table: Table, labels: Mapping[Any, Any]) -> Table:
    """Give their text to categories that come as the codes 0, 1 and so on."""
    texts = dict(table.texts)
    for name, words in labels.items():
        place = position(name, table.names_or("X"), "input")
        if words is not None:
            codes = table.values[:, place]
            if not np.isin(codes, np.arange(len(words))).all():
                raise ValueError(
                    f"{name!r} has {len(words)} labels, so its values must be the codes 0 to {len(words) - 1}"
                )
            texts[place] = TextColumn(tuple(map(str, words)), codes.astype(np.intp), True, True)
    return replace(table, texts=texts)


def own_stream(seed: int, purpose: int) -> int:
    """Return a seed for one purpose. The user may draw test runs with `seed` itself."""
    return int(np.random.default_rng([seed, purpose]).integers(2**31))


def generateDesign(distribution: Any, size: int, *, categorical: Any = None, seed: int = 0) -> ot.Sample:
    """Return a space-filling design for any law, for a simulator that can be run in one batch only.

    It minimises a smooth Gaussian process's standard deviation, integrated over the law. Like a Latin hypercube, it is
    no random sample, so a band's guarantee is only approximate on it.

    Parameters
    ----------
    distribution : ot.Distribution or Laws, or ot.Sample, array or DataFrame of shape (candidates, d)
        The inputs' law, which may be dependent or discrete, or a list of candidates.
    size : int
        The number of runs, up to 1,000.
    categorical : sequence of str or int, optional
        The inputs whose numbers are categories. Text is detected.
    seed : int
        Fixes the design.

    Returns
    -------
    ot.Sample of shape (size, d)
        The inputs to run. A category that is text has its code: its place in sorted order.

    Examples
    --------
    >>> import openturns as ot
    >>> import uqbands
    >>> uqbands.generateDesign(ot.Normal(3), 40).getSize()
    40
    """
    design = empty_design(distribution, categorical)
    return to_sample(first_design(design, distribution, size, seed), design.input_names)


@one_blas_thread()
def first_design(design: Design, population: Any, size: int, seed: int) -> Array:
    check_count("the number of runs", size, 1, MAX_PROPOSALS)
    check_count("seed", seed, 0, 2**32 - 1)
    x = sampler_of(design, population)(CANDIDATES, own_stream(seed, 0))
    if len(x := x[is_new(design, x, x[:0])]) < size:
        raise ValueError(f"the distribution has only {len(x)} different points: ask for fewer")
    features = design.encoding.for_fitting(x)
    return x[space_filling(features, size, features[:0])]

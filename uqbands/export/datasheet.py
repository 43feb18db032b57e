"""What an export says of itself: its inputs and outputs, its guarantee, and some points to check it at."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import NamedTuple, Self

import numpy as np

from uqbands.conformal.cautions import suspect_lines
from uqbands.conformal.guarantee import guarantee_of, percent
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.typical import typical_points
from uqbands.data.columns import Column
from uqbands.data.design import Design
from uqbands.data.repeats import spans
from uqbands.data.table import digits_for
from uqbands.numerics.arrays import Array
from uqbands.numerics.warps import asinh_scales
from uqbands.validation.usefulness import calibration_warnings, leading_lines

_CHECKS_INSIDE = 4
_OF_THE_WIDTH, _OF_THE_RANGE = 1e-2, 1e-12  # by which a value may differ from Python's
_NUDGES, _NUDGE, _ROUNDING_MARGIN = 12, 1e-11, 10


def printable(text: str) -> str:
    """Spell out control characters and their like, which XML forbids and which can disguise source code."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c)[0] == "C" or c in "\u2028\u2029" else c for c in text)


class Quantity(NamedTuple):
    name: str
    unit: str

    def __str__(self) -> str:
        return f"{self.name} [{self.unit}]" if self.unit else self.name


class Input(NamedTuple):
    quantity: Quantity
    low: float  # of the runs
    high: float
    domain: list[float]  # its two ends
    typical: float  # at the first check point
    categories: dict[float, str]  # by code
    is_whole: bool
    spans_decades: bool
    values: str  # in words

    @classmethod
    def of(cls, design: Design, place: int, typical: float) -> Self:
        column, (low, high) = design.inputs[place], np.quantile(design.x[:, place], [0, 1]).tolist()
        codes = column.codes.values() if column.is_category else ()
        return cls(
            quantity=Quantity(printable(column.name), printable(design.units[place])),
            low=low,
            high=high,
            domain=[float(ends[place]) for ends in design.domain.box],
            typical=typical,
            categories={code: printable(column.label_of(code)) for code in codes},
            is_whole=column.kind == "whole",
            spans_decades=bool(low > 0 and asinh_scales(design.x[:, [place]])[0]),
            values=printable("; ".join([_values_of(column, low, high), *_where_inactive(design, place)])),
        )


def _values_of(column: Column, low: float, high: float) -> str:
    if column.is_category:
        codes = (repr(code) if column.labels is None else f"{code:g} = {label}" for label, code in column.codes.items())
        return "one of the categories " + ", ".join(codes)
    if low == high:
        return f"every run has {low!r}, and any other value is outside the domain"
    form = f".{max(digits_for([low, high]), 7)}g"
    return f"the runs have {'whole numbers' if column.kind == 'whole' else 'values'} from {low:{form}} to {high:{form}}"


def _where_inactive(design: Design, place: int) -> Iterator[str]:
    for rule in design.inactive:
        if rule.input == place:
            labels = map((switch := design.inputs[rule.switch]).label_of, rule.levels)
            yield f"it may be anything, NaN included, where {switch.name} is {' or '.join(labels)}"


def _limits(design: Design) -> Iterator[str]:
    for name, (low, high) in zip(design.output_names, design.limits.T, strict=True):
        if np.isfinite([low, high]).any():
            yield f"The mean and the bounds of {name} are held within its physical limits, {low:.15g} and {high:.15g}."


class Checks(NamedTuple):
    """Python's answers at a few points. Each array has a row a point."""

    x: Array
    mean: Array
    lower: Array
    upper: Array
    outside: Array
    tolerance: Array

    @classmethod
    def at(cls, predictor: Predictor, x: Array) -> Self:
        response = predictor.design.response
        mean, bounds = predictor.mean(x), predictor.bounds(x)
        widths = 2 * np.mean([np.abs(bounds[side] - mean) for side in predictor.sides], axis=0)
        ranges = response.shaped(spans(predictor.design.y)).max(axis=0)
        tolerance = _OF_THE_WIDTH * widths + _OF_THE_RANGE * np.tile(ranges, response.nodes)
        tolerance += _ROUNDING_MARGIN * rounding_noise(predictor, x)
        cells = np.array([mean, *bounds, tolerance])
        if response.mesh is not None:
            cells = response.mesh.with_masked(response.shaped(cells)).reshape(4, len(x), -1)
        return cls(x, cells[0], cells[1], cells[2], predictor.outside(x).astype(float), np.nan_to_num(cells[3]))


def rounding_noise(predictor: Predictor, x: Array) -> Array:
    """Return (points, cells): the rounding noise of Python's own values, from second differences over tiny steps.

    It is next to nothing, unless a fit is so nearly exact that its variance is a difference of rounded numbers.
    """
    design = predictor.design
    steps = _NUDGE * spans(design.x) + 4 * np.spacing(np.abs(x))
    steps[:, [*design.categories, *(rule.switch for rule in design.inactive)]] = 0.0
    # With one sign, every step leaves a run, at which the band may jump.
    steps = steps * np.random.default_rng(0).uniform(0.5, 1, (_NUDGES, *x.shape))
    nudged = np.vstack([*(x + steps), *(x - steps)])
    values = np.array([predictor.mean(nudged), *predictor.bounds(nudged)[list(predictor.sides)]])
    return np.ptp(values.reshape(len(values), 2, _NUDGES, len(x), -1).mean(axis=1), axis=1).max(axis=0)


def _check_points(predictor: Predictor) -> Array:
    """The last lies beyond the runs, unless every input is a category."""
    design, x = predictor.design, typical_points(predictor.band)[:_CHECKS_INSIDE]
    is_number = [not column.is_category for column in design.inputs]
    return np.vstack([x, np.where(is_number, design.domain.box[1] + 0.01 * spans(design.x), x[0])])


@dataclass(frozen=True, eq=False)
class Datasheet:
    inputs: list[Input]
    outputs: list[Quantity]
    axes: list[str]  # of a field's mesh
    nodes: Array  # (nodes, axes), masked ones included. Scalar outputs have one node
    level: float
    side: str
    warnings: list[str]
    guarantee: list[str]
    checks: Checks

    @classmethod
    def of(cls, predictor: Predictor) -> Self:
        design, checks = predictor.design, Checks.at(predictor, _check_points(predictor))
        mesh, guarantee = design.response.mesh, guarantee_of(predictor)
        inputs = [Input.of(design, place, typical) for place, typical in enumerate(checks.x[0].tolist())]
        outputs = zip(design.output_names, design.units[len(design.inputs) :], strict=True)
        warnings = [*leading_lines(calibration_warnings(predictor)), *suspect_lines(predictor.band)]
        if guarantee.lost:
            warnings.append("Nothing is proven of this band: its guarantee says why.")
        if design.has_errors:
            warnings.append("An export takes no standard error: it is the band for the noise-free value.")
        return cls(
            inputs=inputs,
            outputs=[Quantity(printable(name), printable(unit)) for name, unit in outputs],
            axes=[] if mesh is None else list(map(printable, mesh.axes)),
            nodes=np.empty((1, 0)) if mesh is None else mesh.whole.vertices,
            level=predictor.promise.level,
            side=predictor.promise.side,
            warnings=list(map(printable, warnings)),
            guarantee=list(map(printable, [*_limits(design), *str(guarantee).splitlines()])),
            checks=checks,
        )

    @property
    def cells(self) -> int:
        return len(self.nodes) * len(self.outputs)

    @property
    def title(self) -> str:
        return f"Exported by uqbands {version('uqbands')}: a surrogate with its {percent(self.level)} prediction band."

    @property
    def statement(self) -> str:
        return "\n".join([*self.warnings, *self.guarantee])

    def lines(self) -> list[str]:
        """Describe it all, but for the checks."""
        inputs = (f"  {place}: {each.quantity}; {each.values}" for place, each in enumerate(self.inputs))
        outputs = (f"  {place}: {output}" for place, output in enumerate(self.outputs))
        layout = (
            f"Outputs, at each of {len(self.nodes)} nodes in turn. A masked node has NaN:" if self.axes else "Outputs:"
        )
        return [self.title, "", "Inputs:", *inputs, layout, *outputs, "", *self.warnings, *self.guarantee]

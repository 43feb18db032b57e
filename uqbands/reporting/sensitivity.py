"""A sensitivity analysis in words, in pictures and as plain data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import openturns as ot

from uqbands.conformal.cautions import suspect_rows
from uqbands.conformal.guarantee import percent
from uqbands.data.runs import Outcome
from uqbands.data.table import Names, listed
from uqbands.numerics.arrays import Array
from uqbands.studies.sensitivity.intervals import Output, Shares

from .fields import is_mapped, line, node_map
from .graphs import BLUE, RED, by_input, cloud, curve, graph, ribbon
from .record import hashed, plain, stamp
from .summary import aligned

SECOND_ORDER = "second order"
_MAX_SHOWN = 12  # pairs in a table, and inputs in a picture


class Kind(NamedTuple):
    names: Names
    table: Array  # (values and two bounds, names, nodes + 1)

    def ranked(self) -> list[int]:
        return np.argsort(-self.table[0, :, -1], kind="stable").tolist()

    def cell(self, place: int) -> str:
        """The bounds are rounded outward."""
        value, lower, upper = self.table[:, place, -1]
        digits = 3 if np.ptp(self.table[1:, :, -1], axis=0).max() > 0.005 else 4
        lower, upper = np.floor(lower * 10**digits + 1e-6) / 10**digits, np.ceil(upper * 10**digits - 1e-6) / 10**digits
        return f"{value:.{digits}f} ({lower:.{digits}f} to {abs(upper):.{digits}f})"


@dataclass(frozen=True, eq=False)
class Analysis:
    method: str
    output: Output
    kinds: dict[str, Kind]
    cases: list[Shares]  # the second, if any, is among the runs that succeed
    members: dict[str, Names]  # of each group
    confidence: float
    laws: dict[str, Any] | None
    points: Array  # a sample of the law
    seed: int

    @property
    def name(self) -> str:
        return self.output.predictor.design.output_names[self.output.place]

    @property
    def title(self) -> str:
        is_field = self.output.predictor.design.response.mesh is not None
        return f"{self.method} of {self.name}" + ", summed over its nodes" * is_field

    @property
    def by_input(self) -> dict[str, Kind]:
        return {label: kind for label, kind in self.kinds.items() if label != SECOND_ORDER}

    @property
    def main_kind(self) -> str:
        return list(self.by_input)[-1]

    def tables(self) -> Iterator[list[list[str]]]:
        *_, last = kinds = self.by_input.values()
        rows = [[last.names[place], *(kind.cell(place) for kind in kinds)] for place in last.ranked()]
        yield [["input", *self.by_input], *rows]
        if pairs := self.kinds.get(SECOND_ORDER):
            shown = [place for place in pairs.ranked() if pairs.table[0, place, -1] > 0][:_MAX_SHOWN] or pairs.ranked()[
                :1
            ]
            title = "pair" if len(shown) == len(pairs.names) else "the largest pairs"
            if shown:
                yield [[title, SECOND_ORDER], *([pairs.names[place], pairs.cell(place)] for place in shown)]

    def statements(self) -> Iterator[str]:
        predictor, found = self.output.predictor, self.cases[0]
        yield from (
            f"{name} stands for {listed(own, 200)}." for name, own in self.members.items() if name != " + ".join(own)
        )
        error = f"up to {max(100 * found.unexplained, 0.01):.2g}% of" if found.unexplained < 1 else "which may exceed"
        yield (
            f"The intervals allow for the metamodel's error, {error} its variance. They are not proven: they miss any "
            "effect that no run shows."
        )
        if (mesh := predictor.design.response.mesh) is not None and mesh.has_end:
            yield "After its run's end, a curve counts with its last value."
        if outliers := len(suspect_rows(predictor.band, self.output.block)):
            yield f"The metamodel may discount {outliers} outlier(s). The intervals count them as error."
        if (outside := predictor.design.outside(self.points).mean()) > 0.01 or found.extrapolated > 0.001:
            yield (
                f"{outside:.1%} of this distribution lies outside the band's domain. No run tests the metamodel there, "
                f"so the {found.extrapolated:.1%} of the variance that it adds there counts as error."
            )
        if crashed := len(predictor.design.rows_of(Outcome.FAILED)):
            yield f"{crashed} run(s) crashed, {self._on_crashes()}"

    def _on_crashes(self) -> str:
        predictor = self.output.predictor
        if predictor.band.crashes is None or not predictor.band.crashes.has_region:
            return "in no region that the runs show. They are taken to occur at random, which changes no share."
        text = (
            f"in a region that holds about {predictor.crash_chance(self.points).mean():.0%} of this distribution. The "
            "table extends the metamodel into it"
        )
        if len(self.cases) == 1:
            return f"{text}, so the shares are those of a simulator that would go on smoothly there."
        names = predictor.design.input_names
        each = map("{} {:.3f} and {:.3f}".format, names, *self.among_successes, strict=True)
        return (
            f"{text}. Among runs that succeed, the first-order and total indices are: {listed(each, 200)}. The "
            "intervals hold both sets of indices."
        )

    @property
    def among_successes(self) -> Array:
        count = len(self.output.predictor.design.inputs)
        return self.cases[1].values[: 2 * count, -1].reshape(2, count)

    def text(self) -> str:
        heading = f"{self.title}, with {percent(self.confidence)} intervals"
        return "\n".join([heading, *map(aligned, self.tables()), *self.statements()])

    def record(self) -> dict[str, Any]:
        design = self.output.predictor.design
        shares = {
            label: {
                name: {"value": row[0], "interval": row[1:]} for name, row in zip(names, table[..., -1].T, strict=True)
            }
            for label, (names, table) in self.kinds.items()
        }
        return plain(
            {"method": self.method, "output": self.name, "confidence": self.confidence, "shares": shares}
            | {"unexplained": self.cases[0].unexplained, "statements": list(self.statements())}
            | {
                "laws": self.laws,
                "simulators": design.provenance.simulators,
            }
            | {"runs": len(design.x), "sha256": hashed(design.x, design.y)}
            | stamp(self.seed)
        )

    def graph(self) -> ot.Graph:
        """Draw the inputs in their own order, or else the largest dozen."""
        *_, last = kinds = self.by_input.values()
        shown, drawables = sorted(last.ranked()[:_MAX_SHOWN]), list[ot.Drawable | None]()
        for number, (label, kind) in enumerate(self.by_input.items()):
            (values, lower, upper), colour = kind.table[:, shown, -1], (BLUE, RED)[number]
            places: Array = 1 + np.arange(len(shown), dtype=float) + 0.24 * (number - (len(kinds) - 1) / 2)
            drawables += [curve([at, at], ends, colour) for at, *ends in zip(places, lower, upper, strict=True)]
            drawables.append(cloud(places, values, colour, label, "fcircle"))
        tops = np.array([kind.table[2, shown, -1] for kind in kinds]).max(axis=0)
        return by_input(self.title, "share of the variance", tops, [last.names[place] for place in shown], *drawables)

    def graphs_along_nodes(self, label: str | None = None) -> list[ot.Graph]:
        """Draw each of the largest shares: in its interval along a curve, or as a map. A scalar has none."""
        if (mesh := self.output.predictor.design.response.mesh) is None:
            return []
        kind, graphs = self.kinds[label := label or self.main_kind], []
        top = max(np.nanmax(kind.table[0], initial=0), 0.01)  # one scale for all, or noise would look like an effect
        for place in kind.ranked()[:_MAX_SHOWN]:
            values, lower, upper = kind.table[:, place, :-1]
            if is_mapped(mesh):
                graphs.append(node_map(mesh, values, f"{kind.names[place]}: {label}", ends=(0, top)))
                continue
            axis, at, shown = line(mesh)
            at, shown = at[varies := np.isfinite(values[shown])], shown[varies]
            interval = ribbon(at, lower[shown], upper[shown], "") if len(at) > 1 else None
            graphs.append(graph(kind.names[place], axis, label, interval, curve(at, values[shown])))
            if len(at) > 1:
                graphs[-1].setBoundingBox(ot.Interval([at[0], -0.02 * top], [at[-1], 1.02 * np.nanmax(kind.table[2])]))
        return graphs

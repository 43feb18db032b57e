"""Sobol' indices and Shapley effects, as OpenTURNS objects."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
import openturns as ot

from uqbands.conformal.predictor import Predictor
from uqbands.data.meshes import Mesh
from uqbands.data.options import check_choice, check_count, check_probability
from uqbands.data.provenance import Provenance
from uqbands.data.table import Names, listed, position
from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Mask
from uqbands.plugin.fields.meshes import to_mesh
from uqbands.plugin.laws.file import Laws
from uqbands.plugin.laws.transform import law_of
from uqbands.plugin.laws.wording import laws_in_words, units_under
from uqbands.plugin.samples import draw_inputs, input_law, to_sample
from uqbands.reporting.graphs import grid
from uqbands.reporting.record import About, laws_record
from uqbands.reporting.sensitivity import SECOND_ORDER, Analysis, Kind
from uqbands.storage.guard import PathLike
from uqbands.studies.rare.law import Law
from uqbands.studies.sensitivity.intervals import Output, Shares
from uqbands.studies.sensitivity.sampling import dependent_blocks
from uqbands.studies.sensitivity.shapley import shapley_effects
from uqbands.studies.sensitivity.sobol import sobol_indices

_DOMAIN_POINTS = 4000
_SCALAR_SIZE, _FIELD_SIZE = 2**14, 2**12  # a field has a process for each mode
_MAX_PAIRED_VALUES = 2 * 10**7  # pairs times nodes


def _is_list(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str)


def _members(groups: Any, names: Names) -> dict[str, Names]:
    """Return each group's inputs, in the order of their first. An input in no group stands alone."""
    given = list(groups.values()) if isinstance(groups, Mapping) else [] if groups is None else groups
    if not _is_list(given) or not all(_is_list(own) and len(own) for own in given):
        raise ValueError(f"groups= takes lists of inputs, as in {{'name': {list(names[:2])}}}; got {groups!r:.80}")
    places = [[position(one, names, "input") for one in own] for own in given]
    counts = np.bincount([place for own in places for place in own], minlength=len(names))
    if (counts > 1).any():
        raise ValueError(f"{names[counts.argmax()]!r} is named twice: an input belongs to one group at most")
    labels = (
        list(map(str, groups))
        if isinstance(groups, Mapping)
        else [" + ".join(names[at] for at in own) for own in places]
    )
    alone = [(name, [place]) for place, name in enumerate(names) if not counts[place]]
    named = [*zip(labels, places, strict=True), *alone]
    if len(dict(named)) < len(named):
        raise ValueError("a group has the name of an input that is not in it: rename the group")
    return {label: tuple(names[at] for at in own) for label, own in sorted(named, key=lambda pair: min(pair[1]))}


class Question(NamedTuple):
    """The checked arguments of an analysis."""

    output: Output
    law: Law
    is_unbounded: Mask
    members: dict[str, Names]
    size: int
    confidence: float
    seed: int
    laws: dict[str, Any] | None  # in words
    points: Array

    @classmethod
    def of(
        cls, band: Any, distribution: Any, groups: Any, output: Any, confidence: float, size: int | None, seed: int
    ) -> Self:
        predictor: Predictor = band.predictor
        response, names = predictor.design.response, predictor.design.input_names
        size = (_SCALAR_SIZE if response.mesh is None else _FIELD_SIZE) if size is None else size
        check_probability("confidence", confidence)
        check_count("size", size, 256, 2**22)
        check_count("seed", seed, 0, 2**32 - 1)
        meant, members = Output(predictor, response.meant(output, "output")), _members(groups, names)
        joint = input_law(
            distribution.getDistribution(band) if isinstance(distribution, Laws) else distribution,
            names,
            "distribution",
        )
        points = draw_inputs(predictor.design, joint, _DOMAIN_POINTS, seed)
        marginals = [joint.getMarginal(place) for place in range(len(names))]
        if (law := law_of(ot.JointDistribution(marginals) if joint.hasIndependentCopula() else joint, names)) is None:
            if not np.ptp(points, axis=0).any():
                raise ValueError("every input is constant under this distribution, so there is no variance to share")
            raise ValueError(
                "dependent discrete inputs need an explicit copula: use ot.JointDistribution(laws, copula)"
            )
        if untried := [names[place] for place in law.random if not np.ptp(predictor.design.x[:, place])]:
            raise ValueError(
                f"the runs say nothing of {listed(untried)}, which none of them varies: add runs that do, or give it "
                "the runs' constant value in the laws"
            )
        ends = joint.getRange().getFiniteLowerBound(), joint.getRange().getFiniteUpperBound()
        is_unbounded = ~np.all(ends, axis=0) & [marginal.isContinuous() for marginal in marginals]
        units = units_under(distribution, names, predictor.design.units)
        laws = laws_record(Provenance(*laws_in_words(distribution, names)), names, units)
        return cls(
            meant,
            law,
            is_unbounded,
            members,
            size,
            confidence,
            seed,
            laws,
            points,
        )

    @property
    def groups(self) -> Mask:
        return np.array([np.isin(self.output.predictor.design.input_names, own) for own in self.members.values()])

    def check_groups_are_independent(self) -> None:
        blocks, owners = dependent_blocks(self.law), self.groups.argmax(axis=0)[self.law.random]
        for block in np.unique(blocks):
            if np.ptp(owners[blocks == block]):
                names = listed(self.law.names[place] for place in self.law.random[blocks == block])
                raise ValueError(
                    f"Sobol' indices need independent inputs, and {names} are dependent: put those in one group, or "
                    f"use {option('computeShapleyEffects')}"
                )

    def answered(self, method: str, names: dict[str, Names], cases: list[Shares]) -> Analysis:
        """`names` are those of each kind of share, in the order of the rows."""
        tables = np.split(np.array(cases[0][:3]), np.cumsum(list(map(len, names.values())))[:-1], axis=1)
        kinds = {label: Kind(own, table) for (label, own), table in zip(names.items(), tables, strict=True)}
        return Analysis(
            method, self.output, kinds, cases, self.members, self.confidence, self.laws, self.points, self.seed
        )


class Sensitivity:
    """What every sensitivity analysis offers."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.names = analysis, list(analysis.members)
        self.confidence, self.unexplained = analysis.confidence, analysis.cases[0].unexplained

    def __repr__(self) -> str:
        return self.analysis.text()

    def _whole(self, label: str) -> tuple[ot.Point, ot.Interval]:
        values, lower, upper = self.analysis.kinds[label].table[..., -1].tolist()
        return ot.Point(values), ot.Interval(lower, upper)

    def _along_nodes(self, kind: str | None) -> tuple[Mesh, str]:
        if (mesh := self.analysis.output.predictor.design.response.mesh) is None:
            raise ValueError("this output is a single value, so it has no nodes")
        label = self.analysis.main_kind if kind is None else str(kind).replace("_", " ")
        check_choice("kind", label, list(self.analysis.kinds))
        return mesh, label

    def getAlongNodes(self, kind: str | None = None) -> tuple[ot.Field, ot.Field, ot.Field]:
        """Return the shares at each node of a field.

        Parameters
        ----------
        kind : {"first order", "total", "second order"}, optional
            Which Sobol' indices. By default the total ones, or the Shapley effects.

        Returns
        -------
        values, lower, upper : ot.Field
            With a component for each input, group or pair. A node that is masked or does not vary has NaN.
        """
        mesh, label = self._along_nodes(kind)
        names, table = self.analysis.kinds[label]
        values, lower, upper = (
            ot.Field(to_mesh(mesh), to_sample(mesh.with_masked(own[:, :-1].T), names)) for own in table
        )
        return values, lower, upper

    def drawAlongNodes(self, kind: str | None = None) -> ot.Graph | ot.GridLayout:
        """Draw the largest shares at each node of a field.

        Parameters
        ----------
        kind : {"first order", "total", "second order"}, optional
            Which Sobol' indices. By default the total ones, or the Shapley effects.

        Returns
        -------
        ot.Graph or ot.GridLayout
            Curves in their intervals or, on a 2-d mesh, maps.
        """
        return grid(self.analysis.graphs_along_nodes(self._along_nodes(kind)[1]))

    def draw(self) -> ot.Graph:
        """Draw each input's shares, with their intervals. Of many inputs, it shows the largest dozen.

        Returns
        -------
        ot.Graph
            For a field, the shares summed over its nodes.
        """
        return self.analysis.graph()

    def getFigures(self) -> dict[str, Any]:
        """Return the shares, their intervals and the statements.

        Returns
        -------
        dict
            Plain data that `json` can write.
        """
        return self.analysis.record()

    def writeReport(
        self,
        path: PathLike,
        title: str | None = None,
        *,
        study: str | None = None,
        data: Any = None,
        simulator: Any = None,
    ) -> None:
        """Write one self-contained HTML page. A validation's report can hold the same, through its `sensitivity`.

        Parameters
        ----------
        path : str or path-like
            The file.
        title : str, optional
            The page's title.
        study, data : str, optional
            For the page's head: the study, and the data file.
        simulator : str or ExternalCode, optional
            The simulator with its version, which is shown beside any that the band has recorded.
        """
        from uqbands.reporting.report import write_sensitivity_report

        write_sensitivity_report(path, self.analysis, About(title, study, data, simulator))


class SobolIndices(Sensitivity):
    """The shares of an output's variance, for independent inputs or groups. It prints as a table.

    A field's are shares of its variance summed over the mesh.

    Attributes
    ----------
    names : list of str
        Of the inputs or groups, in the order of the indices.
    first_order, total : ot.Point
        The first-order and total indices of the metamodel.
    first_order_interval, total_interval : ot.Interval
        Intervals for the simulator's indices, each at `confidence`. They allow for the metamodel's error on held-out
        runs and for the sampling error. Their coverage is measured, and not proven.
    second_order : ot.SymmetricMatrix or None
        If they were asked for, the shares of each pair's interaction alone.
    second_order_interval : tuple of two ot.SymmetricMatrix, or None
        Their lower and upper bounds.
    among_successes : tuple of two ot.Point, or None
        If a scalar's runs crash in a region: single inputs' first-order and total indices outside it. The intervals
        hold these too.
    confidence : float
        The level of each interval.
    unexplained : float
        An upper estimate of the metamodel's mean squared error, over its variance. Noise counts as error, and so does
        all that the metamodel adds beyond the runs' domain.
    """

    def __init__(self, question: Question, second_order: bool) -> None:
        check_choice("second_order", second_order, (False, True))
        question.check_groups_are_independent()
        output, law, is_unbounded, members, size, confidence, seed, *_ = question
        names = dict.fromkeys(("first order", "total"), tuple(members))
        if second_order:
            factors = [f"({name})" if " + " in name else name for name in members]
            names[SECOND_ORDER] = tuple(map(" × ".join, combinations(factors, 2)))
            if len(names[SECOND_ORDER]) * output.predictor.design.response.nodes > _MAX_PAIRED_VALUES:
                raise ValueError(f"pairs times nodes may be {_MAX_PAIRED_VALUES:,} at most: put inputs in groups")
        cases = sobol_indices(output, law, is_unbounded, question.groups, second_order, size, confidence, seed)
        super().__init__(question.answered("Sobol' indices", names, cases))
        self.first_order, self.first_order_interval = self._whole("first order")
        self.total, self.total_interval = self._whole("total")
        self.among_successes = tuple(map(ot.Point, self.analysis.among_successes)) if len(cases) > 1 else None
        self.second_order = self.second_order_interval = None
        if second_order:
            matrices = np.zeros((3, len(members), len(members)))
            matrices[:, *np.triu_indices(len(members), 1)] = self.analysis.kinds[SECOND_ORDER].table[..., -1]
            self.second_order, lower, upper = (ot.SymmetricMatrix(own + own.T) for own in matrices)
            self.second_order_interval = lower, upper


class ShapleyEffects(Sensitivity):
    """The shares of an output's variance, for inputs that may be dependent. They add up to 1. It prints as a table.

    What inputs explain together, by interaction or by dependence, is shared evenly between them. So an input that the
    simulator ignores has an effect if it is correlated with one that matters. A field's are shares of its variance
    summed over the mesh.

    Attributes
    ----------
    names : list of str
        Of the inputs or groups, in the order of the effects.
    effects : ot.Point
        Those of the metamodel.
    interval : ot.Interval
        Intervals for the simulator's effects, each at `confidence`, as for `SobolIndices`.
    confidence : float
        The level of each interval.
    unexplained : float
        An upper estimate of the metamodel's mean squared error, over its variance.
    """

    def __init__(self, question: Question) -> None:
        output, law, is_unbounded, members, size, confidence, seed, *_ = question
        cases = shapley_effects(output, law, is_unbounded, question.groups, size, confidence, seed)
        super().__init__(question.answered("Shapley effects", {"effect": tuple(members)}, cases))
        self.effects, self.interval = self._whole("effect")

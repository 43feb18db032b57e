"""What a study has in place of a band, until its runs are enough for one."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from uqbands.data.design import Design
from uqbands.data.outputs import Response
from uqbands.data.run_log import Additions
from uqbands.data.table import are_generated
from uqbands.fields.method import Modes
from uqbands.means.choice import as_chosen, resolved_mean
from uqbands.protocols import Recipe


@dataclass(frozen=True, eq=False)
class Opening:
    design: Design
    recipe: Recipe
    additions: Additions

    @property
    def is_blank(self) -> bool:
        """Whether its one output only stands for those that the first results will bring."""
        return are_generated(self.design.output_names) and not self.additions.log.finished.any()

    def expecting(self, response: Response, has_errors: bool = False) -> Self:
        """Shape a study that has no result yet for this response."""
        design, recipe, log = self.design, self.recipe, self.additions.log
        outputs, cells, inputs = len(response.names), len(response.cell_names), len(design.inputs)
        design = replace(
            design,
            response=response,
            table=replace(design.table, y=np.empty((0, cells)), errors=np.empty((0, cells * has_errors))),
            units=(*design.units[:inputs], *[""] * outputs),
            crash_codes=replace(design.crash_codes, values=np.tile(design.crash_codes.values[:, :1], outputs)),
        )
        method, mean = recipe.method, as_chosen(recipe.means[0])
        if response.mesh is not None:
            method = Modes(outputs)
        means = (resolved_mean(method, mean if method.uses_mean else None, design),) * len(response.blocks)
        additions = replace(self.additions, log=replace(log, y=np.full((len(log), cells), np.nan)))
        return type(self)(design, replace(recipe, method=method, means=means), additions)

"""Where runs came from, as far as uqbands was told."""

from dataclasses import dataclass, replace
from typing import Self

from uqbands.front_end import option
from uqbands.numerics.arrays import Array

from .table import Names


@dataclass(frozen=True, eq=False)
class Provenance:
    laws: Names = ()  # of each input, in words
    dependence: str = ""
    population: Array | None = None  # a sample of those laws
    simulators: Names = ()  # the command, the version and the fingerprint of each that made runs

    def made_by(self, simulators: Names, has_results: bool, force: bool) -> Self:
        """Take in the simulators of further runs. Results of two are not mixed, unless the user insists."""
        known = self.simulators if has_results else ()
        if known and not force and (others := [name for name in simulators if name not in known]):
            raise ValueError(
                f"the study's runs were made by `{known[-1]}`, and this is `{others[0]}`: its command, its program or "
                "one of its files has changed. If its results have too, fit a new band on a few new runs, with the old "
                f"ones as a coarse code ({option('mean=uqbands.MultiFidelity(old_band)')}). If not, "
                f"insist with {option('force=True')}"
            )
        return replace(self, simulators=tuple(dict.fromkeys([*known, *simulators])))

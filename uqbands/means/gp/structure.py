"""What a process is made of."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Structure:
    """`active` lists the inputs that get a one-input term, in the additive part or in the ANOVA product."""

    kernel: str = "matern52"
    oblique: bool = False
    additive: bool = False
    product: bool = False
    linear: bool = False
    warps_inputs: bool = False
    warps_output: bool = False
    log_inputs: bool = False
    log_output: bool = False
    active: tuple[int, ...] = ()

    @property
    def exists(self) -> bool:
        """A product has no radial part to be oblique, and already holds the additive terms."""
        return not (self.product and (self.oblique or self.additive))

    @property
    def is_warped(self) -> bool:
        return self.warps_inputs or self.warps_output or self.log_inputs or self.log_output

    @property
    def cost(self) -> float:
        """The time of a prediction, beside the plain process's. Each one-input term takes another exponential."""
        return 1 + len(self.active) / 4

    def __str__(self) -> str:
        parts = {
            "as an ANOVA product": self.product,
            "with oblique directions": self.oblique,
            "plus additive terms": self.additive,
            "linear trend": self.linear,
            "logarithms of inputs": self.log_inputs,
            "logarithm of the output": self.log_output,
            "warped inputs": self.warps_inputs,
            "warped output": self.warps_output,
        }
        return ", ".join([self.kernel, *(text for text, present in parts.items() if present)])

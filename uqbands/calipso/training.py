"""Training for sharpness, and early stopping on the validation runs' calibration. It alone imports torch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch

from uqbands.metrics import ECE_LEVELS, expected_calibration_error
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import track

from .nesting import Nesting
from .network import forward

SOFTNESS = 0.05  # the soft maximum's temperature, as a share of the mean distance to the edge
_torch_settings = Lock()  # a second thread would take our thread count for the user's, and restore that


class Epoch(NamedTuple):
    number: int
    parameters: list[Array]
    ece: float  # on the validation runs
    loss: float


@contextmanager
def _training_mode() -> Iterator[None]:
    """Record gradients whatever the caller set, on one thread: the products are small, and a seed must repeat."""
    with _torch_settings, torch.inference_mode(False), torch.enable_grad():
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


def check_device(name: str) -> None:
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise ValueError(f"device={name!r} is not available to torch here: {str(error).splitlines()[0]}") from error


def sharpness_loss(outputs: torch.Tensor, y: torch.Tensor, subsets: torch.Tensor) -> torch.Tensor:
    """Return the mean distance from each shifted network to the runs that it must hold, summed over the networks.

    The shift is a soft maximum, so that every run near the edge pulls on the network, not the farthest alone.
    """
    pairs = len(outputs) // 2
    overshoot = torch.cat([outputs[:pairs] - y, y - outputs[pairs:]])
    counts = subsets.sum(dim=1, keepdim=True)
    with torch.no_grad():
        shares = subsets / counts.clamp(min=1)
        gaps = overshoot.masked_fill(~subsets, -1e30)
        gaps = gaps - gaps.amax(dim=1, keepdim=True)
        temperature = SOFTNESS * -(gaps * shares).sum(dim=1, keepdim=True) + 1e-9
        gradient = (torch.softmax(gaps / temperature, dim=1) - shares) * (counts > 0)
    return (gradient * overshoot).sum()


@dataclass(frozen=True, eq=False)
class Training:
    """The first `size` rows of `x` and `y` train, and the others validate."""

    x: Array
    y: Array
    size: int
    epochs: int
    batch_size: int
    learning_rate: float
    device: str
    generator: np.random.Generator

    def _tensor(self, values: Array) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def _descend(
        self, start: Sequence[Array], loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor], label: str
    ) -> Iterator[tuple[list[torch.Tensor], Array]]:
        """Run Adam, and yield the parameters and the outputs on all the rows before it and after each epoch."""
        parameters, x = [self._tensor(layer).requires_grad_() for layer in start], self._tensor(self.x)
        optimiser = torch.optim.Adam(parameters, self.learning_rate, fused=self.device == "cpu")

        def outputs() -> Array:
            with torch.no_grad():
                values = torch.cat([forward(parameters, rows) for rows in x.split(512)], dim=1).cpu().double().numpy()
            if not np.abs(values).max() < 1e6:
                raise ValueError(f"CaliPSo's training diverged: lower learning_rate, which is {self.learning_rate:g}")
            return values

        yield parameters, outputs()
        for epoch in track(range(self.epochs), label):
            # Constant for half the epochs, then falling to zero, so that the last ones settle.
            optimiser.param_groups[0]["lr"] = self.learning_rate * min(1.0, 2 * (1 - epoch / self.epochs))
            order = torch.as_tensor(self.generator.permutation(self.size), device=self.device)
            for rows in order.tensor_split(ceil(self.size / self.batch_size)):
                optimiser.zero_grad()
                loss(forward(parameters, x[rows]), rows).backward()
                optimiser.step()
            yield parameters, outputs()

    @_training_mode()
    def pretrain(self, start: Sequence[Array]) -> list[Array]:
        """Fit one network by least squares, and keep its best epoch on the validation runs."""
        y, best, best_error = self._tensor(self.y), list(start), np.inf

        def squared_error(outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
            return (outputs - y[rows]).square().mean()

        for parameters, outputs in self._descend(start, squared_error, "Pretraining"):
            if (error := np.mean((outputs[0] - self.y)[self.size :] ** 2)) < best_error:
                best, best_error = _arrays(parameters), error
        return best

    @_training_mode()
    def train(self, start: Sequence[Array], levels: Array, epsilon: float, score: Callable[[Array], float]) -> Epoch:
        """Return the best epoch by `score` among those whose ECE is within `epsilon`, or else the lowest ECE's."""
        y, best, held = self._tensor(self.y), None, slice(self.size, None)
        subsets: Any = None

        epochs = self._descend(start, lambda f, rows: sharpness_loss(f, y[rows], subsets[:, rows]), "Training")
        for number, (parameters, outputs) in enumerate(epochs):
            nesting, masks = Nesting.calibrate(outputs[:, : self.size], self.y[: self.size], levels)
            subsets, quantiles = torch.as_tensor(masks, device=self.device), nesting(outputs[:, held])
            ece = expected_calibration_error(self.y[held], nesting.interpolate(quantiles, ECE_LEVELS))
            loss = score(quantiles)
            if best is None or (max(ece, epsilon), loss) < (max(best.ece, epsilon), best.loss):
                best = Epoch(number, _arrays(parameters), ece, loss)
        assert best is not None
        return best


def _arrays(parameters: Sequence[torch.Tensor]) -> list[Array]:
    return [layer.detach().cpu().numpy().astype(float) for layer in parameters]

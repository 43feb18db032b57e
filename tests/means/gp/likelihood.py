"""The compiled likelihood as a function of its parameters."""

import numpy as np

from uqbands.means.gp.fitting.derivatives import Derivatives, differentiate
from uqbands.means.gp.fitting.likelihood import Process, evaluate
from uqbands.means.gp.fitting.parameters import layout_of
from uqbands.numerics.compiled import compiled


@compiled
def _differentiate(process, sites, root, spare, found):
    differentiate(process, sites, root, spare, found)


class Likelihood:
    def __init__(self, structure, data):
        self.arguments = Process.of(structure, data.packed), data.packed
        self.size, self.states = len(layout_of(structure, data.dimension).priors), self.arguments[0].states
        # NaN shows any cell that is read before it is written.
        self.matrices = np.full((2, *2 * data.packed.u.shape[1:]), np.nan)

    def __call__(self, theta):
        return evaluate(*self.arguments, theta, *self.matrices)

    def derivatives(self, theta):
        """Return the gradient, and the diagonal of the average information."""
        self(theta)
        found = Derivatives._make(np.full_like(array, np.nan) for array in Derivatives.of(self.arguments[1], self.size))
        _differentiate(*self.arguments, *self.matrices, found)
        return found.gradient, found.information.diagonal()

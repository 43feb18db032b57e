# /// script
# requires-python = "==3.12.*"
# dependencies = ["numpy", "pylibkriging>=1.2.2"]
# ///
"""libKriging in a process of its own, since it has no build past Python 3.12. `peers` sends it pickled calls."""

import pickle
import sys
from itertools import count

import numpy as np
from pylibkriging import Kriging

KEPT = 50  # the latest models; one CV+ band has eleven
models, numbers = {}, count()


def fit(x, y):
    """Return the number of the new model."""
    number = next(numbers)
    models[number] = Kriging(np.asfortranarray(y), np.asfortranarray(x), "matern5_2", objective="LMP")
    models.pop(number - KEPT, None)
    return number


def predict(model, points, std):
    return [part.ravel() for part in models[model].predict(np.asfortranarray(points), std, False, False)[:2]]


if __name__ == "__main__":
    calls = {"fit": fit, "predict": predict}
    while sys.stdin.buffer.peek():
        name, *arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(calls[name](*arguments), sys.stdout.buffer)
        sys.stdout.flush()

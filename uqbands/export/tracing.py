"""Recording what a NumPy formula does to one point, as a graph of a few operations that every target has.

A formula runs unchanged on an array, and on a `Traced` one. It may reduce along the first axis only. What does not
depend on the point is worked out by NumPy on the way, and becomes a constant. A truth value is the number 0 or 1.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce, wraps
from itertools import accumulate, count
from math import prod
from typing import Any, NamedTuple

import numpy as np

from uqbands.numerics.arrays import Array

type Value = Any  # an array, a number or a `Traced`
type Shape = tuple[int, ...]

_LARGEST_DECAY = 150.0  # products of smaller values would be subnormal, and a hundred times slower
_UNARY = ("negative", "absolute", "sqrt", "exp", "expm1", "log", "log1p")
_BINARY = ("add", "subtract", "multiply", "divide", "minimum", "maximum", "less", "less_equal", "equal")
_serial_numbers = count()


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """The array that an `operation` gives. Its `detail` is a constant's values, a view's start, or a call's graph."""

    __hash__ = object.__hash__

    def __init__(self, operation: str, shape: Shape, operands: Sequence[Value] = (), detail: Any = None) -> None:
        self.operation, self.shape, self.detail = operation, shape, detail
        self.operands: tuple[Traced, ...] = tuple(map(_traced, operands))
        self.size, self.ndim, self.serial_number = prod(shape), len(shape), next(_serial_numbers)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on its point")

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return (self[place] for place in range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Value) -> Value:
        if ufunc.__name__ in (*_UNARY, *_BINARY):
            return _elementwise(ufunc.__name__, *operands)
        return _COMPOSED[ufunc](*operands)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Value:
        return _COMPOSED[function](*arguments, **options)

    def _view(self, start: int, shape: Shape) -> Value:
        """Some consecutive values."""
        if shape == self.shape:
            return self
        return Traced("view", shape, [self], start) if prod(shape) else np.zeros(shape)

    def reshape(self, *shape: int) -> Value:
        return self._view(0, np.empty(self.size, "V0").reshape(shape).shape)

    def __getitem__(self, key: Any) -> Value:
        """Take new axes, or else a number, a slice or a constant array along the first one."""
        if isinstance(key, tuple):
            return self.reshape(*np.empty(self.shape, "V0")[key].shape)
        places = np.arange(len(self))[key]
        if isinstance(key, np.ndarray | list):
            return take(self, places)
        return self._view(int(places.min(initial=len(self))) * prod(self.shape[1:]), (*places.shape, *self.shape[1:]))

    def _reduced(self, operation: str, axis: int) -> Value:
        assert axis % self.ndim == 0
        return Traced(operation, self.shape[1:], [self])

    def sum(self, axis: int = 0) -> Value:
        return self._reduced("sum", axis)

    def prod(self, axis: int = 0) -> Value:
        return self._reduced("prod", axis)

    def max(self, axis: int = 0) -> Value:
        return self._reduced("max", axis)

    def min(self, axis: int = 0) -> Value:
        return self._reduced("min", axis)

    any, all = max, min


def shape_of(value: Value) -> Shape:
    return getattr(value, "shape", ())


def _is_traced(*values: Value) -> bool:
    return any(isinstance(value, Traced) for value in values)


def _traced(value: Value) -> Traced:
    return value if _is_traced(value) else Traced("constant", np.shape(value), detail=np.asarray(value, float))


def _reshaped(value: Value, *shape: int) -> Value:
    return value.reshape(*shape) if _is_traced(value) else np.reshape(value, shape)


def _elementwise(operation: str, *operands: Value) -> Value:
    """Each operand gets as many axes as the result, so that a target may put an axis of points before them."""
    shapes = list(map(shape_of, operands))
    if not prod(shape := np.broadcast_shapes(*shapes)):
        return np.zeros(shape)
    ranked = [_reshaped(v, *[1] * (len(shape) - len(own)), *own) for v, own in zip(operands, shapes, strict=True)]
    return Traced(operation, shape, ranked)


def _concatenate(parts: Sequence[Value]) -> Value:
    return Traced("concatenate", (sum(map(len, parts)), *parts[0].shape[1:]), list(filter(len, parts)))


def _matmul(left: Value, right: Value) -> Value:
    """Of two vectors, or of a vector and a constant matrix."""
    if left.ndim == right.ndim == 1:
        return (left * right).sum()
    vector, matrix = (left, right) if left.ndim == 1 else (right, left.T)
    return Traced("matmul", matrix.shape[1:], [vector[:, None], matrix]) if matrix.size else np.zeros(0)


def _arcsinh(x: Value) -> Value:
    size, held = np.minimum(abs(x), 1e300), np.minimum(abs(x), 1e100)
    return np.where(x < 0, -1.0, 1.0) * np.log1p(size + size * (held / (1 + np.sqrt(1 + held * held))))


_COMPOSED: dict[Any, Callable[..., Value]] = {
    np.greater: lambda a, b: np.less(b, a),
    np.greater_equal: lambda a, b: np.less_equal(b, a),
    np.bitwise_or: np.maximum,
    np.bitwise_and: np.minimum,
    np.invert: lambda truth: 1 - truth,
    np.power: lambda base, exponent: reduce(np.multiply, [base] * exponent),
    np.hypot: lambda a, b: np.sqrt(a * a + b * b),
    np.arcsinh: _arcsinh,
    np.matmul: _matmul,
    np.clip: lambda values, low, high: np.minimum(np.maximum(values, low), high),
    np.where: lambda *operands: _elementwise("where", *operands),
    np.concatenate: _concatenate,
    np.stack: lambda parts: _concatenate([_reshaped(part, 1, *shape_of(part)) for part in parts]),
}


def decay(x: Value) -> Value:
    """Return exp(−x), for an x that is not negative. Most of a call's time goes here."""
    x = np.minimum(x, _LARGEST_DECAY)
    return _elementwise("decay", x) if _is_traced(x) else np.exp(-x)


def take(table: Value, places: Value) -> Value:
    """Return `table[places]`. Both may depend on the point."""
    if not _is_traced(table, places):
        return table[np.asarray(places, np.intp)]
    shape, rest = (*shape_of(places), *table.shape[1:]), [1] * (table.ndim - 1)
    return (
        Traced("take", shape, [table, _reshaped(places, *shape_of(places), *rest)]) if prod(shape) else np.zeros(shape)
    )


def outermost(values: Value, weights: Array, spare: float) -> Value:
    """Return the largest of `values`, along the first axis, that has a weight of over `spare` at or above it.

    Loops find it quickest among values that come in no order.
    """
    if _is_traced(values):
        return Traced("outermost", values.shape[1:], [values, weights, spare])
    order = np.argsort(-values, axis=0)
    return np.where(weights[order].cumsum(axis=0) > spare, np.take_along_axis(values, order, 0), -np.inf).max(axis=0)


class Graph(NamedTuple):
    """Each of the `steps` comes after its operands. The last is one vector, of all the results in turn."""

    inputs: list[Traced]
    steps: list[Traced]
    shapes: list[Shape]  # of the results


def graph_of(formula: Callable[..., Sequence[Value]], *shapes: Shape) -> Graph:
    inputs = [Traced("input", shape) for shape in shapes]
    results = formula(*inputs)
    needed, waiting = set(), [_concatenate([_reshaped(result, -1) for result in results])]
    while waiting:
        needed.add(step := waiting.pop())
        waiting += [operand for operand in step.operands if operand not in needed]
    return Graph(inputs, sorted(needed, key=lambda step: step.serial_number), list(map(shape_of, results)))


def routine(formula: Callable[..., tuple[Value, ...]]) -> Callable[..., tuple[Value, ...]]:
    """Keep a formula's steps together, so that calls which differ in their constants alone can share their code."""

    @wraps(formula)
    def call(*arguments: Any) -> tuple[Value, ...]:
        if not (given := [argument for argument in arguments if _is_traced(argument)]):
            return formula(*arguments)

        def of_inputs(*inputs: Traced) -> tuple[Value, ...]:
            following = iter(inputs)
            return formula(*(next(following) if _is_traced(argument) else argument for argument in arguments))

        graph = graph_of(of_inputs, *(argument.shape for argument in given))
        if not graph.steps[-1].size:
            return tuple(map(np.zeros, graph.shapes))
        steps = set(graph.steps)
        read = {own: argument for own, argument in zip(graph.inputs, given, strict=True) if own in steps}
        detail = formula.__name__.strip("_"), graph._replace(inputs=list(read))
        whole = Traced("call", graph.steps[-1].shape, list(read.values()), detail)
        return tuple(map(whole._view, accumulate(map(prod, graph.shapes), initial=0), graph.shapes, strict=False))

    return call

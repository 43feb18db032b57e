"""Several floats that compiled code treats as one number, so that each operation is a few vector instructions.

Numba's own vectoriser leaves a slow remainder in each short loop, cannot enter a logarithm, and is slow to compile.
Here arrays are `padded` instead, and a loop steps through a row by `WIDTH`, with `load` and `store`. A tile is `HEIGHT`
such rows at once, which keeps the processor busy through a long formula. Floats, rows and tiles broadcast as in NumPy.
No bound is checked.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from .arrays import Array

WIDTH, HEIGHT = 8, 4
ROUNDER = 1.5 * 2**52  # adding it rounds to a whole number, which lands in the float's last bits

intrinsic: Callable[..., Any] = extending.intrinsic  # its stub takes the typing context for an argument


def padded_size(count: int) -> int:
    return count + -count % WIDTH


def padded(values: Array) -> Array:
    """Return a copy whose last axis is filled up with zeros."""
    copy = np.zeros((*values.shape[:-1], padded_size(values.shape[-1])))
    copy[..., : values.shape[-1]] = values
    return copy


class _Lanes(types.Type):
    def __init__(self, count: int) -> None:
        super().__init__(f"lanes{count}")
        self.count, self.vector = count, ir.VectorType(ir.DoubleType(), count)

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) or other == _ROW else None


_ROW, _TILE = _Lanes(WIDTH), _Lanes(HEIGHT * WIDTH)
register_model(_Lanes)(lambda manager, lanes: models.PrimitiveModel(manager, lanes, lanes.vector))


def _picked(builder: Any, places: Iterable[int], vector: Any, second: Any = None) -> Any:
    places = list(places)
    return builder.shuffle_vector(vector, second or vector, ir.VectorType(cgutils.int32_t, len(places))(places))


@lower_cast(types.Number, _Lanes)
@lower_cast(_Lanes, _Lanes)
def _broadcast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    if source == _ROW:
        return _picked(builder, [*range(WIDTH)] * HEIGHT, value)
    first = builder.insert_element(
        _ROW.vector(None), context.cast(builder, value, source, types.float64), cgutils.int32_t(0)
    )
    return _picked(builder, [0] * target.count, first)


def _widest(*arguments: Any) -> Any:
    """Return the signature that broadcasts the arguments."""
    kind = next((lanes for lanes in (_TILE, _ROW) if lanes in arguments), types.float64)
    return kind(*[kind] * len(arguments))


def _extend(function: Any, arity: int, emit: Callable[..., Any]) -> None:
    """Let a function of floats take lanes."""

    def typed(*arguments: Any) -> Any:
        return _widest(*arguments) if _ROW in arguments or _TILE in arguments else None

    type_callable(function)(lambda _: (lambda a: typed(a)) if arity == 1 else (lambda a, b: typed(a, b)))
    lower_builtin(function, *[_Lanes] * arity)(lambda context, builder, signature, values: emit(builder, *values))


def _instruction(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        kind = ir.FunctionType(vector := values[0].type, [vector] * len(values))
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{len(vector)}f64"), values
        )

    return emit


for _name, _emit in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _extend(getattr(operator, _name), 2, getattr(ir.IRBuilder, _emit))
    _extend(getattr(operator, f"i{_name}"), 2, getattr(ir.IRBuilder, _emit))
_extend(operator.neg, 1, ir.IRBuilder.fneg)
_extend(operator.eq, 2, lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("==", a, b), a.type))
_extend(abs, 1, _instruction("fabs"))
_extend(math.sqrt, 1, _instruction("sqrt"))
_extend(math.copysign, 2, _instruction("copysign"))


def _index(array: Any) -> Any:
    return types.UniTuple(types.intp, array.ndim) if array.ndim > 1 else types.intp


def _addresses(context: Any, builder: Any, signature: Any, values: Any, count: int, axis: int) -> list[Any]:
    """Return those of `array[index]`, the first two arguments, and of the next cells along an axis."""
    array, cells = signature.args[0], context.make_array(signature.args[0])(context, builder, values[0])
    places = cgutils.unpack_tuple(builder, values[1]) if array.ndim > 1 else [values[1]]
    addresses = [cgutils.get_item_pointer(context, builder, array, cells, places)]
    while len(addresses) < count:
        places[axis] = builder.add(places[axis], cgutils.intp_t(1))
        addresses.append(cgutils.get_item_pointer(context, builder, array, cells, places))
    return addresses


def _rows(context: Any, builder: Any, signature: Any, values: Any, lanes: _Lanes) -> list[Any]:
    starts = _addresses(context, builder, signature, values, lanes.count // WIDTH, -2)
    return [builder.bitcast(start, _ROW.vector.as_pointer()) for start in starts]


def _stacked(builder: Any, rows: list[Any]) -> Any:
    while len(rows) > 1:
        rows = [_picked(builder, range(2 * len(a.type)), a, b) for a, b in zip(rows[::2], rows[1::2], strict=True)]
    return rows[0]


def _loader(lanes: _Lanes) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = _rows(context, builder, signature, values, lanes)
        return _stacked(builder, [builder.load(row, align=8) for row in rows])

    return intrinsic(lambda typing, array, index: (lanes(array, _index(array)), emit))


def _repeater(lanes: _Lanes) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        numbers = map(builder.load, _addresses(context, builder, signature, values, lanes.count // WIDTH, -1))
        return _stacked(builder, [context.cast(builder, number, types.float64, _ROW) for number in numbers])

    return intrinsic(lambda typing, array, index: (lanes(array, _index(array)), emit))


# Each takes an array and an index. The last two fill each row of lanes with one value, going along the last axis.
load, load_tile = _loader(_ROW), _loader(_TILE)
load_one, load_column = _repeater(_ROW), _repeater(_TILE)


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    lanes = _TILE if value == _TILE else _ROW

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for place, row in enumerate(_rows(context, builder, signature, values, lanes)):
            builder.store(_picked(builder, range(place * WIDTH, (place + 1) * WIDTH), values[2]), row, align=8)

    return types.void(array, _index(array), lanes), emit


@intrinsic
def total(typing: Any, row: Any) -> Any:
    """Return the sum of the lanes, taken pairwise."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums, half = values[0], WIDTH
        while half := half // 2:
            sums = builder.fadd(_picked(builder, range(half), sums), _picked(builder, range(half, 2 * half), sums))
        return builder.extract_element(sums, cgutils.int32_t(0))

    return types.float64(_ROW), emit


def _limiter(comparison: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, *values), values[1], values[0])

    return intrinsic(lambda typing, value, limit: (_widest(value, limit), emit))


at_most, at_least = _limiter(">"), _limiter("<")  # a value that is NaN stays so


def _bits(builder: Any, value: Any) -> Any:
    is_vector = isinstance(value.type, ir.VectorType)
    return builder.bitcast(value, ir.VectorType(ir.IntType(64), len(value.type)) if is_vector else ir.IntType(64))


@intrinsic
def times_power_of_two(typing: Any, value: Any, power: Any) -> Any:
    """`power` is a whole number plus `ROUNDER`. The result must be a normal float."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits, shift = (_bits(builder, each) for each in values)
        return builder.bitcast(builder.add(bits, builder.shl(shift, shift.type(52))), values[0].type)

    return _widest(value, power), emit


@intrinsic
def binary_exponent(typing: Any, value: Any) -> Any:
    """Return `floor(log₂ value)` plus `ROUNDER`, for a positive value."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits, offset = _bits(builder, values[0]), int(np.float64(ROUNDER).view(np.int64)) - 1023
        return builder.bitcast(builder.add(builder.lshr(bits, bits.type(52)), bits.type(offset)), values[0].type)

    return _widest(value), emit

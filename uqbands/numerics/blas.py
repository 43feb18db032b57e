"""SciPy's BLAS and LAPACK for compiled code, where they run without Python's lock.

The arguments are Fortran's, but an array stands for itself and its stride, and LAPACK's `info` is returned. Fortran
sees a C-ordered matrix transposed, so `LOWER` names what lies above its diagonal.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from .lanes import intrinsic

AS_IS, TRANSPOSED, LOWER, UPPER, LEFT, RIGHT, NON_UNIT = b"NTLULRN"


def _by_reference(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        stride = builder.udiv(builder.extract_value(array.strides, 0), array.itemsize)
        return [array.data, *_by_reference(context, builder, types.intp, stride)]
    # A letter is the first byte of its number.
    plain = types.float64 if isinstance(kind, types.Float) else types.int32
    return [cgutils.alloca_once_value(builder, context.cast(builder, value, kind, plain))]


def _routine(library: str, name: str) -> Any:
    # Code that calls by name can be cached, and code that holds an address cannot.
    binding.add_symbol(f"uqbands_{name}", get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True)
        info = cgutils.alloca_once_value(builder, cgutils.int32_t(0))
        pointers = [pointer for argument in arguments for pointer in _by_reference(context, builder, *argument)]
        pointers += [info] if library == "lapack" else []
        kind = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, f"uqbands_{name}"), pointers)
        return builder.load(info)

    return intrinsic(lambda typing, *arguments: (types.int32(types.StarArgTuple(arguments)), emit))


gemm, symv, syr, syrk, trmm, trmv = (
    _routine("blas", f"d{name}") for name in ("gemm", "symv", "syr", "syrk", "trmm", "trmv")
)
laset, lauum, posv, potrf, trtri = (
    _routine("lapack", f"d{name}") for name in ("laset", "lauum", "posv", "potrf", "trtri")
)

"""What the CPU kernels need and numba lacks: memcpy and prefetch, on addresses.

Helpers take addresses, not arrays: numba counts references, atomically, to each array that is
passed to a helper with a branch in it, and that costs several times as much as copying a short row.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torch_ragged.jit import INT


@intrinsic
def address(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.ptrtoint(data, ir.IntType(64))

    return INT(array), generate


@intrinsic
def copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    """memcpy. With a constant `size` it becomes a few vector moves."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = [builder.inttoptr(at, cgutils.voidptr_t) for at in arguments[:2]]
        cgutils.raw_memcpy(builder, *pointers, arguments[2], 1)

    return types.void(INT, INT, INT), generate


@intrinsic
def prefetch(_: Any, at: Any) -> Any:
    """Ask for a cache line ahead of its use. Any address is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, i32 = builder.inttoptr(arguments[0], cgutils.voidptr_t), ir.IntType(32)
        prototype = ir.FunctionType(ir.VoidType(), [pointer.type, i32, i32, i32])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(function, [pointer, i32(0), i32(3), i32(1)])  # read, keep close, data

    return types.void(INT), generate

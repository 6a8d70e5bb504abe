"""How every numba kernel is compiled: on first use, once, cached on disk, without the GIL."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.core.compiler_lock import global_compiler_lock

# Inputs are declared read-only so that one compiled signature serves Arrow's arrays and ours.
BYTES = types.Array(types.uint8, 1, "C", readonly=True)
INTS = types.Array(types.int64, 1, "C", readonly=True)
OUT_BYTES = types.Array(types.uint8, 1, "C")
OUT_INTS = types.Array(types.int64, 1, "C")
INT, UINT, BOOL = types.int64, types.uint64, types.boolean

# A child forked in the middle of a compile would wait for this lock forever.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


def kernel(*argument_types: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function for exactly these types. Kernels are serial, so they survive fork."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def compiled() -> Any:
            dispatcher = numba.njit(function, nogil=True, error_model="numpy")
            with contextlib.suppress(RuntimeError):  # no writable folder: compile in each process
                dispatcher.enable_caching()
            dispatcher.compile(argument_types)
            dispatcher.disable_compile()
            return dispatcher

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            return compiled()(*arguments)

        return call

    return decorate


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a helper that kernels call."""
    return numba.njit(function, inline="always")


@kernel()
def start_numba() -> None:
    """Numba sets itself up with its first kernel. Do that before forking, or every worker will."""

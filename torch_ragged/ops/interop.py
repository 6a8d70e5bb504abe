"""CuPy arrays in and out, through DLPack: no copy, and each side's stream waits for the other's."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec

import torch

P = ParamSpec("P")

# torch records an event on these streams whenever it frees a lent tensor, so they must outlive it.
_borrowing_streams: dict[int, Any] = {}


class SparseCoo(NamedTuple):
    """A sparse tensor as NumPy or CuPy arrays. CuPy's own sparse matrices can't hold integers."""

    indices: Any
    values: Any
    shape: tuple[int, ...]


def to_cupy(tensor: torch.Tensor) -> Any:
    """A CuPy array on the tensor's memory, safe to use on CuPy's current stream.

    A sparse tensor becomes a `SparseCoo`.
    """
    if not tensor.is_cuda:
        raise ValueError(
            f"CuPy arrays live on a GPU, but this tensor is on {tensor.device}: "
            'move it with .to("cuda") first, or use NumPy.'
        )
    cupy = _cupy()
    if tensor.layout != torch.strided:
        coo = tensor.to_sparse_coo().coalesce()
        return SparseCoo(to_cupy(coo.indices()), to_cupy(coo.values()), tuple(coo.shape))
    with cupy.cuda.Device(tensor.device.index), torch.cuda.device(tensor.device):
        # DLPack orders the first read. This stops torch reusing the memory before the last one.
        tensor.record_stream(_as_torch_stream(cupy.cuda.get_current_stream()))
        return cupy.from_dlpack(tensor.detach())


def from_cupy(array: Any) -> torch.Tensor:
    """A tensor on the array's memory, safe to use on torch's current stream."""
    with array.device:
        # torch has no negative strides.
        return torch.from_dlpack(array.copy() if min(array.strides, default=0) < 0 else array)


def accepts_cupy(op: Callable[P, Any]) -> Callable[P, Any]:
    """Let an op on tensors take CuPy arrays, and then return them."""

    @functools.wraps(op)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = args or kwargs.values()
        if (args and isinstance(args[0], torch.Tensor)) or not any(map(_is_cupy, given)):
            return op(*args, **kwargs)
        result = op(*map(_lend, args), **{name: _lend(x) for name, x in kwargs.items()})
        return tuple(map(to_cupy, result)) if isinstance(result, tuple) else to_cupy(result)

    return call


def _cupy() -> Any:
    try:
        import cupy
    except ModuleNotFoundError as error:
        raise ImportError(
            "This needs CuPy: pip install cupy-cuda13x, or cupy-cuda12x for CUDA 12."
        ) from error
    return cupy


def _is_cupy(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("cupy"), "ndarray", ()))


def _lend(x: Any) -> Any:
    return from_cupy(x) if _is_cupy(x) else x


def _as_torch_stream(stream: Any) -> torch.cuda.Stream:
    if stream.ptr == 0:
        return torch.cuda.default_stream()
    _borrowing_streams[stream.ptr] = stream
    return torch.cuda.ExternalStream(stream.ptr)

"""The kernels by themselves, on torch tensors or CuPy arrays: numba on the CPU, Triton on a GPU.

Row `i` is `values[offsets[i]:offsets[i + 1]]`. `values` has any dtype and any trailing dimensions.
`offsets` is int64 or int32 and rises from 0 to `len(values)`; anything else is refused.
"""

from torch_ragged.ops import interop
from torch_ragged.ops.padding import pad, unpad
from torch_ragged.ops.rows import gather_rows, to_sparse_coo

__all__ = ["gather_rows", "interop", "pad", "to_sparse_coo", "unpad"]

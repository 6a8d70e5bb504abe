"""Tensors as plain integers, for code that moves elements without looking at them."""

import numpy as np
import torch

WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def as_bits(tensor: torch.Tensor) -> torch.Tensor:
    """A view with a dtype of the same width that NumPy and all of torch's kernels know."""
    dtype = WORDS.get(tensor.element_size(), tensor.dtype)
    return tensor if dtype == tensor.dtype else tensor.view(dtype)


def as_storage(tensor: torch.Tensor) -> np.ndarray:
    """On the host, in its own dtype. NumPy has no bfloat16, so that comes as int16 bits."""
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.detach().view(torch.int16)
    return tensor.numpy(force=True)

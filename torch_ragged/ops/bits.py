"""Tensors as plain integers, for code that moves elements without looking at them."""

import torch

WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def as_bits(tensor: torch.Tensor) -> torch.Tensor:
    """A view with a dtype of the same width that NumPy and all of torch's kernels know."""
    dtype = WORDS.get(tensor.element_size(), tensor.dtype)
    return tensor if dtype == tensor.dtype else tensor.view(dtype)

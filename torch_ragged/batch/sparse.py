"""Sparse tensors taken apart into dense ones, and put together again."""

from collections.abc import Sequence

import torch

LAYOUTS = (torch.sparse_coo, torch.sparse_csr)


def parts(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if tensor.layout == torch.sparse_coo:
        return tensor._indices(), tensor._values()
    return tensor.crow_indices(), tensor.col_indices(), tensor.values()


def from_parts(
    parts: Sequence[torch.Tensor], shape: tuple[int, ...], coalesced: bool
) -> torch.Tensor:
    if len(parts) == 2:
        indices, values = parts
        return torch.sparse_coo_tensor(
            indices, values, shape, is_coalesced=coalesced, check_invariants=False
        )
    offsets, places, values = parts
    return torch.sparse_csr_tensor(offsets, places, values, shape, check_invariants=False)

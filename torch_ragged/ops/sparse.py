"""Sparse tensors taken apart into dense ones, and put together on their values' device."""

from collections.abc import Sequence

import torch

LAYOUTS = (torch.sparse_coo, torch.sparse_csr)
Shape = tuple[int, ...] | list[int]


def parts(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if tensor.layout == torch.sparse_coo:
        return tensor._indices(), tensor._values()
    return tensor.crow_indices(), tensor.col_indices(), tensor.values()


def from_parts(parts: Sequence[torch.Tensor], shape: Shape, coalesced: bool) -> torch.Tensor:
    if len(parts) == 2:
        indices, values = parts
        return coo(indices, values, shape, coalesced)
    offsets, places, values = parts
    return csr(offsets, places, values, shape)


def coo(
    indices: torch.Tensor, values: torch.Tensor, shape: Shape, coalesced: bool = True
) -> torch.Tensor:
    return torch.sparse_coo_tensor(
        indices, values, shape, device=values.device, is_coalesced=coalesced, check_invariants=False
    )


def csr(
    offsets: torch.Tensor, places: torch.Tensor, values: torch.Tensor, shape: Shape
) -> torch.Tensor:
    return torch.sparse_csr_tensor(
        offsets, places, values, shape, device=values.device, check_invariants=False
    )

"""Registers batches with the parts of torch that would otherwise take them apart or refuse them."""

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils.data._utils.collate import default_collate_fn_map

from torch_ragged.batch import transport
from torch_ragged.batch.core import Batch, Labeled, restore


def register() -> None:
    for kind in (Batch, Labeled):
        default_collate_fn_map[kind] = _collate
    ForkingPickler.register(Batch, transport.reduce_batch)
    ForkingPickler.register(Labeled, transport.reduce_labeled)
    torch.serialization.add_safe_globals([restore, Labeled])
    pytree.register_pytree_node(
        Batch,
        lambda batch: (list(batch.values()), list(batch)),
        lambda values, keys: Batch.of(zip(keys, values, strict=True)),
        serialized_type_name="torch_ragged.Batch",
        flatten_with_keys_fn=_flatten_with_keys,
    )


def _collate(batches: list[Any], *, collate_fn_map: Any = None) -> Any:
    if len(batches) > 1:
        raise ValueError(
            f"DataLoader was asked to join {len(batches)} ready-made batches. Leave out its "
            "batch_size (or pass None), and set the size in the pipe's .ragged_batch()."
        )
    return batches[0]


def _flatten_with_keys(batch: Batch) -> tuple[list[tuple[Any, Any]], list[str]]:
    return [(pytree.MappingKey(key), value) for key, value in batch.items()], list(batch)

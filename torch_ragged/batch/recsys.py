"""A batch's id columns as TorchRec's KeyedJaggedTensor."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torch_ragged.batch import columns
from torch_ragged.batch.columns import Entries

Weights = Mapping[str, str] | Sequence[str | None] | str | None

_ID_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def keyed_jagged_tensor(batch: Entries, names: str | Sequence[str], weights: Weights) -> Any:
    try:
        from torchrec.sparse.jagged_tensor import KeyedJaggedTensor
    except ModuleNotFoundError as error:
        raise ImportError(f"to_kjt needs TorchRec and its FBGEMM build: {error}") from error

    keys = [names] if isinstance(names, str) else list(names)
    if not keys or len(set(keys)) < len(keys):
        raise ValueError(f"to_kjt needs one or more different columns, not {keys}")
    ids = {key: _ids(batch, key) for key in keys}
    values = torch.cat([flat for flat, _ in ids.values()])
    counts = [len(flat) for flat, _ in ids.values()]
    weighed_by = _by_column(weights, keys)
    per_id = [_weights(batch, key, weighed_by.get(key), *ids[key]) for key in keys if weighed_by]
    return KeyedJaggedTensor(
        keys=keys,
        values=values if values.dtype == torch.int32 else values.long(),
        weights=torch.cat(per_id) if per_id else None,
        lengths=torch.cat([lengths for _, lengths in ids.values()]),
        stride=len(ids[keys[0]][1]),
        # TorchRec would otherwise sum the lengths on the device and wait for them.
        length_per_key=counts,
        offset_per_key=[0, *itertools.accumulate(counts)],
    )


def _flat(batch: Entries, name: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The values and row lengths of a scalar column or an unpadded list."""
    column = None if name in batch else columns.ragged(batch, name)
    values = batch[name] if column is None else column.values
    if not isinstance(values, torch.Tensor) or values.dim() != 1:
        raise TypeError(
            f"to_kjt takes scalars and unpadded lists of numbers, but {name!r} holds "
            f"{columns.describe(values)}. Leave it out of .pad() and .sparse(); .hash() text."
        )
    lengths = torch.ones_like(values, dtype=torch.int32) if column is None else column.lengths.int()
    return values, lengths


def _ids(batch: Entries, name: str) -> tuple[torch.Tensor, torch.Tensor]:
    values, lengths = _flat(batch, name)
    if values.dtype not in _ID_DTYPES:
        raise TypeError(
            f"Ids must fit int64, but {name!r} holds {values.dtype}. Use .cast() or .hash()."
        )
    return values, lengths


def _by_column(weights: Weights, keys: list[str]) -> Mapping[str, str | None]:
    if isinstance(weights, Mapping):
        if unknown := [name for name in weights if name not in keys]:
            raise ValueError(f"weights are given for {unknown}, but the id columns are {keys}")
        return weights
    if weights is None:
        return {}
    names = [weights] if isinstance(weights, str) else weights
    if len(names) != len(keys):
        raise ValueError(f"weights needs a name (or None) for each of {keys}, or a dict by column")
    return dict(zip(keys, names, strict=True))


def _weights(
    batch: Entries, key: str, name: str | None, ids: torch.Tensor, lengths: torch.Tensor
) -> torch.Tensor:
    if name is None:
        return torch.ones_like(ids, dtype=torch.float32)
    values, own_lengths = _flat(batch, name)
    if len(values) != len(ids) or (lengths.is_cpu and not torch.equal(lengths, own_lengths)):
        raise ValueError(f"{name!r} can't weigh {key!r}: their rows differ in length")
    return values.float()

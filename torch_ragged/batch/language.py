"""A batch of documents in the padding-free form of transformers and flash attention."""

from typing import Any

import torch

from torch_ragged.batch import columns
from torch_ragged.batch.columns import Entries
from torch_ragged.ragged import Ragged

IGNORED_LABEL = -100


def padding_free(batch: Entries, input_ids: str, labels: str | None) -> dict[str, Any]:
    tokens = _integers(batch, input_ids)
    targets = tokens if labels is None else _aligned(batch, labels, input_ids)
    count = len(tokens.values)

    bounds = tokens.offsets
    if columns.offsets_keys(batch, "position_ids"):
        restarts = (_aligned(batch, "position_ids", input_ids).values == 0).nonzero()[:, 0]
        bounds = torch.cat([bounds, restarts])
    bounds = bounds.unique()  # sorted, and without empty documents
    starts, lengths = bounds[:-1], bounds.diff()

    places = torch.arange(count, device=bounds.device)
    cumulative, longest = bounds.int(), int(lengths.max()) if count else 0
    return {
        "input_ids": tokens.values.long()[None],
        "position_ids": (places - starts.repeat_interleave(lengths, output_size=count))[None],
        "labels": targets.values.long().index_fill(0, starts, IGNORED_LABEL)[None],
        "cu_seq_lens_q": cumulative,
        "cu_seq_lens_k": cumulative,
        "max_length_q": longest,
        "max_length_k": longest,
        # With a cache, transformers lets documents attend to each other except in flash attention.
        "use_cache": False,
    }


def _integers(batch: Entries, name: str) -> Ragged:
    column = columns.ragged(batch, name)
    values = column.values
    if not isinstance(values, torch.Tensor) or values.dim() != 1 or values.is_floating_point():
        raise TypeError(
            f"padding_free takes lists of integers, but {name!r} holds {columns.describe(values)}"
        )
    return column


def _aligned(batch: Entries, name: str, input_ids: str) -> Ragged:
    column = _integers(batch, name)
    if not torch.equal(column.offsets, columns.ragged(batch, input_ids).offsets):
        raise ValueError(
            f"{name!r} must have one item for each of {input_ids!r}, but their rows differ in "
            "length. Slice or truncate them alike."
        )
    return column

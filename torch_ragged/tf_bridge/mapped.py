"""Sending one batch at a time through the generator, for batches from a function or a GPU."""

import contextlib
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
import torch

from torch_ragged.batch.columns import flat_keys
from torch_ragged.ops.bits import as_storage
from torch_ragged.pipes.passes import Pass
from torch_ragged.pipes.pipe import Pipe
from torch_ragged.plan.position import Position
from torch_ragged.ragged import Ragged
from torch_ragged.tf_bridge.elements import Assembler
from torch_ragged.tf_bridge.signature import Entry, as_tf_array, entries_of, sole_label, tf_dtype


class BatchFeed:
    """The signature comes from a first batch, which is made outside of any pass."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe, self._known = pipe, entries_of(pipe)
        self._specs: list[tf.TensorSpec] = []
        self.signature = self._describe(_peek(pipe), "the batch")
        self.specs = tuple(self._specs)

    def deliver(self, this: Pass) -> Generator[tuple[Any, int], None, None]:
        with contextlib.closing(self._pipe._deliver(this)) as batches:
            for batch, rows in batches:
                yield tuple(_arrays(self.signature, batch, "the batch")), rows

    def batches(self, elements: tf.data.Dataset, assemble: Assembler) -> tf.data.Dataset:
        return elements.map(
            tf.autograph.experimental.do_not_convert(lambda *parts: assemble(parts))
        )

    def _describe(self, node: Any, key: str) -> Any:
        if isinstance(node, Mapping):
            return {name: self._describe(child, name) for name, child in _flat(node).items()}
        if isinstance(node, tuple):
            keys = {1: sole_label(self._pipe) or key}  # the place of a label
            return tuple(self._describe(child, keys.get(i, key)) for i, child in enumerate(node))
        found = _entry(_tensor(node, key))
        known = self._known.get(key)
        if known and tf.TensorShape(known.shape).is_compatible_with(found.shape):
            entry = replace(found, shape=known.shape)
        else:  # one batch can't tell which sizes are fixed
            item = found.shape[found.sparse_rank :] if found.sparse_rank else ()
            entry = replace(found, shape=(None,) * (len(found.shape) - len(item)) + item)
        self._specs += entry.parts
        return entry


def _peek(pipe: Pipe) -> Any:
    peek = Pass()
    peek.ticket = replace(pipe._ticket(), position=Position(pipe.epoch))
    with contextlib.closing(pipe._deliver(peek)) as batches:
        for batch, _ in batches:
            return batch
    raise ValueError("This pipe has no batches, so there is no telling what its .map() returns.")


def _arrays(signature: Any, node: Any, key: str) -> Iterator[np.ndarray]:
    """A batch's parts. TensorFlow would cast them to the signature without a word."""
    if isinstance(signature, Entry):
        tensor = _tensor(node, key)
        if not signature.allows(found := _entry(tensor)):
            raise _changed(key, signature, found)
        # Copies, as a function may reuse a buffer while TensorFlow still reads it in place.
        yield from map(np.array, _parts(tensor))
    elif isinstance(signature, dict):
        flat = _flat(node) if isinstance(node, Mapping) else {}
        if flat.keys() != signature.keys():
            raise _changed(f"the keys of {key}", list(signature), list(flat))
        for name, child in signature.items():
            yield from _arrays(child, flat[name], name)
    elif isinstance(node, tuple) and len(node) == len(signature):
        for child, value in zip(signature, node, strict=True):
            yield from _arrays(child, value, key)
    else:
        raise _changed(key, f"a tuple of {len(signature)}", f"another {type(node).__name__}")


def _changed(what: str, first: object, now: object) -> ValueError:
    return ValueError(
        f"A tf.data.Dataset has one signature, but .map() changed {what} from {first} in the first "
        f"batch to {now}. If a column's fixed size is meant to vary, give it a new name."
    )


def _flat(entries: Mapping[str, Any]) -> dict[str, Any]:
    """With each `Ragged` spelt as a batch spells a list."""
    flat: dict[str, Any] = {}
    for name, column in entries.items():
        offsets = []
        while isinstance(column, Ragged):
            offsets.append(column.offsets)
            column = column.values
        flat.update(zip(flat_keys(name, len(offsets)), [column, *offsets], strict=True))
    return flat


def _tensor(value: Any, key: str) -> torch.Tensor | np.ndarray:
    if isinstance(value, torch.Tensor):
        return value if value.layout == torch.strided else value.to_sparse_coo().coalesce()
    if isinstance(value, str | bytes) or (isinstance(value, list) and _is_text(value)):
        return np.array(value, object)
    if isinstance(value, np.ndarray | np.number | np.bool_ | int | float):
        array = np.asarray(value)
        return array.astype(object) if array.dtype.kind in "SUT" else array
    raise TypeError(
        f".map() gave a {type(value).__name__} as {key}, which TensorFlow can't take. Return "
        "tensors, arrays, numbers or text, in dicts or tuples. A Ragged needs a name in a dict."
    )


def _is_text(items: list[Any]) -> bool:
    return all(isinstance(item, str | bytes | None) for item in items)


def _entry(tensor: torch.Tensor | np.ndarray) -> Entry:
    if isinstance(tensor, np.ndarray):
        return Entry(tf.as_dtype(tensor.dtype), tensor.shape)
    sparse_rank = tensor.sparse_dim() if tensor.is_sparse else 0
    return Entry(tf_dtype(tensor.dtype), tuple(tensor.shape), sparse_rank)


def _parts(tensor: torch.Tensor | np.ndarray) -> list[np.ndarray]:
    if isinstance(tensor, np.ndarray):
        return [as_tf_array(tensor)]
    if tensor.is_sparse:
        shape = np.array(tensor.shape, np.int64)
        return [*_parts(tensor.indices()), *_parts(tensor.values()), shape]
    return [as_tf_array(as_storage(tensor), tensor.dtype)]

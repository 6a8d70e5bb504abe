"""Building a dataset's elements from one batch's dense tensors, in the graph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from torch_ragged.batch.columns import VALUES, list_columns
from torch_ragged.tf_bridge.signature import Entry


@dataclass(frozen=True, eq=False)
class Assembler:
    """`signature` is dicts and tuples of `Entry`. `label` names the one label, if there is one."""

    signature: Any
    lists: str
    label: str | None

    def __call__(self, parts: Sequence[tf.Tensor]) -> Any:
        return self._build(self.signature, iter(parts))

    def _build(self, node: Any, parts: Iterator[tf.Tensor]) -> Any:
        if isinstance(node, Entry):
            return _sparse(node, parts) if node.sparse_rank else next(parts)
        if isinstance(node, dict):
            return self._with_lists({key: self._build(child, parts) for key, child in node.items()})
        built = [self._build(child, parts) for child in node]
        if len(built) > 1 and isinstance(built[1], dict) and list(built[1]) == [self.label]:
            built[1] = built[1][self.label]  # a list is one tensor by now
        return tuple(built)

    def _with_lists(self, flat: dict[str, Any]) -> dict[str, Any]:
        if self.lists == "flat":
            return flat
        names = {}
        for name, keys in list_columns(flat).items():
            values, offsets = flat[name + VALUES], [flat.pop(key) for key in keys]
            ragged = tf.RaggedTensor.from_nested_row_splits(values, offsets, validate=False)
            flat[name + VALUES] = ragged if self.lists == "ragged" else _to_sparse(ragged)
            names[name + VALUES] = name
        return {names.get(key, key): column for key, column in flat.items()}


def _to_sparse(ragged: tf.RaggedTensor) -> tf.SparseTensor:
    sparse = ragged.to_sparse()
    sparse.set_shape(ragged.shape)
    return sparse


def _sparse(entry: Entry, parts: Iterator[tf.Tensor]) -> tf.SparseTensor:
    indices, values, shape = tf.transpose(next(parts)), next(parts), next(parts)
    if item := entry.shape[entry.sparse_rank :]:
        # torch's values may be vectors. TensorFlow wants an index for each of their numbers.
        inside = np.indices(item, np.int64).reshape(len(item), -1).T  # type: ignore[arg-type]
        tiled = tf.tile(inside, [tf.shape(indices)[0], 1])
        indices = tf.concat([tf.repeat(indices, len(inside), axis=0), tiled], axis=1)
        values = tf.reshape(values, [-1])
    sparse = tf.SparseTensor(indices, values, shape)
    sparse.set_shape(entry.shape)
    return sparse

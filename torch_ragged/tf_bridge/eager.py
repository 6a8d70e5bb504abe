"""Handing batches to a Python loop quickly.

TensorFlow's iterator converts and checks every tensor that it wraps, which takes longer than a
batch takes to make. Eager tensors that come straight from a dataset need none of that.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.eager import context
from tensorflow.python.ops.ragged.row_partition import RowPartition, _row_partition_factory_key


class Wrapped(tf.data.Dataset):
    """The elements of `dataset`, described by `spec`. It adds nothing to the graph."""

    def __init__(self, dataset: tf.data.Dataset, spec: Any) -> None:
        self._dataset, self._spec = dataset, spec
        super().__init__(dataset._variant_tensor)

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._dataset]

    @property
    def element_spec(self) -> Any:
        return self._spec


class QuickDataset(Wrapped):
    """For the specs of `to_dataset`: dense, ragged or sparse, and so each a single flat tensor."""

    def __iter__(self) -> Any:
        if not tf.executing_eagerly():
            return super().__iter__()
        with tf.device(self._variant_tensor.device):
            return _Iterator(self)


class _Iterator(OwnedIterator):
    def __init__(self, dataset: QuickDataset) -> None:
        super().__init__(dataset)
        self._decoders = list(map(_decoder, tf.nest.flatten(dataset.element_spec)))

    def _next_internal(self) -> Any:
        if not tf.executing_eagerly() or context.is_async():
            return super()._next_internal()
        tensors = tf.raw_ops.IteratorGetNext(
            iterator=self._iterator_resource,
            output_types=self._flat_output_types,
            output_shapes=self._flat_output_shapes,
        )
        leaves = [decode(tensor) for decode, tensor in zip(self._decoders, tensors, strict=True)]
        return tf.nest.pack_sequence_as(self._element_spec, leaves)


def _decoder(spec: tf.TypeSpec) -> Callable[[tf.Tensor], Any]:
    if isinstance(spec, tf.TensorSpec):
        return lambda tensor: tensor
    if isinstance(spec, tf.SparseTensorSpec):
        return lambda boxed: tf.SparseTensor(
            *tf.raw_ops.DeserializeSparse(serialized_sparse=boxed, dtype=spec.dtype)
        )

    def ragged(boxed: tf.Tensor) -> tf.RaggedTensor:
        levels, values = tf.raw_ops.RaggedTensorFromVariant(
            encoded_ragged=boxed,
            input_ragged_rank=spec.ragged_rank,
            output_ragged_rank=spec.ragged_rank,
            Tvalues=spec.dtype,
            Tsplits=spec.row_splits_dtype,
        )
        for splits in reversed(levels):
            rows = RowPartition(splits, internal=_row_partition_factory_key)
            values = tf.RaggedTensor(values, rows, internal=True)
        return values

    return ragged

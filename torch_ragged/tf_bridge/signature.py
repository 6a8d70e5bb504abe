"""What each key of a batch holds, and the dense arrays in which it crosses into TensorFlow."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf
import torch

from torch_ragged.pipes.pipe import Pipe
from torch_ragged.schema import DType, Field, dtype_name
from torch_ragged.transforms.forms import form_of
from torch_ragged.transforms.labels import WithLabels
from torch_ragged.transforms.sparse import SparseForm

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Entry:
    """One tensor of a batch. A sparse one has indices for its first `sparse_rank` axes."""

    dtype: tf.DType
    shape: Shape
    sparse_rank: int = 0

    @property
    def parts(self) -> list[tf.TensorSpec]:
        """The tensor itself; or indices, values and dense shape, laid out as torch has them."""
        if not self.sparse_rank:
            return [tf.TensorSpec(self.shape, self.dtype)]
        return [
            tf.TensorSpec([self.sparse_rank, None], tf.int64),
            tf.TensorSpec([None, *self.shape[self.sparse_rank :]], self.dtype),
            tf.TensorSpec([len(self.shape)], tf.int64),
        ]

    def allows(self, other: "Entry") -> bool:
        kinds = [(entry.dtype, entry.sparse_rank, len(entry.shape)) for entry in (self, other)]
        sizes = zip(self.shape, other.shape, strict=False)
        return kinds[0] == kinds[1] and all(own in (None, size) for own, size in sizes)

    def __str__(self) -> str:
        return f"{'sparse ' * bool(self.sparse_rank)}{self.dtype.name}{list(self.shape)}"


def entries_of(pipe: Pipe) -> dict[str, Entry]:
    """Each key of a batch, before any `.map`."""
    batching = pipe._chain.batching
    rows = batching.batch_size if batching and batching.drop_last else None
    return {
        key: entry
        for name, field in pipe.schema.items()
        for key, entry in zip(form_of(field).keys(name, field), _entries(field, rows), strict=False)
    }


def sole_label(pipe: Pipe) -> str | None:
    """The name given to `.with_labels`, if it was one name and not a list of them."""
    steps = (pipe._chain.labels, *pipe._chain.finishers)
    return next((s.names[0] for s in steps if isinstance(s, WithLabels) and s.single), None)


def as_tf_array(array: np.ndarray, dtype: DType | None = None) -> np.ndarray:
    """bfloat16 from its bits, and null text, which TensorFlow lacks, as empty."""
    if array.dtype == object:
        return np.where(np.equal(array, None), np.array(b"", object), array)  # type: ignore[call-overload]
    return array.view(tf.bfloat16.as_numpy_dtype) if dtype == torch.bfloat16 else array


def tf_dtype(dtype: DType) -> tf.DType:
    return tf.string if dtype in (str, bytes) else tf.as_dtype(dtype_name(dtype))


def _entries(field: Field, rows: int | None) -> list[Entry]:
    dtype = tf_dtype(field.dtype)
    if field.form:
        axes = (rows, *field.form.widths.max_lens)
        if isinstance(field.form, SparseForm):
            return [Entry(dtype, (*axes, *field.shape), len(axes))]
        return [Entry(dtype, (*axes, *field.shape)), Entry(tf.bool, axes)]  # the mask, if asked for
    if not field.depth:
        return [Entry(dtype, (rows, *field.shape))]
    inner = [Entry(tf.int64, (None,))] * (field.depth - 1)
    return [Entry(dtype, (None, *field.shape)), Entry(tf.int64, (rows and rows + 1,)), *inner]

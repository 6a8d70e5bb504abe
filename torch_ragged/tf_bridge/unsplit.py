"""Keeping tf.data from cutting a flat list's values apart from its offsets.

To split a batch, as a strategy does for its replicas, tf.data cuts each tensor by itself. It first
asks each tensor's spec for the spec of one row, which is the only chance to refuse.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import tensorflow as tf

from torch_ragged.batch.columns import list_columns
from torch_ragged.tf_bridge.eager import Wrapped


def unsplittable(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """If it holds flat lists, it refuses to be split, as do the datasets that its methods make."""
    leaves = tf.nest.flatten(_guarded(dataset.element_spec))
    if not any(isinstance(leaf, _OffsetsSpec) for leaf in leaves):
        return dataset
    return _FlatDataset(dataset, tf.nest.pack_sequence_as(dataset.element_spec, leaves))


class _OffsetsSpec(tf.TensorSpec):
    __hash__ = tf.TensorSpec.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tf.TensorSpec) and self._serialize() == other._serialize()

    def _unbatch(self) -> NoReturn:
        raise ValueError(
            'A batch of lists="flat" can\'t be split among replicas, rebatched or unbatched: its '
            'values would be cut apart from its offsets. Use .pad() or lists="ragged", or make a '
            "batch for each replica with strategy.distribute_datasets_from_function."
        )


class _FlatDataset(Wrapped):
    def __iter__(self) -> Any:
        return iter(self._dataset)

    def __getattribute__(self, name: str) -> Any:
        """`.map()` and its like work the specs out anew, so their results need the guard again."""
        found = super().__getattribute__(name)
        return _guarding(found) if callable(found) and not name.startswith("_") else found


def _guarding(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*arguments: Any, **options: Any) -> Any:
        result = method(*arguments, **options)
        return unsplittable(result) if isinstance(result, tf.data.Dataset) else result

    return call


def _guarded(spec: Any) -> Any:
    if isinstance(spec, tuple):
        return tuple(map(_guarded, spec))
    if not isinstance(spec, Mapping):
        return spec
    offsets = {key for keys in list_columns(spec).values() for key in keys}
    return {
        key: _OffsetsSpec(child.shape, child.dtype) if key in offsets else _guarded(child)
        for key, child in spec.items()
    }

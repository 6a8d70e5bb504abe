"""Sending whole runs of batches through the generator, and cutting them in the graph.

Each crossing costs more than a small batch takes to build. TensorFlow may use an array's memory
in place; it then holds a reference to the array, which keeps the memory from being recycled.
"""

import math
from collections.abc import Generator
from typing import Any

import numpy as np
import tensorflow as tf
import torch

from torch_ragged.pipes.passes import Pass
from torch_ragged.pipes.pipe import Pipe
from torch_ragged.runtime.run import Run
from torch_ragged.runtime.stats import Clocks
from torch_ragged.schema import Schema
from torch_ragged.tf_bridge.elements import Assembler
from torch_ragged.tf_bridge.signature import as_tf_array, entries_of
from torch_ragged.transforms.blocks import Block, Dense


class RunFeed:
    """An element is a table with a row for each batch, then each part's data for the run, flat.

    For each part, a row holds the batch's start and size in the data, and then its shape.
    """

    def __init__(self, pipe: Pipe) -> None:
        self._pipe, self._schema = pipe, pipe.schema
        entries = entries_of(pipe)
        self.signature: Any = entries
        if labels := pipe._chain.labels:
            keys = labels.bound(pipe._schemas()[1]).keys or ()
            labelled = {key: entries.pop(key) for key in keys}
            self.signature, entries = (entries, labelled), entries | labelled
        self._keys = list(entries)
        self._parts = [part for entry in entries.values() for part in entry.parts]
        self._widths = [width for part in self._parts for width in (1, 1, part.shape.rank)]
        table = tf.TensorSpec([None, sum(self._widths)], tf.int64)
        self.specs = (table, *(tf.TensorSpec([None], part.dtype) for part in self._parts))

    def deliver(self, this: Pass) -> Generator[tuple[Any, int], None, None]:
        assert this.ticket
        this.clocks = Clocks()
        with self._pipe._open(this.ticket, this.clocks) as opened:
            if not opened:
                return
            builder, runs = opened
            self._check_schema(builder.recipe.columns.schema)
            for run in runs:
                this.steps += len(run) - 1  # the pass itself counts one
                yield self._element(run), int(run.cuts[-1])

    def batches(self, runs: tf.data.Dataset, assemble: Assembler) -> tf.data.Dataset:
        @tf.autograph.experimental.do_not_convert
        def batches_of(table: tf.Tensor, *data: tf.Tensor) -> tf.data.Dataset:
            @tf.autograph.experimental.do_not_convert
            def batch(row: tf.Tensor) -> Any:
                cells = tf.split(row, self._widths)
                return assemble(
                    list(map(_cut, self._parts, data, *(cells[i::3] for i in range(3))))
                )

            return tf.data.Dataset.from_tensor_slices(table).map(batch)

        return runs.flat_map(batches_of)

    def _element(self, run: Run) -> tuple[np.ndarray, ...]:
        parts = [part for key in self._keys for part in _dense_parts(run.blocks[key])]
        table = np.column_stack([column for part in parts for column in _table_columns(part)])
        return table, *(as_tf_array(part.data, part.dtype).reshape(-1) for part in parts)

    def _check_schema(self, found: Schema) -> None:
        """A stream may change between passes, and TensorFlow would cast without a word."""
        for name, field in self._schema.items():
            if str(found.get(name)) != str(field):
                raise ValueError(
                    f"Column {name!r} was {field} when the dataset was made, and in this pass it "
                    f"is {found.get(name, 'missing')}. A tf.data.Dataset has one signature."
                )


def _dense_parts(block: Block) -> list[Dense]:
    if isinstance(block, Dense):
        return [block]
    batches, rank = block.shapes.shape
    shapes = Dense(block.shapes.ravel(), np.arange(batches + 1) * rank, torch.int64)
    return [block.indices, block.values, shapes]


def _table_columns(part: Dense) -> list[np.ndarray]:
    item, counts = part.data.shape[1:], part.cuts[1:] - part.cuts[:-1]
    numbers = math.prod(item)
    leading = counts if part.shapes is None else part.shapes
    trailing = (np.full_like(counts, size) for size in item)
    return [part.cuts[:-1] * numbers, counts * numbers, leading, *trailing]


def _cut(spec: tf.TensorSpec, data: tf.Tensor, start: Any, size: Any, shape: Any) -> tf.Tensor:
    part = tf.slice(data, start, size)
    if spec.shape.rank > 1:
        part = tf.reshape(part, shape)
    part.set_shape(spec.shape)
    return part

"""`tf_bridge` beside TFRecord, for each form that a list can take."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.cases import Batch, Job, Race, Section, Task
from benchmarks.data import Dataset
from benchmarks.ours import chain, ours
from benchmarks.peers.tfrecord import tfrecord
from benchmarks.workloads import FEW_CLICKS, FEW_TOKENS, HISTORIES, LAST_50, LAST_1024, UNPADDED

_PADDED_TASKS = {
    HISTORIES: LAST_50,
    FEW_TOKENS: LAST_1024,
    FEW_CLICKS: replace(UNPADDED, max_len=16),
}


def _dataset(job: Job, form: str) -> Iterable[Batch]:
    from torch_ragged.tf_bridge import to_dataset

    return to_dataset(chain(job), lists="ragged" if form == "padded" else form)


def _flat(batch: Batch) -> Batch:
    import tensorflow as tf

    flat = {}
    for name, column in batch.items():
        if isinstance(column, tf.RaggedTensor):
            flat |= {f"{name}__values": column.values, f"{name}__offsets": column.row_splits}
        elif isinstance(column, tf.SparseTensor):
            rows, count = column.indices.numpy()[:, 0], column.dense_shape.numpy()[0]
            offsets = np.searchsorted(rows, np.arange(count + 1))
            flat |= {f"{name}__values": column.values, f"{name}__offsets": offsets}
        else:
            flat[name] = column
    return flat


def _race(dataset: Dataset, padded: Task, form: str) -> Race:
    task = padded if form == "padded" else Task(padded.batch_size)
    bridge = ours(partial(_dataset, form=form), needs=("tensorflow",))
    name = f"{dataset.name}, {form}"
    return Race(name, dataset, task, [bridge, tfrecord(form)], comparable=_flat)


SECTION = Section(
    "tensorflow",
    "TensorFlow",
    "`tf_bridge.to_dataset` reads Parquet. The TFRecord pipeline reads a tenth of the same rows "
    "ten times, converted beforehand and uncompressed; it batches, then runs `parse_example` in "
    "parallel.",
    "races",
    [
        _race(dataset, task, form)
        for dataset, task in _PADDED_TASKS.items()
        for form in ("ragged", "sparse", "flat", "padded")
    ],
    preload=("tensorflow",),
)

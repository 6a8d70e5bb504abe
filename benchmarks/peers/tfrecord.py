"""TensorFlow's own way: TFRecord files, batched before `parse_example`, parsed in parallel."""

from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.cases import Contender, Epoch, Job, Task

_SHUFFLE_BUFFER = 2_000  # small, so that filling it does not weigh on a short epoch
_SAMPLE = 10  # the first tenth of each file: writing records is slow


def tfrecord(form: str) -> Contender:
    """`form` is "ragged", "sparse", "flat" or "padded"."""
    setup = partial(_pipeline, form=form)
    return Contender("TFRecord", setup, needs=("tensorflow",), repeats_sample=True, limit_s=0.8)


def _pipeline(job: Job, form: str) -> Epoch:
    import tensorflow as tf

    features = {}
    for field in pq.read_schema(job.files[0]):
        dtype = tf.float32 if _holds_floats(field.type) else tf.int64
        if not pa.types.is_list(field.type):
            features[field.name] = tf.io.FixedLenFeature([], dtype)
        elif form == "sparse":
            features[field.name] = tf.io.VarLenFeature(dtype)
        else:
            features[field.name] = tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)

    def parse(records: Any) -> dict[str, Any]:
        batch = {}
        for name, column in tf.io.parse_example(records, features).items():
            if form == "flat" and isinstance(column, tf.RaggedTensor):
                batch[f"{name}__values"] = column.values
                batch[f"{name}__offsets"] = column.row_splits
            elif form == "padded" and isinstance(column, tf.RaggedTensor):
                batch[name] = _pad_left(column, job.task)
            else:
                batch[name] = column
        return batch

    files = [str(_records(Path(file))) for file in job.files]
    rows = sum(pq.read_metadata(file).num_rows for file in job.files)
    dataset = (
        tf.data.TFRecordDataset(files, buffer_size=1 << 20)
        .repeat()
        .take(rows)
        .shuffle(_SHUFFLE_BUFFER)
        .batch(job.task.batch_size)
        .map(parse, num_parallel_calls=tf.data.AUTOTUNE, deterministic=False)
        .prefetch(tf.data.AUTOTUNE)
    )
    return lambda: dataset


def _pad_left(column: Any, task: Task) -> Any:
    import tensorflow as tf

    width = tf.constant(task.max_len, tf.int64)
    if not task.fixed_width:
        width = tf.minimum(width, tf.reduce_max(column.row_lengths()))
    # Reversing twice was faster than gathering by index, or than slicing the ragged tensor.
    backwards = tf.RaggedTensor.from_row_splits(
        tf.reverse(column.values, [0]),
        column.row_splits[-1] - tf.reverse(column.row_splits, [0]),
        validate=False,
    )
    return tf.reverse(backwards.to_tensor(shape=tf.stack([column.nrows(), width])), [0, 1])


def _records(parquet: Path) -> Path:
    """The file's first rows as a TFRecord file, kept in a folder beside the data set's."""
    import tensorflow as tf

    path = Path(f"{parquet.parent}-tfrecord", f"{parquet.stem}.tfrecord")
    if path.exists():
        return path
    path.parent.mkdir(exist_ok=True)
    draft, file = path.with_suffix(".draft"), pq.ParquetFile(parquet)
    floats = {field.name for field in file.schema_arrow if _holds_floats(field.type)}
    rows = (row for part in file.iter_batches(1024) for row in part.to_pylist())
    with tf.io.TFRecordWriter(str(draft)) as writer:
        for row in islice(rows, -(-file.metadata.num_rows // _SAMPLE)):
            example = tf.train.Example()
            for name, value in row.items():
                feature = example.features.feature[name]
                items = feature.float_list if name in floats else feature.int64_list
                items.value.extend(value if isinstance(value, list) else [value])
            writer.write(example.SerializeToString())
    return draft.rename(path)


def _holds_floats(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind.value_type if pa.types.is_list(kind) else kind)

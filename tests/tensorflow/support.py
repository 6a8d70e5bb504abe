import numpy as np
import pyarrow as pa
import pytest
import torch

import torch_ragged as tr

tf = pytest.importorskip("tensorflow")

to_dataset = tr.tf_bridge.to_dataset

# As tests are collected, since devices are fixed once TensorFlow has run anything.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


def two_replicas():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def histories(rows=100):
    lengths = np.random.default_rng(0).integers(0, 7, rows)
    return pa.table(
        {
            "id": np.arange(rows),
            "label": np.arange(rows, dtype=np.float32) % 2,
            "items": [[2**60 + 10 * row + i for i in range(n)] for row, n in enumerate(lengths)],
            "small": pa.array([list(range(1, n + 1)) for n in lengths], pa.list_(pa.int32())),
        }
    )


def shuffled(rows=100, batch_size=8, **options):
    return tr.from_table(histories(rows)).shuffle(seed=3).ragged_batch(batch_size, **options)


def ids(batches):
    return [batch["id"].numpy().tolist() for batch in batches]


def epochs(count, **options):
    pipe = shuffled(**options)
    return [ids(pipe) for _ in range(count)]


def text(value):
    if isinstance(value, list):
        return [text(item) for item in value]
    return value.encode() if isinstance(value, str) else value or b""


def assert_same(found, expected):
    """A TensorFlow column against torch's: the kind, the dtype, the shape and the values."""
    if isinstance(expected, tr.Ragged):
        assert isinstance(found, tf.RaggedTensor)
        assert_same(found.row_splits, expected.offsets)
        assert_same(found.values, expected.values)
    elif isinstance(expected, np.ndarray):
        assert found.dtype == tf.string and found.shape == expected.shape
        assert found.numpy().tolist() == text(expected.tolist())
    elif expected.layout != torch.strided:
        assert isinstance(found, tf.SparseTensor)
        assert len(found.values) == expected.values().numel()
        assert_same(tf.sparse.to_dense(found), expected.to_dense())  # which checks their order
    else:
        assert isinstance(found, tf.Tensor)
        assert f"torch.{found.dtype.name}" == str(expected.dtype)
        assert found.shape == expected.shape
        assert found.numpy().tolist() == expected.tolist()


def assert_batches(dataset, pipe, lists):
    pipe.set_epoch(1)
    found = list(dataset)  # all are kept, so none may share memory with a later one
    pipe.set_epoch(1)
    expected = list(pipe)
    assert len(found) == len(expected) > 0
    for ours, batch in zip(found, expected, strict=True):
        names = list(batch)
        if lists != "flat":
            names = [key.removesuffix("__values") for key in names if "__offsets" not in key]
        assert list(ours) == names
        for name, column in ours.items():
            if name not in batch and lists == "sparse":
                assert isinstance(column, tf.SparseTensor)
                assert_same(tf.sparse.to_dense(column), batch.ragged(name).to_padded())
            else:
                assert_same(column, batch[name] if name in batch else batch.ragged(name))

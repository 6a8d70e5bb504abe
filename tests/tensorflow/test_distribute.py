import collections

import pytest

import torch_ragged as tr
from tests.tensorflow.support import histories, ids, shuffled, tf, to_dataset, two_replicas

Pair = collections.namedtuple("Pair", "x y")


def rows_of(column):
    if isinstance(column, tf.SparseTensor):
        column = tf.sparse.to_dense(column)
    rows = column.to_list() if isinstance(column, tf.RaggedTensor) else column.numpy().tolist()
    return [[item for item in row if item] for row in rows]


def worker_share(dataset, worker):
    """What a strategy does to a dataset on each of two workers with a replica each."""
    from tensorflow.python.distribute.input_ops import auto_shard_dataset

    return ids(auto_shard_dataset(dataset.rebatch(4), 2, worker, 2))


@pytest.mark.parametrize("drop_last", [False, True])
def test_replicas_get_whole_rows_in_every_other_form(drop_last):
    pipe = shuffled(20, drop_last=drop_last).alias(padded="small", sparse="small")
    strategy, expected = two_replicas(), histories(20)["small"].to_pylist()
    seen = []
    for step in strategy.experimental_distribute_dataset(
        to_dataset(pipe.pad("padded", side="left").sparse("sparse"))
    ):
        for batch in strategy.experimental_local_results(step):
            seen += (own := batch["id"].numpy().tolist())
            for name in ("small", "padded", "sparse"):
                assert rows_of(batch[name]) == [expected[row] for row in own]
    assert len(seen) == len(set(seen)) == (16 if drop_last else 20)


def test_flat_lists_are_never_cut_apart():
    flat = to_dataset(shuffled(16).with_labels("label"), "flat")
    strategy = two_replicas()
    derived = flat.prefetch(1).map(lambda x, y: Pair({**x}, y * 2)).repeat()
    for dataset in (flat, derived, tf.data.Dataset.zip(flat, flat)):
        for split in (strategy.experimental_distribute_dataset, tf.data.Dataset.unbatch):
            with pytest.raises(ValueError, match="distribute_datasets_from_function"):
                split(dataset)
    with pytest.raises(ValueError, match="cut apart"):
        flat.rebatch(4)

    assert flat.element_spec[0]["small__offsets"] == tf.TensorSpec([None], tf.int64)
    assert len(list(flat.map(lambda x, y: x["id"]).unbatch())) == 16
    (step,) = strategy.distribute_datasets_from_function(lambda context: flat)
    for x, _ in strategy.experimental_local_results(step):
        assert x["small__offsets"][8] == len(x["small__values"])


@pytest.mark.parametrize("finish", [lambda pipe: pipe, lambda pipe: pipe.shard()])
def test_workers_given_one_dataset_get_every_row_once_in_equal_steps(finish):
    shares = [worker_share(to_dataset(finish(shuffled(96))), worker) for worker in range(2)]
    assert [len(batches) for batches in shares] == [12, 12]
    assert sorted(row for batches in shares for batch in batches for row in batch) == [*range(96)]


def test_a_worker_keeps_the_whole_of_its_own_stream():
    dataset = to_dataset(tr.from_batches(lambda: [histories(24)]).ragged_batch(8))
    assert [row for batch in worker_share(dataset, 1) for row in batch] == [*range(24)]

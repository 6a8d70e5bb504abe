import subprocess
import sys
import threading
import time

import pytest

import torch_ragged as tr
from tests.tensorflow.support import epochs, histories, ids, shuffled, tf, to_dataset

state_after = tr.tf_bridge.state_after


@pytest.mark.parametrize("finish", [lambda pipe: pipe, lambda pipe: pipe.map(dict)])
def test_each_pass_is_the_next_epoch(finish):
    expected, pipe = epochs(8), finish(shuffled())
    dataset = to_dataset(pipe)
    assert pipe.stats().batches == 0
    assert len(dataset) == 13
    assert ids(dataset) == expected[0]
    assert (pipe.stats().batches, pipe.stats().rows, pipe.epoch) == (13, 100, 1)
    iter(dataset.prefetch(2))  # never asked for a batch
    assert ids(dataset.take(1)) == expected[1][:1]
    tuned = dataset.map(lambda x: x, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    assert ids(tuned.repeat(2)) == expected[2] + expected[3]
    assert ids(pipe) == expected[4]
    pairs = list(zip(dataset, dataset, strict=True))
    assert [ids(side) for side in zip(*pairs, strict=True)] == expected[5:7]
    pipe.set_epoch(2)
    assert ids(dataset) == expected[2]


def test_an_empty_pipe_is_an_empty_dataset():
    dataset = to_dataset(shuffled(rows=5, drop_last=True))
    assert (len(dataset), list(dataset)) == (0, [])


def test_an_abandoned_iterator_leaves_no_thread():
    def ours():
        return [thread for thread in threading.enumerate() if "torch_ragged" in thread.name]

    before = ours()
    iterator = iter(to_dataset(shuffled(rows=20_000, batch_size=2)).prefetch(2))
    next(iterator)
    assert set(ours()) - set(before)
    del iterator
    deadline = time.monotonic() + 20
    while set(ours()) - set(before) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert set(ours()) <= set(before)


def test_errors_keep_their_text():
    with pytest.raises(ValueError) as direct:
        list(shuffled().pad("small", max_len=2))
    with pytest.raises(tf.errors.InvalidArgumentError) as wrapped:
        list(to_dataset(shuffled().pad("small", max_len=2)))
    assert str(direct.value) in wrapped.value.message


def test_the_pipe_refuses_to_guess_how_far_the_loop_has_come():
    pipe = shuffled()
    ids(to_dataset(pipe).take(3))
    with pytest.raises(RuntimeError, match="state_after"):
        pipe.state_dict()


@pytest.mark.parametrize("steps", [0, 5, 13, 30])
def test_a_run_resumes_from_the_steps_that_it_took(steps):
    expected = [batch for epoch in epochs(4) for batch in epoch]
    pipe = shuffled()
    state = state_after(pipe, pipe.state_dict(), steps)

    resumed = shuffled()
    dataset = to_dataset(resumed)
    resumed.load_state_dict(state)
    assert len(dataset) == 13
    assert ids(dataset.repeat().take(16)) == expected[steps : steps + 16]

    resumed.load_state_dict(state_after(resumed, state, 11))
    assert ids(resumed)[0] == expected[steps + 11]


def test_a_state_from_after_the_last_batch_goes_on_with_the_next_epoch():
    saved, resumed = shuffled(), shuffled()
    for _ in saved:
        state = saved.state_dict()
    resumed.load_state_dict(state)
    assert ids(to_dataset(resumed).repeat().take(13)) == epochs(2)[1]


def test_a_world_that_changes_under_the_dataset_is_refused(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    dataset = to_dataset(shuffled().shard())
    monkeypatch.setenv("WORLD_SIZE", "1")
    with pytest.raises(tf.errors.OpError, match="epochs of 7 steps, and the pipe now has 13"):
        list(dataset)


def test_workers_share_the_rows_with_no_second_sharding():
    def share(context):
        rows = tr.from_table(histories()).shuffle()
        rows = rows.shard(context.input_pipeline_id, context.num_input_pipelines)
        return to_dataset(rows.ragged_batch(context.get_per_replica_batch_size(24)))

    datasets = [share(tf.distribute.InputContext(3, rank, 3)) for rank in range(3)]
    shares = [ids(dataset) for dataset in datasets]
    assert [len(batches) for batches in shares] == [5, 5, 5]
    assert sorted(row for batches in shares for batch in batches for row in batch) == [*range(100)]
    policy = datasets[0].options().experimental_distribute.auto_shard_policy
    assert policy == tf.data.experimental.AutoShardPolicy.OFF

    distributed = tf.distribute.MirroredStrategy(["CPU:0"]).distribute_datasets_from_function(share)
    assert sorted(row for batch in ids(distributed) for row in batch) == [*range(100)]


_FIRST_USE = """
import sys
import torch_ragged as tr
assert "tensorflow" not in sys.modules

sys.modules["tensorflow"] = None
try:
    tr.tf_bridge
except ImportError as error:
    print(error)
del sys.modules["tensorflow"]

pipe = tr.from_table({"id": list(range(100_000))}).ragged_batch(2)
alive = iter(tr.tf_bridge.to_dataset(pipe).prefetch(2))
print(next(alive)["id"].numpy())
"""


def test_tensorflow_is_imported_on_first_use_and_a_live_iterator_lets_python_exit():
    done = subprocess.run([sys.executable, "-c", _FIRST_USE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 'pip install "tensorflow>=2.22.1"' in done.stdout
    assert done.stdout.endswith("[0 1]\n")

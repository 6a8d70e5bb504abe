"""Saving and loading a pipe's state, on real files."""

import json
import shutil
from itertools import islice

import pyarrow.compute as pc
import pytest
import torch.distributed.checkpoint as dcp
from torchdata import nodes

import torch_ragged as tr
from tests.loaders.data import EVERY_ROW, contents, epoch, ids, rows, shuffled, write_files


def read(path):
    return tr.read_parquet(path).shuffle(seed=3, buffer_bytes=2048)


def mixed(path):
    parts = [tr.read_parquet(path / name) for name in ("a.parquet", "b.parquet")]
    return tr.mix(parts, [70, 33], until="all").shuffle(buffer_bytes=2048)


CHAINS = {
    "unshuffled": lambda path, size: tr.read_parquet(path).ragged_batch(size),
    "plain": lambda path, size: read(path).ragged_batch(size),
    "by": lambda path, size: read(path).ragged_batch(size, by="items"),
    "max_tokens": lambda path, size: read(path).ragged_batch(by="items", max_tokens=6 * size),
    "pack": lambda path, size: read(path).pack(16, by="items").ragged_batch(size // 3),
    "mix": lambda path, size: mixed(path).ragged_batch(size),
    "negatives": lambda path, size: read(path).sample_negatives("items", 99).ragged_batch(size),
}
every_chain = pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)


def loaded(pipe, state):
    pipe.load_state_dict(json.loads(json.dumps(state)))
    return pipe


def after(pipe, steps):
    """The first batches of a pass, and the state after them."""
    batches = iter(pipe)
    return list(islice(batches, steps)), pipe.state_dict()


@every_chain
def test_two_resumes_in_a_row_from_every_step_give_the_same_batches(path, chain):
    pipe = chain(path, 16)
    first, second = contents(pipe), contents(pipe)
    assert len(first) == len(second) == len(pipe) > 5
    for step in range(len(first) + 1):
        head, state = after(chain(path, 16), step)
        middle, state = after(loaded(chain(path, 16), state), 1)
        resumed = loaded(chain(path, 16), state)
        seen = contents([*head, *middle, *resumed, *resumed])
        assert seen[: len(first + second)] == first + second
        assert len(json.dumps(state)) < 500


@every_chain
def test_other_ranks_workers_and_batch_sizes_deliver_the_unread_rows(path, chain):
    seen, state = [], chain(path, 6).state_dict()
    for world, size, workers, steps in (2, 6, 2, 3), (1, 9, 0, 2), (3, 6, 0, None):
        ranks = [chain(path, size).shard(rank, world).loader(workers) for rank in range(world)]
        batches, states = zip(*[after(loaded(rank, state), steps) for rank in ranks], strict=True)
        assert len({len(own) for own in batches}) == 1 and all(s == states[0] for s in states)
        seen, state = seen + [batch for own in batches for batch in own], states[-1]
    assert rows(seen) == rows(chain(path, 6)) and set(rows(seen)) == set(EVERY_ROW)


def test_torchdata_nodes_resume_from_every_step(path):
    def make():
        # After such a restart, torchdata 0.11's Loader keeps returning the state from before it.
        node = nodes.IterableWrapper(shuffled(path, 16))
        return nodes.Loader(node, restart_on_stop_iteration=False)

    pipe = shuffled(path, 16)
    whole = ids([*pipe, *pipe])
    for step in range(8):
        head, state = after(make(), step)
        middle, state = after(loaded(make(), state), 1)
        resumed = loaded(make(), state)
        assert ids([*head, *middle, *resumed, *resumed])[:14] == whole


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_state_survives_torch_distributed_checkpoint(path, tmp_path):
    pipe, resumed = shuffled(path), shuffled(path)
    list(islice(pipe, 4))
    dcp.save({"data": pipe}, checkpoint_id=tmp_path)
    dcp.load({"data": resumed}, checkpoint_id=tmp_path)
    assert ids(resumed) == epoch(path, 0)[4:]
    with pytest.raises(ValueError, match="seed"):
        dcp.load({"data": tr.read_parquet(path).ragged_batch(8)}, checkpoint_id=tmp_path)


def test_copied_data_and_other_finishes_are_accepted(path, tmp_path):
    _, state = after(shuffled(path), 4)
    copied = shuffled(shutil.copytree(path, tmp_path / "copy", copy_function=shutil.copy))
    assert ids(loaded(copied.pad(side="left"), state)) == epoch(path, 0)[4:]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda path: tr.read_parquet(path), r"seed of \.shuffle\(\): 3 then, None now"),
        (lambda path: tr.read_parquet(path).shuffle(4, buffer_bytes=2048), "3 then, 4 now"),
        (lambda path: tr.read_parquet(path).shuffle(3), "buffer_bytes"),
        (lambda path: read([path / "b.parquet", path / "a.parquet"]), "the files"),
        (lambda path: read(write_files(path.with_name("new"), EVERY_ROW[::-1])), "the files"),
        (lambda path: tr.read_parquet(path, filter=pc.field("id") > 3), "filter="),
        (lambda path: read(path).select("id"), "columns that are read"),
        (lambda path: read(path).ragged_batch(8, by="items"), "by="),
        (lambda path: read(path).pack(16, by="items"), r"overflow of \.pack"),
        (mixed, r"mix\(\)"),
    ],
)
def test_a_state_of_other_data_or_another_order_is_refused(path, other, message):
    with pytest.raises(ValueError, match=f"What differs: .*{message}"):
        other(path).load_state_dict(after(shuffled(path), 4)[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fingerprint": None}, "not the state"),
        ({"version": 2}, "format 2"),
        ({"epoch": -1}, "damaged"),
        ({"taken": None}, "damaged"),
        ({"taken": {"steps": [3]}}, "damaged"),
    ],
)
def test_a_damaged_state_is_refused(path, change, message):
    with pytest.raises(ValueError, match=message):
        shuffled(path).load_state_dict(after(shuffled(path), 4)[1] | change)


def test_a_loaded_state_passes_on_to_one_pipe_of_the_same_order(path):
    pipe = loaded(shuffled(path), after(shuffled(path), 4)[1])
    derived = pipe.pad().map(dict).to("cpu")
    assert ids(derived) == epoch(path, 0)[4:] and ids(derived) == epoch(path, 1)
    with pytest.raises(ValueError, match="only one pipe"):
        pipe.to("cpu")


def test_a_loaded_state_passes_on_to_no_pipe_of_another_order(path):
    source = tr.read_parquet(path)
    loaded(source, after(source, 4)[1])
    for derive in source.shuffle, lambda: source.select("id"), lambda: tr.mix([source], [1]):
        with pytest.raises(ValueError, match="Finish the chain first"):
            derive()
    assert rows(source.ragged_batch()) == EVERY_ROW[4:]


def test_a_pipe_whose_batches_came_through_another_has_no_state_to_give(path):
    pipe = shuffled(path)
    start = pipe.state_dict()
    list(pipe.select("id"))  # as for a vocabulary
    next(iter(pipe.to("cpu")))
    assert pipe.state_dict() == start
    list(islice(pipe.map(dict).to("cpu"), 3))
    with pytest.raises(RuntimeError, match="keeps its own place"):
        pipe.state_dict()

    head, state = after(pipe, 2)
    list(pipe.map(dict))
    assert pipe.state_dict() == state
    assert ids([*head, *loaded(shuffled(path), state)]) == epoch(path, 0)


def test_a_state_of_format_1_keeps_its_meaning():
    state = {
        "version": 1,
        "fingerprint": {
            "seed": 3,
            "buffer_bytes": 268435456,
            "lengths": None,
            "pack": None,
            "table": "86939c3e92526a524574a257",
            "sizes": "2dea6d5e",
        },
        "epoch": 1,
        "taken": {
            "world_size": [2, 3],
            "even": [True, True],
            "batch_size": [8, 5],
            "max_tokens": [None, None],
            "drop_last": [False, False],
            "steps": [[[2, 2]], [[1, 3]]],
        },
    }
    pipe = tr.from_table({"id": EVERY_ROW}).shuffle(seed=3).shard(2, 3).ragged_batch(5)
    assert loaded(pipe, state).state_dict() == state
    assert ids(pipe) == [[13, 29, 46, 33, 53], [32, 28, 20]]
    assert ids(islice(pipe, 1)) == [[56, 53, 37, 52, 41]]

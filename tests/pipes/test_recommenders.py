import collections

import numpy as np
import pytest

import torch_ragged as tr
from tests.pipes.support import column


def test_next_item_shifts_before_padding():
    table = {"item": [[1, 2, 3, 4], [5], []], "dwell": [[0.5, 1, 2, 3], [4], []]}
    pipe = tr.from_table(table).next_item("item").ragged_batch()
    (batch,) = pipe.pad(side="left", max_len=2, keep="last")
    assert batch["item"].tolist() == [[2, 3], [0, 0], [0, 0]]
    assert batch["dwell"].tolist() == [[1, 2], [0, 0], [0, 0]]
    assert batch["target"].tolist() == [[3, 4], [0, 0], [0, 0]]


def test_a_list_that_is_not_aligned_is_refused_unless_it_is_left_out():
    pipe = tr.from_table({"item": [[1, 2]], "tags": [[7]]})
    with pytest.raises(ValueError, match=r"'tags' is not aligned with 'item'.*aligned="):
        list(pipe.next_item("item"))
    assert column(pipe.next_item("item", aligned=[]).ragged_batch(), "tags") == [[7]]


@pytest.fixture
def users():
    random = np.random.default_rng(0)
    rows = [random.integers(1, 31, random.integers(0, 25)).tolist() for _ in range(200)]
    return rows, tr.from_table({"id": np.arange(200), "item": rows})


def test_negatives_avoid_the_whole_history_even_after_slicing(users):
    rows, pipe = users
    pipe = pipe.slice(start=-4).cast(item="int32").next_item("item")
    pipe = pipe.sample_negatives("item", 30, like="target")
    pipe = pipe.sample_negatives("item", 30, count=5, name="by_row")
    (batch,) = pipe.sample_negatives(
        "item", 30, like="target", count=2, name="pairs"
    ).ragged_batch()
    assert batch["pairs__values"].shape == (len(batch["target__values"]), 2)
    drawn = (column([batch], name) for name in ("target", "negatives", "by_row", "pairs"))
    for row, target, each, distinct, pairs in zip(rows, *drawn, strict=True):
        assert (len(each), len(set(distinct))) == (len(target), 5)
        assert {*each, *distinct, *np.ravel(pairs)} <= set(range(1, 31)) - set(row)


def test_negatives_are_new_each_epoch_and_do_not_depend_on_order_or_ranks(users):
    def drawn(*pipes):
        batches = [batch for pipe in pipes for batch in pipe]
        return dict(zip(column(batches, "id"), column(batches, "negatives"), strict=True))

    sampled = users[1].sample_negatives("item", 10_000, count=3)
    plain = sampled.ragged_batch(64)
    first, second = drawn(plain), drawn(plain)
    assert all(first[row] != second[row] for row in range(200))
    assert drawn(*(sampled.shuffle().shard(r, 3).ragged_batch(7) for r in range(3))) == first


def test_negatives_are_uniform_over_what_is_left():
    pipe = tr.from_table({"item": [[2, 4, 4, 99, 0]] * 2000}).sample_negatives("item", 6)
    counts = collections.Counter(np.ravel(column(pipe.ragged_batch(), "negatives")).tolist())
    assert sorted(counts) == [1, 3, 5, 6]
    assert all(2300 < count < 2700 for count in counts.values())


@pytest.mark.parametrize(("items", "count"), [(3, None), (4, 2)])
def test_a_history_that_leaves_too_few_ids_is_an_error_and_not_a_hang(items, count):
    with pytest.raises(ValueError, match="too few"):
        list(tr.from_table({"item": [[1, 2, 3]]}).sample_negatives("item", items, count=count))

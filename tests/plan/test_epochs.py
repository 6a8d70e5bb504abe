"""Every row once, in equal steps, whatever the layout, the ranks and the workers."""

import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.plan.runs import (
    MODES,
    PACK_LENGTH,
    cases,
    contents,
    deliver,
    deliver_all,
    lossless,
    topologies,
    worker_counts,
)
from torch_ragged.plan.cuts import TooFewRows
from torch_ragged.plan.position import Position


@pytest.mark.parametrize("mixed", [False, True], ids=["alone", "mixed"])
@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=30)
@given(data=st.data(), epoch=st.integers(0, 9), workers=worker_counts)
def test_an_epoch_keeps_its_promises(mode, mixed, data, epoch, workers):
    case, topology = data.draw(cases(mode, mixed, 45)), data.draw(topologies(mode))
    planner, start = case.planner(), Position(epoch)
    uneven = deliver_all(planner, start, lossless(topology))
    check_each_row_comes_once(case, contents(uneven))
    if is_impossible(case, topology, uneven):
        with pytest.raises(TooFewRows, match=r"drop_last=True.*even=False"):
            planner.steps(epoch, topology, 0)
        return
    by_rank = deliver_all(planner, start, topology)
    check_steps(case, topology, by_rank, uneven)
    check_limits(case, topology, by_rank)
    assert contents(by_rank) <= contents(uneven)
    assert topology.batching.drop_last or contents(by_rank) == contents(uneven)

    rank = data.draw(st.integers(0, topology.world - 1))
    in_worker = pickle.loads(pickle.dumps(planner))
    assert Counter(deliver(in_worker, start, topology, rank, workers)) == Counter(by_rank[rank])
    assert planner.steps(epoch, topology, rank) == len(by_rank[rank])
    if not (mixed and mode == "pack-split"):
        assert planner.steps(epoch + 1, topology, rank) == len(by_rank[rank])


def check_each_row_comes_once(case, seen):
    """Or in a mix, each source's due number of rows, with none repeated before all have come."""
    times = np.zeros(len(case.lengths), int)
    expected = Counter()
    for entry, count in seen.items():
        times[entry[0] if case.packing else entry] = count
    for row, length in enumerate(case.lengths.tolist()):
        firsts = range(0, max(length, 1), PACK_LENGTH) if case.mode == "pack-split" else [0]
        entries = [(row, first, min(length, first + PACK_LENGTH)) for first in firsts]
        expected.update(dict.fromkeys(entries if case.packing else [row], times[row]))
    assert seen == +expected
    due = [portion.rows for portion in case.layout.portions] or case.sizes
    for rows, counts in zip(due, np.split(times, np.cumsum(case.sizes)), strict=False):
        assert counts.sum() == rows
        assert rows == 0 or np.ptp(counts) <= 1


def fewest_steps(case, topology, uneven):
    if case.mode == "max_tokens":
        units, per_step = sum(map(len, uneven)), topology.world
    else:
        units = sum(len(batch) for batches in uneven for batch in batches)
        per_step = topology.world * topology.batching.batch_size
    return units // per_step if topology.batching.drop_last else -(-units // per_step)


def is_impossible(case, topology, uneven):
    """Even with one row to a batch and every pack parted, some batch would be empty."""
    needed = topology.world * fewest_steps(case, topology, uneven)
    return topology.even and contents(uneven).total() < needed


def check_steps(case, topology, by_rank, uneven):
    if topology.even:
        assert set(map(len, by_rank)) == {fewest_steps(case, topology, uneven)}
    size = topology.batching.batch_size
    for batches in by_rank:
        sizes = list(map(len, batches))
        assert all(sizes)
        if size:
            full = sizes if topology.batching.drop_last else sizes[:-2]
            assert set(full) <= {size}
            assert max(sizes, default=0) <= size
            assert sizes == sorted(sizes, reverse=True)


def check_limits(case, topology, by_rank):
    for batch in (batch for batches in by_rank for batch in batches):
        if case.mode == "max_tokens":
            assert len(batch) * case.lengths[list(batch)].max() <= topology.batching.max_tokens
        if case.packing:
            assert all(batch)
            assert max(sum(b - a for _, a, b in row) for row in batch) <= PACK_LENGTH

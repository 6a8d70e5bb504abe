"""Windows bound memory and reading, and still shuffle well."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.plan.runs import Case, make_groups, ranks
from torch_ragged.plan.layout import Layout, Portion, Shuffle
from torch_ragged.plan.planner import Planner
from torch_ragged.plan.position import Position
from torch_ragged.plan.windows import ORDERED_WINDOW_BYTES

MIB = 1 << 20


def visits_of(layout, world=1, rank=0, epoch=0):
    return Planner(layout).work(Position(epoch), ranks(world, 1000, even=False), rank).visits


def order_of(layout, **where):
    parts = [
        visit.window.pieces.row_ids(layout.groups)[visit.select().rows]
        for visit in visits_of(layout, **where)
    ]
    return np.concatenate([np.empty(0, int), *parts])


def label_distance(labels):
    """Mean total variation distance of batches of 1,000 from 10 equally common labels."""
    batches = labels.reshape(-1, 1000)
    return np.mean([abs(np.bincount(b, minlength=10) / 1000 - 0.1).sum() / 2 for b in batches])


# Runs of like groups: how many, their rows, and the bytes of a row.
runs_of_groups = st.lists(
    st.tuples(
        st.sampled_from([1, 3, 40, 400]),
        st.sampled_from([30, 0, 1, 3, 500]),
        st.sampled_from([MIB, 10, 4 * MIB]),
    ),
    min_size=1,
    max_size=3,
)


@given(
    runs=runs_of_groups,
    shuffled=st.sampled_from([True, True, False]),
    cursor_bytes=st.sampled_from([MIB, 30 * MIB, 1000 * MIB]),
    world=st.sampled_from([1, 2, 7]),
)
def test_windows_hold_just_the_ranks_rows_within_the_budgets(runs, shuffled, cursor_bytes, world):
    counts, rows, row_bytes = map(np.array, zip(*runs, strict=True))
    counts = np.minimum(counts, 15_000 // rows.clip(1))
    groups = make_groups(rows.repeat(counts), row_bytes.repeat(counts), cursor_bytes)
    layout = Layout(groups, Shuffle(0, ORDERED_WINDOW_BYTES) if shuffled else None)
    decoded = []
    for rank in range(world):
        first_and_last = {}
        for number, visit in enumerate(visits_of(layout, world, rank)):
            pieces = visit.window.pieces
            assert (pieces.stop > pieces.start).all()
            assert pieces.nbytes(groups).sum() <= 1.5 * ORDERED_WINDOW_BYTES
            assert len(visit) == pieces.num_rows
            decoded += pieces.row_ids(groups).tolist()
            for cursor in pieces.cursor.tolist():
                first_and_last.setdefault(cursor, [number, number])[1] = number
        firsts, lasts = np.array([*first_and_last.values(), [0, 0]]).T
        left_open = np.cumsum(np.bincount(firsts, minlength=lasts.max() + 1) - np.bincount(lasts))
        assert (left_open.max() - 1) * cursor_bytes <= ORDERED_WINDOW_BYTES + 128 * MIB
    assert (sorted(decoded) if shuffled else decoded) == list(range(groups.num_rows))


def test_without_a_shuffle_rows_keep_their_order():
    layout = Layout(make_groups([70, 0, 3, 200], MIB))
    parts = [order_of(layout, world=3, rank=rank) for rank in range(3)]
    assert np.concatenate(parts).tolist() == list(range(273))


@pytest.mark.parametrize("shuffle", [None, Shuffle(0, ORDERED_WINDOW_BYTES)])
def test_a_mix_of_small_and_large_rows_keeps_to_the_buffer(shuffle):
    groups = make_groups([5000, 300, 5000, 2000], [10, MIB, 10, 10], 1000 * MIB)
    layout = Layout(groups, shuffle, (Portion(3, 10_300), Portion(1, 3000)))
    sizes = [visit.window.pieces.nbytes(groups).sum() for visit in visits_of(layout)]
    assert max(sizes) <= 1.25 * ORDERED_WINDOW_BYTES


def test_the_order_of_tiny_rows_counts_against_the_buffer():
    layout = Layout(make_groups([80_000], 1), Shuffle(0, 80_000))
    assert max(map(len, visits_of(layout))) <= 80_000 / 8 * 1.01


@pytest.mark.parametrize(
    "rows",
    [[8000] * 128, [1_024_000], [256_000] * 4, [25_600] * 40, [1000] * 24 + [1_000_000]],
    ids=["128 groups", "one group", "4 groups", "40 groups", "one dominant group"],
)
def test_sorted_rows_mix_well_in_a_sixteenth_of_their_size(rows):
    groups = make_groups(rows, 4000, MIB)
    order = order_of(Layout(groups, Shuffle(0, 1_024_000 * 4000 // 16)))
    assert label_distance(order * 10 // 1_024_000) <= 0.10


def test_many_groups_that_are_each_sorted_mix_well():
    order = order_of(Layout(make_groups([2000] * 512, 4000, MIB), Shuffle(0, 64_000_000)))
    assert label_distance(order % 2000 // 200) <= 0.10
    assert label_distance(order * 10 // 1_024_000) <= 0.10


@pytest.mark.parametrize("buffer_bytes", [10_240_000, sys.maxsize])
def test_data_that_fits_is_shuffled_perfectly(buffer_bytes):
    order = order_of(Layout(make_groups([8000] * 128), Shuffle(0, buffer_bytes)))
    assert label_distance(order * 10 // 1_024_000) == pytest.approx(0.038, abs=0.002)


@pytest.mark.parametrize("rows", [[400], [200, 200], [100] * 4, [10] * 40])
def test_ranks_get_other_rows_in_other_epochs(rows):
    layout = Layout(make_groups(rows), Shuffle())
    orders = [order_of(layout, world=4, epoch=epoch).tolist() for epoch in range(60)]
    assert len(set(map(tuple, orders))) == 60
    assert len(set().union(*orders)) > 390


def test_seed_and_epoch_are_not_interchangeable():
    groups = make_groups([100])
    first = order_of(Layout(groups, Shuffle(0)), epoch=1)
    assert first.tolist() != order_of(Layout(groups, Shuffle(1)), epoch=0).tolist()


@pytest.mark.parametrize("rows", [[400], [10] * 40])
def test_a_small_sample_can_reach_every_row(rows):
    case = Case("plain", (((3, 10),), tuple((n, 10) for n in rows)), Shuffle(), weights=(1, 1))
    seen = np.concatenate([order_of(case.layout, epoch=epoch) for epoch in range(100)])
    assert set((seen[seen >= 3] - 3) % 10) == set(range(10))

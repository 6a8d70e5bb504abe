"""Running a plan with no data: a row is its number, and a batch is a tuple of rows."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, zip_longest

import numpy as np
from hypothesis import strategies as st

from torch_ragged.plan.blend import blend_counts
from torch_ragged.plan.cuts import Batching
from torch_ragged.plan.groups import Groups
from torch_ragged.plan.layout import Layout, Portion, Shuffle
from torch_ragged.plan.lengths import RowLengths
from torch_ragged.plan.packing import Packing
from torch_ragged.plan.planner import Planner
from torch_ragged.plan.position import Position, Topology

MODES = ("plain", "by", "max_tokens", "pack-error", "pack-split", "pack-truncate")
PACK_LENGTH = 12


def make_groups(rows, row_bytes=10, cursor_bytes=0):
    rows = np.array(rows, np.int64)
    return Groups(rows, rows * np.array(row_bytes), np.full(len(rows), cursor_bytes))


def ranks(world, batch_size=None, *, even=True, **batching):
    return Topology(world, even, Batching(batch_size, **batching))


def through_json(position):
    return Position.from_json(json.loads(json.dumps(position.to_json())))


def rows_of(work, groups):
    """A plain row is its number; a packed one is a tuple of (number, first item, last item)."""
    rows = []
    for visit in work.visits:
        selection = visit.select()
        assert len(selection) == len(visit) > 0
        ids = visit.window.pieces.row_ids(groups)[selection.rows].tolist()
        if selection.packs is None:
            rows += ids
        else:
            entries = [
                (row, *items) for row, items in zip(ids, selection.items.tolist(), strict=True)
            ]
            rows += [tuple(entries[start:stop]) for start, stop in pairwise(selection.packs)]
    return rows


def deliver(planner, position, topology, rank=0, workers=1):
    """One rank's batches, taken from its workers in turn as a DataLoader takes them."""
    lanes = []
    for worker in range(workers):
        work = planner.work(position, topology, rank, worker, workers)
        rows = rows_of(work, planner.layout.groups)
        assert len(rows) == work.cuts.num_rows
        edges = work.cuts.rows_before(np.arange(work.cuts.steps + 1))
        lanes.append([tuple(rows[start:stop]) for start, stop in pairwise(edges)])
    return [batch for turn in zip_longest(*lanes) for batch in turn if batch is not None]


def deliver_all(planner, position, topology, workers=1):
    return [deliver(planner, position, topology, rank, workers) for rank in range(topology.world)]


def contents(by_rank):
    """How often each row came, or when packed, each entry."""
    rows = (row for batches in by_rank for batch in batches for row in batch)
    return Counter(entry for row in rows for entry in (row if isinstance(row, tuple) else [row]))


def lossless(topology):
    """The same ranks, under options that neither drop nor refuse."""
    return Topology(topology.world, False, replace(topology.batching, drop_last=False))


@dataclass(frozen=True)
class Case:
    mode: str
    sources: tuple[tuple[tuple[int, int], ...], ...]  # each group's rows, and bytes per row
    shuffle: Shuffle | None = None
    cursor_bytes: int = 0
    weights: tuple[float, ...] = ()
    until: str = "first"
    shortest: int = 0

    @cached_property
    def sizes(self):
        return [sum(rows for rows, _ in source) for source in self.sources]

    @cached_property
    def layout(self):
        rows, row_bytes = zip(*(group for source in self.sources for group in source), strict=True)
        counts = blend_counts(self.sizes, self.weights, self.until) if self.weights else ()
        portions = tuple(map(Portion, map(len, self.sources), counts))
        return Layout(make_groups(rows, row_bytes, self.cursor_bytes), self.shuffle, portions)

    @cached_property
    def packing(self):
        kind, _, overflow = self.mode.partition("-")
        return Packing(PACK_LENGTH, overflow) if kind == "pack" else None

    @cached_property
    def lengths(self):
        longest = PACK_LENGTH * (3 if self.mode in ("pack-split", "pack-truncate") else 1)
        noise = np.arange(sum(self.sizes)) ** 3 * 7919 % 1009
        return self.shortest + noise % (longest + 1 - self.shortest)

    def planner(self):
        lengths = None if self.mode == "plain" else RowLengths(self.layout.groups, self.lengths)
        return Planner(self.layout, lengths, self.packing)


def cases(mode, mixed, most_rows):
    sizes = st.sampled_from([0, 1, 2, most_rows]) | st.integers(0, most_rows // 3)
    group = st.tuples(sizes, st.sampled_from([10, 10, 200]))
    source = st.lists(group, min_size=1, max_size=3 if mixed else 6).map(tuple)
    shuffle = st.builds(Shuffle, st.integers(0, 3), st.sampled_from([2000, 400, 150, 1 << 28]))
    common = {
        "mode": st.just(mode),
        "shuffle": st.one_of(shuffle, st.none(), shuffle),
        "cursor_bytes": st.sampled_from([0, 50 << 20, 1 << 30]),
        "shortest": st.sampled_from([1, 0, 7]),
    }
    if not mixed:
        return st.builds(Case, sources=st.tuples(source), **common)
    source = source.filter(lambda groups: any(rows for rows, _ in groups))
    return st.integers(2, 3).flatmap(
        lambda count: st.builds(
            Case,
            sources=st.tuples(*[source] * count),
            weights=st.tuples(*[st.sampled_from([1, 0.7, 2])] * count),
            until=st.sampled_from(["first", "all"]),
            **common,
        )
    )


def topologies(mode):
    drop_last = st.sampled_from([False, False, True])
    if mode == "max_tokens":
        caps = st.sampled_from([30, PACK_LENGTH, 100])
        batching = st.builds(Batching, st.none(), caps, drop_last)
    else:
        batching = st.builds(Batching, st.sampled_from([3, 1, 2, 8]), st.none(), drop_last)
    even = st.sampled_from([True, True, False])
    return st.builds(Topology, st.sampled_from([2, 1, 3, 5]), even, batching)


worker_counts = st.integers(1, 4)

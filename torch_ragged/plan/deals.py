"""Dealing rows to ranks so that all take the same number of steps, with no talk between them."""

from collections.abc import Callable
from itertools import pairwise
from typing import Protocol

import numpy as np

from torch_ragged.plan.cuts import Cuts, cut_rows, unequal_steps
from torch_ragged.plan.layout import share_of
from torch_ragged.plan.lengths import (
    RowLengths,
    batch_order,
    regroup,
    split_batches,
    token_batch_sizes,
)
from torch_ragged.plan.position import Topology
from torch_ragged.plan.spans import Span, Spans


class Deal(Protocol):
    def spans(self, rank: int) -> Spans:
        """The rank's rows in order, ending in any that `drop_last` leaves out."""

    def cuts(self, rank: int) -> Cuts: ...


def even_steps(rows: int, topology: Topology) -> int:
    assert topology.batching.batch_size
    steps, odd = divmod(rows, topology.world * topology.batching.batch_size)
    return steps + bool(odd and not topology.batching.drop_last)


class RowDeal:
    """Batches of a fixed size. With `lengths`, each holds rows of similar length."""

    def __init__(
        self,
        rows: int,
        share: Callable[[int], Spans],
        topology: Topology,
        lengths: RowLengths | None,
    ) -> None:
        self._rows, self._share, self._topology, self._lengths = rows, share, topology, lengths
        if topology.even and rows // topology.world < (steps := even_steps(rows, topology)):
            raise unequal_steps(rows, topology.world, steps)

    def cuts(self, rank: int) -> Cuts:
        topology = self._topology
        assert topology.batching.batch_size
        rows = len(range(*share_of(rank, topology.world, self._rows)))
        alone = Topology(1, True, topology.batching)
        steps = even_steps(self._rows, topology) if topology.even else even_steps(rows, alone)
        return cut_rows(rows, topology.batching.batch_size, steps)

    def spans(self, rank: int) -> Spans:
        spans = self._share(rank)
        if self._lengths is None:
            return spans
        # Dropped rows stay out of the sorting, or it would always be the shortest that go.
        cuts = self.cuts(rank)
        served, dropped = spans.rows(0, cuts.num_rows), spans.rows(cuts.num_rows, spans.num_rows)
        regrouped = (
            _regroup_within(span, start, cuts, self._lengths)
            for span, start in zip(served, served.offsets, strict=False)
        )
        return Spans([*regrouped, *dropped])


def _regroup_within(span: Span, start: int, cuts: Cuts, lengths: RowLengths) -> Span:
    """Shuffle the full batches inside a span. Short ones, and parts of ones, keep their place."""
    stop = start + len(span)
    steps = np.arange(cuts.steps_within(start) + 1, cuts.steps_within(stop) + 1)
    sizes = np.diff(np.concatenate([[start], cuts.rows_before(steps), [stop]]))
    order, full = np.arange(len(sizes)), np.flatnonzero(sizes == cuts.sizes[0])
    order[full] = full[batch_order(span, len(full))]
    return regroup(span, lengths, sizes, order)


class TokenDeal:
    """Batches under a token budget. Every rank works out every rank's number of steps."""

    def __init__(self, spans: Spans, topology: Topology, lengths: RowLengths) -> None:
        self._topology, self._lengths = topology, lengths
        world, rows = topology.world, spans.num_rows
        # A few long rows can leave a rank too few rows to split; equal row counts then do better.
        by_rows = [share_of(rank, world, rows)[0] for rank in range(world)] + [rows]
        for edges in (self._equal_tokens(spans), by_rows):
            self._shares = [spans.rows(start, stop) for start, stop in pairwise(edges)]
            self._sizes = [[self._batch_sizes(span) for span in share] for share in self._shares]
            needed = [sum(map(len, sizes)) for sizes in self._sizes]
            self._steps = min(needed) if topology.batching.drop_last else max(needed)
            if not topology.even or min(np.diff(edges)) >= self._steps:
                return
        raise unequal_steps(rows, world, self._steps)

    def spans(self, rank: int) -> Spans:
        return Spans(
            regroup(span, self._lengths, sizes, batch_order(span, len(sizes)))
            for span, sizes in zip(self._shares[rank], self._sizes[rank], strict=True)
        )

    def cuts(self, rank: int) -> Cuts:
        parts = zip(self._shares[rank], self._sizes[rank], strict=True)
        cuts = Cuts.concat([Cuts.of(sizes[batch_order(span, len(sizes))]) for span, sizes in parts])
        if not self._topology.even:
            return cuts
        if cuts.steps >= self._steps:
            return cuts.part(0, self._steps)
        return Cuts.of(split_batches(cuts.sizes, self._steps))

    def _batch_sizes(self, span: Span) -> np.ndarray:
        assert self._topology.batching.max_tokens
        return token_batch_sizes(self._lengths.of_span(span), self._topology.batching.max_tokens)

    def _equal_tokens(self, spans: Spans) -> list[int]:
        """The rows at which to part the ranks. An empty row counts as a token, as in a batch."""
        world = self._topology.world
        if world == 1:
            return [0, spans.num_rows]
        total = sum(int(self._lengths.of_span(span).clip(1).sum()) for span in spans)
        targets = np.array([total * rank // world for rank in range(world + 1)])
        edges = np.zeros_like(targets)
        for span in spans:
            tokens = np.cumsum(self._lengths.of_span(span).clip(1))
            edges += tokens.searchsorted(targets, "right")
            targets -= tokens[-1]
        return list(map(int, edges))

"""Dealing rows to ranks so that all take the same number of steps, with no talk between them."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import Protocol

import numpy as np

from torch_ragged.plan.cuts import Cuts, check_enough_rows, cut_rows
from torch_ragged.plan.layout import share_of
from torch_ragged.plan.lengths import (
    RowLengths,
    batch_order,
    regroup,
    split_batches,
    token_batch_sizes,
)
from torch_ragged.plan.position import Topology
from torch_ragged.plan.spans import Span, Spans, overlaps
from torch_ragged.plan.steady import grow


class Deal(Protocol):
    def spans(self, rank: int) -> Spans:
        """The rank's rows in order, ending in any that `drop_last` leaves out."""

    def num_rows(self, rank: int) -> int:
        """How many those are, found without listing them."""

    def cuts(self, rank: int) -> Cuts: ...


def count_steps(rows: int, rows_per_step: int, drop_last: bool) -> int:
    return rows // rows_per_step if drop_last else -(-rows // rows_per_step)


class RowDeal:
    """Batches of a fixed size. With `lengths`, each holds rows of similar length."""

    def __init__(
        self,
        rows: int,
        share: Callable[[int], Spans],
        topology: Topology,
        lengths: RowLengths | None,
    ) -> None:
        assert topology.batching.batch_size
        self._rows, self._share, self._topology, self._lengths = rows, share, topology, lengths
        self._size, self._drop_last = topology.batching.batch_size, topology.batching.drop_last
        self._steps = count_steps(rows, topology.world * self._size, self._drop_last)
        if topology.even:
            check_enough_rows(rows, topology.world, self._steps)

    def num_rows(self, rank: int) -> int:
        start, stop = share_of(rank, self._topology.world, self._rows)
        return stop - start

    def cuts(self, rank: int) -> Cuts:
        rows = self.num_rows(rank)
        if self._topology.even:
            return cut_rows(rows, self._size, self._steps)
        return cut_rows(rows, self._size, count_steps(rows, self._size, self._drop_last))

    def spans(self, rank: int) -> Spans:
        spans = self._share(rank)
        if self._lengths is None:
            return spans
        # Dropped rows stay out of the sorting, or it would always be the shortest that go.
        cuts = self.cuts(rank)
        served = spans.rows(0, cuts.num_rows).joined()
        regrouped = (
            _regroup_within(span, start, cuts, self._lengths)
            for span, start in zip(served, served.offsets, strict=False)
        )
        return Spans([*regrouped, *spans.rows(cuts.num_rows, spans.num_rows)])


def _regroup_within(span: Span, start: int, cuts: Cuts, lengths: RowLengths) -> Span:
    """Shuffle the full batches inside a span. Short ones, and parts of ones, keep their place."""

    def batches() -> tuple[np.ndarray, np.ndarray]:
        stop = start + len(span)
        steps = np.arange(cuts.steps_within(start) + 1, cuts.steps_within(stop) + 1)
        sizes = np.diff(np.concatenate([[start], cuts.rows_before(steps), [stop]]))
        order, full = np.arange(len(sizes)), np.flatnonzero(sizes == cuts.sizes[0])
        order[full] = full[batch_order(span, len(full))]
        return sizes, order

    return span.rearranged(lambda selection: regroup(span, selection, lengths, *batches()))


class TokenDeal:
    """Batches under a token budget: `counts[i]` or more of them from span `i`.

    Whole batches are dealt, so ranks get about equal tokens. Some are split to make steps equal.
    """

    def __init__(
        self, spans: Spans, counts: Sequence[int], topology: Topology, lengths: RowLengths
    ) -> None:
        self._spans, self._topology, self._lengths = list(spans), topology, lengths
        self._steps = count_steps(sum(counts), topology.world, topology.batching.drop_last)
        if topology.even and not topology.batching.drop_last:
            check_enough_rows(spans.num_rows, topology.world, self._steps)
            counts = grow(counts, list(map(len, spans)), topology.world * self._steps)
        self._counts, self._offsets = counts, list(accumulate(counts, initial=0))
        self._batches = cache(self._cut_span)

    def num_rows(self, rank: int) -> int:
        return self._all_cuts(rank).num_rows

    def cuts(self, rank: int) -> Cuts:
        cuts = self._all_cuts(rank)
        return cuts.part(0, self._steps) if self._topology.even else cuts

    def spans(self, rank: int) -> Spans:
        parts = []
        for number, start, stop in self._share(rank):
            span, sizes = self._batches(number)
            parts.append(Span(span.base, int(sizes[:start].sum()), int(sizes[:stop].sum())))
        return Spans(parts)

    def _share(self, rank: int) -> list[tuple[int, int, int]]:
        return overlaps(self._offsets, *share_of(rank, self._topology.world, self._offsets[-1]))

    def _all_cuts(self, rank: int) -> Cuts:
        return Cuts.concat([Cuts.of(self._batches(n)[1][a:b]) for n, a, b in self._share(rank)])

    def _cut_span(self, number: int) -> tuple[Span, np.ndarray]:
        """A span's rows in the order of its batches, and those batches' sizes."""
        span, lengths = self._spans[number], self._lengths
        assert self._topology.batching.max_tokens
        fewest = token_batch_sizes(lengths.in_any_order(span), self._topology.batching.max_tokens)
        sizes = split_batches(fewest, self._counts[number])
        order = batch_order(span, len(sizes))
        regrouped = span.rearranged(lambda rows: regroup(span, rows, lengths, sizes, order))
        return regrouped, sizes[order]

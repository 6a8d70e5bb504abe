"""The plan's front door: the work of one rank or worker, from any position in any epoch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from torch_ragged.plan.cuts import Cuts
from torch_ragged.plan.deals import Deal, RowDeal, TokenDeal, even_steps
from torch_ragged.plan.lanes import undelivered, worker_batches
from torch_ragged.plan.layout import EpochWindows, Layout, share_of
from torch_ragged.plan.lengths import RowLengths
from torch_ragged.plan.packing import Packing, pack, unpack_some
from torch_ragged.plan.position import Leg, Position, Topology
from torch_ragged.plan.spans import Selection, Span, Spans, Window


@dataclass(frozen=True, eq=False)
class Visit:
    """A window to decode, and the spans that are wanted from it."""

    window: Window
    spans: tuple[Span, ...]

    def __len__(self) -> int:
        return sum(map(len, self.spans))

    def select(self) -> Selection:
        return Selection.concat([span.select() for span in self.spans])


@dataclass(frozen=True, eq=False)
class Work:
    """The visits' rows, laid end to end and cut by `cuts`, are the batches."""

    visits: tuple[Visit, ...]
    cuts: Cuts


class Planner:
    """`lengths` is given when rows are packed or grouped by length."""

    def __init__(
        self, layout: Layout, lengths: RowLengths | None = None, packing: Packing | None = None
    ) -> None:
        self.layout, self._lengths, self._packing = layout, lengths, packing
        self._latest: tuple[object, Deal] | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_latest": None}

    def steps(self, epoch: int, topology: Topology, rank: int) -> int:
        """The number of batches in a whole epoch."""
        return self._deal(epoch, (), topology).cuts(rank).steps

    def steps_left(self, position: Position, topology: Topology, rank: int) -> int:
        legs, stints = position.continued(topology)
        steps = self._deal(position.epoch, legs, topology).cuts(rank).steps
        return sum(map(len, undelivered(steps, stints)))

    def work(
        self, position: Position, topology: Topology, rank: int, worker: int = 0, workers: int = 1
    ) -> Work:
        legs, stints = position.continued(topology)
        deal = self._deal(position.epoch, legs, topology)
        cuts = deal.cuts(rank)
        batches = worker_batches(cuts.steps, stints, worker, workers)
        by_window = groupby(_rows_of(batches, deal.spans(rank), cuts), lambda span: span.window)
        return Work(
            tuple(Visit(window, tuple(spans)) for window, spans in by_window),
            Cuts.concat([cuts.part(part.start, part.stop) for part in batches]),
        )

    def _deal(self, epoch: int, legs: tuple[Leg, ...], topology: Topology) -> Deal:
        """Deal what the past legs left unread. `len` and the pass after it share one deal."""
        key, latest = (epoch, legs, topology), self._latest
        if latest is None or latest[0] != key:
            unread = None
            for leg in legs:
                unread = _unread(self._deal_rows(epoch, unread, leg.topology), leg)
            latest = self._latest = key, self._deal_rows(epoch, unread, topology)
        return latest[1]

    def _deal_rows(self, epoch: int, unread: Spans | None, topology: Topology) -> Deal:
        lengths, world = self._lengths, topology.world
        if unread is None and not (self._packing or topology.batching.max_tokens):
            windows = EpochWindows(self.layout, epoch, world)
            return RowDeal(self.layout.num_rows, windows.spans, topology, lengths)
        # Ranks' shares are not known before the rows are grouped, so here they share windows.
        spans = self._whole_epoch(epoch) if unread is None else unread
        if lengths and topology.batching.max_tokens:
            return TokenDeal(spans, topology, lengths)
        if self._packing and topology.even:
            spans = unpack_some(
                spans, max(0, even_steps(spans.num_rows, topology) * world - spans.num_rows)
            )

        def share(rank: int) -> Spans:
            return spans.rows(*share_of(rank, world, spans.num_rows))

        return RowDeal(spans.num_rows, share, topology, None if self._packing else lengths)

    def _whole_epoch(self, epoch: int) -> Spans:
        spans = EpochWindows(self.layout, epoch, 1).spans(0)
        if self._packing and self._lengths:
            return Spans(pack(span, self._lengths, self._packing) for span in spans)
        return spans


def _unread(deal: Deal, leg: Leg) -> Spans:
    unread: list[Span] = []
    for rank in range(leg.topology.world):
        spans, cuts = deal.spans(rank), deal.cuts(rank)
        unread += _rows_of(undelivered(cuts.steps, leg.stints), spans, cuts)
        unread += spans.rows(cuts.num_rows, spans.num_rows)
    return Spans(unread)


def _rows_of(batches: list[range], spans: Spans, cuts: Cuts) -> Iterator[Span]:
    for part in batches:
        if part:
            yield from spans.rows(
                int(cuts.rows_before(part.start)), int(cuts.rows_before(part.stop))
            )

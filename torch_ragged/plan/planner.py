"""The plan's front door: the work of one rank or worker, from any position in any epoch."""

from dataclasses import dataclass

from torch_ragged.plan.cuts import Cuts, TooFewRows
from torch_ragged.plan.deals import Deal, RowDeal, TokenDeal, count_steps
from torch_ragged.plan.lanes import undelivered, worker_batches
from torch_ragged.plan.layout import EpochWindows, Layout, share_of
from torch_ragged.plan.lengths import RowLengths, token_batch_sizes
from torch_ragged.plan.packing import Packing, count_packs, pack, unpack_some
from torch_ragged.plan.position import Leg, Position, Topology
from torch_ragged.plan.spans import Span, Spans, Visit
from torch_ragged.plan.steady import Measure, Needs, steady_epoch
from torch_ragged.plan.unread import Unread

_LAZY_LEGS = 16  # each lazy leg deepens the call stack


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
        self._trials: dict[int | None, dict[int, Needs]] = {}  # by max_tokens

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_latest": None}

    def steps(self, epoch: int, topology: Topology, rank: int) -> int:
        """The number of batches in a whole epoch. `steady` keeps it the same in each."""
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
        spans, cuts = deal.spans(rank), deal.cuts(rank)
        batches = worker_batches(cuts.steps, stints, worker, workers)
        wanted = Spans(
            span
            for rows in map(cuts.rows_of, batches)
            for span in spans.rows(rows.start, rows.stop)
        )
        return Work(wanted.visits(), Cuts.concat([cuts.part(b.start, b.stop) for b in batches]))

    def _deal(self, epoch: int, legs: tuple[Leg, ...], topology: Topology) -> Deal:
        """Deal what the past legs left unread. `len` and the pass after it share one deal."""
        key, latest = (epoch, legs, topology), self._latest
        if latest is None or latest[0] != key:
            topologies = [*(leg.topology for leg in legs), topology]
            if any(t.batching.max_tokens for t in topologies) and (
                self._packing or not self._lengths
            ):
                raise ValueError("max_tokens needs by=, and does not go with pack.")
            deal = self._deal_epoch(epoch, topologies[0])
            for number, leg in enumerate(legs, 1):
                unread: Unread | Spans = Unread(deal, leg)
                if number % _LAZY_LEGS == 0:
                    unread = unread.rows(0, unread.num_rows)
                try:
                    deal = self._deal_unread(unread, topologies[number])
                except TooFewRows as error:
                    raise error.on_resume(epoch) from None
            latest = self._latest = key, deal
        return latest[1]

    def _deal_epoch(self, epoch: int, topology: Topology) -> Deal:
        lengths, packing, max_tokens = self._lengths, self._packing, topology.batching.max_tokens
        if lengths is None or not (packing or max_tokens):
            windows = EpochWindows(self.layout, epoch, topology.world)
            return RowDeal(self.layout.num_rows, windows.spans, topology, lengths)
        # Ranks' shares are not known before the rows are grouped, so here they share windows.
        measure, trials = self._measure(topology), self._trials.setdefault(max_tokens, {})
        spans, counts = steady_epoch(self.layout, epoch, topology.world, measure, trials)
        if packing is None:
            return TokenDeal(spans, counts, topology, lengths)
        pairs = zip(spans, counts, strict=True)
        packed = Spans(pack(span, lengths, packing, count) for span, count in pairs)
        return self._deal_unread(packed, topology)

    def _deal_unread(self, unread: Unread | Spans, topology: Topology) -> Deal:
        world, batching = topology.world, topology.batching
        if batching.batch_size is None:
            assert self._lengths
            spans, measure = unread.rows(0, unread.num_rows).joined(), self._measure(topology)
            return TokenDeal(spans, [measure(span)[0] for span in spans], topology, self._lengths)
        steps = count_steps(unread.num_rows, world * batching.batch_size, batching.drop_last)
        if self._packing and topology.even and (short := world * steps - unread.num_rows) > 0:
            unread = unpack_some(unread.rows(0, unread.num_rows).joined(), short)
        return RowDeal(
            unread.num_rows,
            lambda rank: unread.rows(*share_of(rank, world, unread.num_rows)),
            topology,
            None if self._packing else self._lengths,
        )

    def _measure(self, topology: Topology) -> Measure:
        def measure(span: Span) -> tuple[int, int]:
            assert self._lengths
            lengths = self._lengths.in_any_order(span)
            if self._packing:
                return count_packs(lengths, self._packing)
            assert topology.batching.max_tokens
            return len(token_batch_sizes(lengths, topology.batching.max_tokens)), len(lengths)

        return measure

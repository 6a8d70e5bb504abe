"""What a run left unread when its topology changed."""

from functools import cache
from itertools import accumulate

from torch_ragged.plan.deals import Deal
from torch_ragged.plan.lanes import undelivered
from torch_ragged.plan.position import Leg
from torch_ragged.plan.spans import Spans, overlaps


class Unread:
    """The old ranks' unread rows, end to end. Only the ranks that are asked for get planned."""

    def __init__(self, deal: Deal, leg: Leg) -> None:
        self._spans_of = cache(deal.spans)
        self._parts: list[tuple[int, range]] = []
        for rank in range(leg.topology.world):
            cuts = deal.cuts(rank)
            rows = [cuts.rows_of(part) for part in undelivered(cuts.steps, leg.stints)]
            dropped = range(cuts.num_rows, deal.num_rows(rank))
            self._parts += [(rank, part) for part in (*rows, dropped) if part]
        self._offsets = list(accumulate((len(part) for _, part in self._parts), initial=0))
        self.num_rows = self._offsets[-1]

    def rows(self, start: int, stop: int) -> Spans:
        spans = []
        for number, first, last in overlaps(self._offsets, start, stop):
            rank, part = self._parts[number]
            spans += list(self._spans_of(rank).rows(part.start + first, part.start + last))
        return Spans(spans)

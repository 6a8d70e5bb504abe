"""Making every epoch give the same number of packed rows or token batches.

How many a window needs depends on which rows meet in it, and a shuffle changes that. But trainers
read `len` once and stop there, so a longer epoch would lose rows. A few trial epochs fix a number
with room to spare. An epoch that needs fewer parts some; the rare one that needs more borrows a
trial's windows, and shuffles their rows in its own way.

One case is left to vary: a mix whose samples of split rows differ by more packed rows than parting
can make up. Nearly every epoch would borrow, and so read the same sample.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from torch_ragged.plan.layout import EpochWindows, Layout
from torch_ragged.plan.random import derive_seed
from torch_ragged.plan.spans import Span, Spans

_TRIALS = 4

# The fewest groups that a span's rows fit in, and the most that they can be parted into.
Measure = Callable[[Span], tuple[int, int]]


class Needs(NamedTuple):
    """A `Measure` of each window of an epoch."""

    fewest: list[int]
    most: list[int]

    def allow(self, total: int) -> bool:
        return sum(self.fewest) <= total <= sum(self.most)


def steady_epoch(
    layout: Layout, epoch: int, world: int, measure: Measure, trials: dict[int, Needs]
) -> tuple[Spans, list[int]]:
    """An epoch's windows, and how many groups to make of each. `trials` is kept between calls."""
    spans = EpochWindows(layout, epoch, 1).spans(0)
    if not layout.varies:
        if not trials:
            trials[0] = _needs(spans, measure)
        return spans, trials[0].fewest
    for trial in range(_TRIALS):
        if trial not in trials:
            trials[trial] = _needs(EpochWindows(layout, trial, 1).spans(0), measure)
    total = _total([trials[trial] for trial in range(_TRIALS)], world)
    needs = trials.get(epoch) or _needs(spans, measure)
    if total is None:
        return spans, needs.fewest
    if not needs.allow(total):
        lenders = [trial for trial in range(_TRIALS) if trials[trial].allow(total)]
        lender = lenders[epoch % len(lenders)]
        needs = trials[lender]
        spans = Spans(_reseeded(span, epoch) for span in EpochWindows(layout, lender, 1).spans(0))
    return spans, grow(needs.fewest, needs.most, total)


def grow(counts: Sequence[int], most: Sequence[int], total: int) -> list[int]:
    """Raise `counts` to add up to `total`, each in proportion to its room below `most`."""
    rooms = list(accumulate((b - a for a, b in zip(counts, most, strict=True)), initial=0))
    extra = total - sum(counts)
    added = pairwise(room * extra // max(rooms[-1], 1) for room in rooms)
    return [count + after - before for count, (before, after) in zip(counts, added, strict=True)]


def _needs(spans: Spans, measure: Measure) -> Needs:
    pairs = list(map(measure, spans))
    return Needs([fewest for fewest, _ in pairs], [most for _, most in pairs])


def _total(trials: list[Needs], world: int) -> int | None:
    """The largest trial plus their range, about three standard deviations above the mean."""
    fewest, most = [sum(t.fewest) for t in trials], [sum(t.most) for t in trials]
    wanted, can_be_dealt = 2 * max(fewest) - min(fewest), min(most) // world * world
    if wanted > can_be_dealt and min(most) < max(most):
        return None
    return max(min(fewest), min(wanted, can_be_dealt))


def _reseeded(span: Span, epoch: int) -> Span:
    assert span.window.seed is not None
    return Span.whole(replace(span.window, seed=derive_seed(span.window.seed, "lent", epoch)))

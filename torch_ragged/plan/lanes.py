"""Sharing a rank's batches among DataLoader workers.

Each worker has a lane of consecutive batches, so that it decodes only its own windows. The
DataLoader asks workers in turn, so a count of delivered steps says how far every lane has come.
"""

from collections.abc import Sequence

from torch_ragged.plan.layout import share_of
from torch_ragged.plan.position import Stint, continued_stint


def undelivered(steps: int, stints: Sequence[Stint]) -> list[range]:
    """Which of a rank's batches are still to come."""
    batches = [range(steps)]
    for stint in stints:
        batches = [part for lane in range(stint.workers) for part in _rest(batches, stint, lane)]
    return batches


def worker_batches(steps: int, stints: tuple[Stint, ...], worker: int, workers: int) -> list[range]:
    """The batches that one worker is to deliver."""
    over, done = continued_stint(stints, workers)
    # A new DataLoader asks worker 0 first, so that one takes the lane whose turn it was.
    return _rest(undelivered(steps, over), Stint(workers, done), (worker + done) % workers)


def _rest(batches: list[range], stint: Stint, lane: int) -> list[range]:
    start, stop = share_of(lane, stint.workers, sum(map(len, batches)))
    start += len(range(lane, stint.steps, stint.workers))
    rest = []
    for part in batches:
        if kept := part[max(start, 0) : max(stop, 0)]:
            rest.append(kept)
        start, stop = start - len(part), stop - len(part)
    return rest

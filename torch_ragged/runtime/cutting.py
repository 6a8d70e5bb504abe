"""Cutting windows of rows into the runs that are built together."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from torch_ragged.plan.cuts import Cuts
from torch_ragged.runtime.rows import Rows

_MOST_BATCHES = 4096
_MOST_GROWTH = 16

Order = tuple[list[Rows], np.ndarray]  # rows to lay end to end, and their cuts into batches


class Sizer(Protocol):
    @property
    def rows_per_run(self) -> int: ...


def cut_runs(windows: Iterator[Rows], cuts: Cuts, sizer: Sizer) -> Iterator[Order]:
    """A batch that spans windows is a run by itself, so that only its rows are copied twice.

    If the rows end inside a batch, as a stream's may, what there is of it comes last.
    """
    step = row = 0
    carried: list[Rows] = []
    for rows in windows:
        first, end = row, row + len(rows)
        while row < end:
            whole = cuts.steps_within(end) - step
            if whole == 0:
                carried.append(rows.part(row - first, end - first).detached())
                row = end
                break
            wanted = 1 if carried else cuts.steps_within(row + sizer.rows_per_run) - step
            # Early runs are small: the first batch comes soon, and their size guides the next.
            count = max(1, min(wanted, whole, _MOST_BATCHES, _MOST_GROWTH * step))
            bounds = cuts.rows_before(np.arange(step, step + count + 1))
            yield [*carried, rows.part(row - first, int(bounds[-1]) - first)], bounds - bounds[0]
            step, row, carried = step + count, int(bounds[-1]), []
        del rows  # or it would be held while the next is awaited
    if carried:
        yield carried, np.array([0, sum(map(len, carried))])

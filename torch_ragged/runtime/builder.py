"""Building runs of batches from ordered rows, for any source and back end."""

import contextlib
from collections.abc import Iterator

import numpy as np

from torch_ragged.ops.memory import Recycler
from torch_ragged.runtime.backend import Host
from torch_ragged.runtime.recipe import Recipe
from torch_ragged.runtime.rows import Rows
from torch_ragged.runtime.run import Run
from torch_ragged.runtime.stats import Clocks

_BYTES_PER_COLUMN = 4 << 20  # each column costs a run some Python, so wide tables get larger runs
_LARGEST_RUN = 32 << 20
_RUNS_IN_A_WINDOW = 8  # at least, so that a small shuffle buffer keeps runs small too
_SMALLEST_BUDGET = 32 << 20
_BUDGET_PER_THREAD = 16 << 20


class Builder:
    def __init__(
        self, recipe: Recipe, backend: Host, epoch: int, clocks: Clocks, window_bytes: int
    ) -> None:
        self.recipe, self.backend, self.clocks, self._epoch = recipe, backend, clocks, epoch
        self._budget = max(window_bytes, _SMALLEST_BUDGET)
        self._largest_run = min(_LARGEST_RUN, self._budget // _RUNS_IN_A_WINDOW)
        wide = len(recipe.columns.expressions) * _BYTES_PER_COLUMN
        self.run_bytes = min(max(backend.run_bytes, wide), self._largest_run)
        self.rows_per_run = 0  # learnt from each run as it is built; until then a run is one batch
        self._recycler = Recycler(self._budget // 4)
        self._spare: Recycler | None = None

    def borrow(self, spare: Recycler) -> None:
        """Start with the blocks that earlier passes left in `spare`, and leave some there.

        Large runs then cost no fresh pages.
        """
        self._spare, self.run_bytes = spare, self._largest_run
        spare.hand_over(self._recycler, self._budget)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        with self._recycler.in_use(), self.backend.in_use():
            yield

    @property
    def most_threads(self) -> int:
        """Each decoding thread keeps memory of its own, so a small buffer gets few."""
        return self._budget // _BUDGET_PER_THREAD

    @property
    def most_runs_ahead(self) -> int:
        return max(3, self._budget // 3 // self.run_bytes)

    def start(self, parts: list[Rows], cuts: np.ndarray) -> tuple[Run, Iterator[Run] | None]:
        """Build these batches, or the first ones if they are too large to hold at once.

        Call this inside `in_use`, and give the result to `finish`.
        """
        with self.clocks.gather():
            runs = self.recipe.runs(Rows.concat(parts), cuts, self._epoch)
            run = self.backend.send(next(runs))
        self.rows_per_run = self.run_bytes * int(run.cuts[-1]) // max(run.footprint, 1)
        return run, runs if len(run.cuts) < len(cuts) else None

    def finish(self, run: Run | None, rest: Iterator[Run] | None) -> Iterator[Run]:
        while run is not None:
            yield run
            if rest is None:
                return
            with self.in_use():
                run = next(map(self.backend.send, rest), None)

    def close(self) -> None:
        if self._spare:
            self._recycler.hand_over(self._spare, self._budget)
        self._recycler.close()

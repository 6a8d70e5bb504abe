"""Where one batch ends and the next begins."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from torch_ragged.plan.counts import running_total


@dataclass(frozen=True)
class Batching:
    """Exactly one of `batch_size` and `max_tokens` is set."""

    batch_size: int | None = None
    max_tokens: int | None = None
    drop_last: bool = False


@dataclass(frozen=True, eq=False)
class Cuts:
    """`counts[i]` batches of `sizes[i]` rows, for each `i` in turn: small for any epoch."""

    sizes: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, sizes: Any, counts: Any = 1) -> "Cuts":
        sizes, counts = np.broadcast_arrays(np.array(sizes, np.int64), np.array(counts, np.int64))
        kept = (sizes > 0) & (counts > 0)
        return cls(sizes[kept], counts[kept])

    @classmethod
    def concat(cls, parts: Sequence["Cuts"]) -> "Cuts":
        parts = [cls.of([]), *parts]
        return cls(
            np.concatenate([p.sizes for p in parts]), np.concatenate([p.counts for p in parts])
        )

    @cached_property
    def _steps(self) -> np.ndarray:
        return running_total(self.counts)

    @cached_property
    def _rows(self) -> np.ndarray:
        return running_total(self.sizes * self.counts)

    @cached_property
    def _sizes_and_one(self) -> np.ndarray:
        return np.append(self.sizes, 1)  # so that the very end needs no case of its own

    @property
    def steps(self) -> int:
        return int(self._steps[-1])

    @property
    def num_rows(self) -> int:
        return int(self._rows[-1])

    def rows_before(self, step: Any) -> Any:
        """The row at which a step, or each of an array of steps, begins."""
        run = self._steps.searchsorted(step, "right") - 1
        return self._rows[run] + (step - self._steps[run]) * self._sizes_and_one[run]

    def rows_of(self, steps: range) -> range:
        return range(int(self.rows_before(steps.start)), int(self.rows_before(steps.stop)))

    def steps_within(self, rows: int) -> int:
        """How many whole batches the first `rows` rows hold."""
        rows = min(rows, self.num_rows)
        run = self._rows.searchsorted(rows, "right") - 1
        return int(self._steps[run] + (rows - self._rows[run]) // self._sizes_and_one[run])

    def part(self, start: int, stop: int) -> "Cuts":
        return Cuts.of(self.sizes, np.diff(self._steps.clip(start, stop)))


def cut_rows(rows: int, batch_size: int, steps: int) -> Cuts:
    """`steps` batches, full but for the last ones, and none empty. Rows left over are dropped."""
    if steps == 0:
        return Cuts.of([])
    last = min(rows - (steps - 1) * batch_size, batch_size)
    if last > 0:
        return Cuts.of([batch_size, last], [steps - 1, 1])
    return Cuts.of([batch_size, batch_size - 1, 1], [steps - 2, 1, 1])


def check_enough_rows(rows: int, world: int, steps: int) -> None:
    if rows < world * steps:
        raise TooFewRows(
            f"{rows:,} rows can't give each of {world} ranks the same number of steps ({steps:,}) "
            "without an empty batch. Pass drop_last=True to ragged_batch to drop the odd rows, or "
            "even=False to shard to let ranks take different numbers of steps."
        )


class TooFewRows(ValueError):
    def on_resume(self, epoch: int) -> "TooFewRows":
        return TooFewRows(
            f"The loaded state leaves too little of epoch {epoch} for these ranks: {self} Or "
            "finish the epoch with the world size and batch size that saved the state, or skip "
            f"the rest of it with set_epoch({epoch + 1})."
        )

"""All that the plan knows about the data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torch_ragged.plan.counts import running_total


@dataclass(frozen=True, eq=False)
class Groups:
    """One int64 entry per row group, in the source's order. A group may have no rows.

    Orders, and so saved states, depend on these numbers: a source must derive them from its data
    alone, never from the machine, and must not change how between releases.
    """

    rows: np.ndarray  # exact, after any filter
    nbytes: np.ndarray  # about what those rows take once decoded
    cursor_bytes: np.ndarray  # about what it costs to hold the group open, part read

    @cached_property
    def first_row(self) -> np.ndarray:
        """The number of each group's first row in the source, and then the number of rows."""
        return running_total(self.rows)

    @property
    def num_rows(self) -> int:
        return int(self.first_row[-1])

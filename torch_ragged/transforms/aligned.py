"""Lists whose items must pair up with another list's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_ragged.table import Lists
from torch_ragged.transforms.columns import Columns
from torch_ragged.transforms.expression import Context, Expression


@dataclass(frozen=True, eq=False)
class Aligned(Expression):
    """Its first input, once each row is seen to be as long as the second's."""

    name: str
    leader: str
    remedy: str

    def compute(self, context: Context, *inputs: Any) -> Lists:
        lists, leader = inputs
        found, wanted = lists.lengths, leader.lengths
        if len(wrong := np.flatnonzero(found != wanted)):
            raise ValueError(
                f"Column {self.name!r} is not aligned with {self.leader!r}: a row has "
                f"{found[wrong[0]]} items in one and {wanted[wrong[0]]} in the other. {self.remedy}"
            )
        return lists


def aligned_with(columns: Columns, name: str, leader: str, remedy: str) -> Expression:
    if columns[name] is columns[leader]:
        return columns[name]
    return Aligned(columns[name].field, (columns[name], columns[leader]), name, leader, remedy)

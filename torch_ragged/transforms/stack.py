"""`.stack`: several scalar columns as one `[B, k]` column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torch_ragged.ops import memory
from torch_ragged.schema import Field, dtype_name
from torch_ragged.transforms.columns import Columns, Names
from torch_ragged.transforms.expression import Context, Expression


@dataclass(frozen=True, eq=False)
class Stacked(Expression):
    reads_values = True

    def compute(self, context: Context, *inputs: Any) -> np.ndarray:
        out = memory.empty((len(inputs[0]), len(inputs)), self.field.storage)
        return np.stack(inputs, axis=1, out=out, casting="safe")


def stack(columns: Columns, name: str, names: Names) -> Columns:
    fields = {n: columns[n].field for n in columns.named(names)}
    if not fields:
        raise ValueError(".stack() needs at least one column.")
    for member, field in fields.items():
        if field.depth or field.shape or field.is_text:
            raise ValueError(f".stack() takes one number a row, but column {member!r} is {field}.")
    rest = Columns({n: e for n, e in columns.expressions.items() if n not in fields})
    rest.check_free(name)
    field = Field(_widest(fields).dtype, shape=(len(fields),))
    return rest | {name: Stacked(field, tuple(columns[n] for n in fields))}


def _widest(fields: dict[str, Field]) -> Field:
    """The field whose dtype holds every value of all the others."""
    kinds = {field.dtype: field for field in fields.values()}.values()
    for wide in kinds:
        if all(_holds(wide, narrow) for narrow in kinds):
            return wide
    examples = {field.dtype: name for name, field in fields.items()}
    found = " and ".join(f"{name!r} is {dtype_name(dtype)}" for dtype, name in examples.items())
    raise ValueError(f"Stacking would change values: {found}. .cast() them to one dtype first.")


def _holds(wide: Field, narrow: Field) -> bool:
    if wide.dtype == narrow.dtype or torch.bfloat16 in (wide.dtype, narrow.dtype):
        return wide.dtype == narrow.dtype
    # NumPy calls int64 to float64 safe, which it is not.
    return np.can_cast(narrow.storage, wide.storage) and narrow.storage.itemsize < 8

"""`.cast`: another dtype, as long as every value is within its range."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torch_ragged.io.exact import widen_bfloat16
from torch_ragged.schema import Field, dtype_name
from torch_ragged.transforms.columns import Columns
from torch_ragged.transforms.expression import ByItem, Expression

_DTYPES = {
    name: getattr(torch, name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("bfloat16", "float16", "float32", "float64"),
    )
}


@dataclass(frozen=True, eq=False)
class Cast(ByItem):
    name: str

    def convert(self, values: np.ndarray) -> np.ndarray:
        if self.inputs[0].field.dtype == torch.bfloat16:
            values = widen_bfloat16(values)
        if values.size and not np.can_cast(values.dtype, self.field.storage):
            self._check_range(values)
        if self.field.dtype == torch.bfloat16:
            return torch.from_numpy(values.copy()).bfloat16().view(torch.int16).numpy()
        return values.astype(self.field.storage)

    def _check_range(self, values: np.ndarray) -> None:
        dtype = self.field.dtype
        if not isinstance(dtype, torch.dtype) or dtype == torch.bool:
            return
        limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
        if dtype.is_floating_point and values.dtype.kind == "f":
            values = np.where(np.isfinite(values), values, 0)  # NaN and infinity carry over
        for extreme in (values.min().item(), values.max().item()):
            if not limits.min <= extreme <= limits.max:
                raise ValueError(
                    f"Column {self.name!r} holds {extreme}, which overflows {dtype_name(dtype)}. "
                    "Cast it to a wider dtype, or leave it as it is."
                )


def cast(columns: Columns, dtypes: Mapping[str, Any]) -> Columns:
    for names, dtype in dtypes.items():
        wanted = _number_dtype(dtype)
        columns |= {name: cast_to(columns[name], wanted, name) for name in columns.named(names)}
    return columns


def cast_to(column: Expression, dtype: torch.dtype, name: str) -> Expression:
    field: Field = column.field
    if field.is_text:
        raise ValueError(
            f"Column {name!r} is text ({field}), which can't be cast to numbers. Turn it into ids "
            "with .hash(). If it holds lists saved as JSON text, save it as a list column instead."
        )
    return column if field.dtype == dtype else Cast(replace(field, dtype=dtype), (column,), name)


def _number_dtype(dtype: Any) -> torch.dtype:
    name = dtype_name(dtype) if isinstance(dtype, torch.dtype | type) else str(dtype)
    if name not in _DTYPES:
        raise ValueError(f"Can't cast to {dtype!r}. The dtypes are: {', '.join(_DTYPES)}.")
    return _DTYPES[name]

"""Padding values as bits, so that kernels need not know dtypes and nothing gets rounded."""

import math
import numbers
from typing import Any

import numpy as np
import torch


def fill_bits(value: Any, dtype: torch.dtype) -> bytes:
    """The bytes of one `dtype` element that equals `value`; a ValueError if there is none."""
    number = value.item() if isinstance(value, np.generic) else value
    if isinstance(number, numbers.Real) and _holds(dtype, number):
        exact = float(number) if dtype.is_floating_point else int(number)  # type: ignore[call-overload]
        return torch.tensor([exact], dtype=dtype, device="cpu").view(torch.uint8).numpy().tobytes()
    name = str(dtype).removeprefix("torch.")
    raise ValueError(
        f"{name} can't hold the value {value!r}; choose another or cast to a wider dtype"
    )


def _holds(dtype: torch.dtype, number: Any) -> bool:
    finite = isinstance(number, int) or math.isfinite(number)
    if dtype.is_floating_point:
        if not finite or abs(number) > torch.finfo(dtype).max:
            return not finite
        # A fraction is rounded like any float literal, but an integer is a marker and must survive.
        rounded = torch.tensor(float(number), dtype=dtype, device="cpu").item()
        return not isinstance(number, int) or rounded == number
    if not finite or number != int(number):
        return False
    if dtype == torch.bool:
        return number in (0, 1)
    return torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max

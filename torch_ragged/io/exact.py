"""Changes of dtype and time unit that keep every value, or refuse."""

import numpy as np
import torch

from torch_ragged.schema import Field, dtype_name

NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "D": 86_400 * 10**9}


class Refusal(ValueError):
    """What is wrong with some values. The caller knows which column and file to name."""


def cast(values: np.ndarray, field: Field, round_floats: bool = False) -> np.ndarray:
    """`values` in the field's dtype."""
    if values.dtype == field.storage and field.dtype != torch.bfloat16:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        if field.dtype == torch.bfloat16:
            out = torch.from_numpy(values.astype(np.float32)).bfloat16().view(torch.int16).numpy()
            result = widen_bfloat16(out)
        else:
            out = result = values.astype(field.storage)
            if _always_fits(values.dtype, out.dtype):
                return out
        kept = _kept(values, result, round_floats)
    if not kept.all():
        name = dtype_name(field.dtype)
        raise Refusal(
            f"holds the {values.dtype} value {values[~kept][0].item()!r}, which can't be read "
            f"exactly as {name}, the column's dtype. Cast it first, or use a wider type throughout."
        )
    return out


def widen_bfloat16(bits: np.ndarray) -> np.ndarray:
    return (bits.astype(np.int32) << 16).view(np.float32)


def rescale(ticks: np.ndarray, unit: str, wanted: str) -> np.ndarray:
    """int64 times in another unit."""
    if NANOSECONDS[unit] > NANOSECONDS[wanted]:
        factor = NANOSECONDS[unit] // NANOSECONDS[wanted]
        limit = np.iinfo(np.int64).max // factor
        out, lost = ticks * factor, (ticks > limit) | (ticks < -limit)
    else:
        out, rest = np.divmod(ticks, NANOSECONDS[wanted] // NANOSECONDS[unit])
        lost = rest != 0
    if lost.any():
        raise Refusal(
            f"holds the time {ticks[lost][0]} {unit}, which is no int64 number of {wanted}, the "
            "column's unit. Give the column one time unit everywhere."
        )
    return out


def _always_fits(source: np.dtype, target: np.dtype) -> bool:
    # NumPy calls int64 to float64 safe.
    return np.can_cast(source, target) and target.itemsize > source.itemsize


def _kept(values: np.ndarray, result: np.ndarray, round_floats: bool) -> np.ndarray:
    if values.dtype.kind == "f" and result.dtype.kind == "f":
        if round_floats:
            return np.isfinite(result) == np.isfinite(values)
        return (result == values) | np.isnan(values)
    if values.dtype.kind == "f":
        # From here on a float may stand for either of two integers.
        ambiguous = 2.0 ** (np.finfo(values.dtype).nmant + 1)
        return (result == values) & (np.abs(values) < ambiguous)
    kept = (result.astype(values.dtype) == values) & ((result < 0) == (values < 0))
    if result.dtype.kind == "f" and values.dtype.kind != "b":
        kept &= result.astype(np.float64) < np.iinfo(values.dtype).max + 1  # casts may saturate
    return kept

"""What `fill_null` means for each column."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from torch_ragged.io.exact import Refusal
from torch_ragged.io.leaves import is_within
from torch_ragged.ops.fill import fill_bits
from torch_ragged.schema import Field, Schema


def fill_for(fill_null: Any, name: str, field: Field) -> Any:
    """A single value is for integers and bools alone; a dict fills any column that it names."""
    if not isinstance(fill_null, Mapping):
        return None if _has_own_null(field) else fill_null
    keys = [key for key in fill_null if is_within(name, key)]
    return fill_null[max(keys, key=len)] if keys else None


def may_be_absent(fill_null: Any, name: str, field: Field) -> bool:
    """Whether the user has said what stands in for this column where it is missing."""
    if isinstance(fill_null, Mapping):
        return any(is_within(name, key) for key in fill_null)
    return not field.depth and fill_for(fill_null, name, field) is not None


def fill_element(fill: Any, field: Field) -> Any:
    """What replaces a null in the field's storage."""
    if field.is_text:
        if not isinstance(fill, str | bytes):
            raise Refusal(f"is text, so its fill_null must be text too, not {fill!r}.")
        return fill.encode() if isinstance(fill, str) else fill
    if fill is None and not _has_own_null(field):
        raise Refusal(
            "has nulls, which an integer or bool tensor can't hold. Say what replaces them with "
            "fill_null= (one value, or a dict by column), or filter those rows out."
        )
    try:
        bits = fill_bits(np.nan if fill is None else fill, field.dtype)  # type: ignore[arg-type]
    except ValueError:
        raise Refusal(
            f"is {field}, which can't hold the fill_null value {fill!r}. "
            "Give it a value of its own, in a dict by column."
        ) from None
    return np.frombuffer(bits, field.storage)[0]


def check_fill_type(fill_null: Any) -> None:
    if isinstance(fill_null, Mapping) and all(isinstance(key, str) for key in fill_null):
        return
    if not (fill_null is None or isinstance(fill_null, numbers.Real | np.bool_)):
        raise TypeError(f"fill_null must be a number or a dict by column name, not {fill_null!r}")


def check_fills(fill_null: Any, schema: Schema) -> None:
    """Refuse a dict that names an unknown column, or a value that its column can't hold."""
    for name in schema.resolve(fill_null) if isinstance(fill_null, Mapping) else ():
        fill = fill_for(fill_null, name, schema[name])
        try:
            if fill is not None and not schema[name].problem:
                fill_element(fill, schema[name])
        except Refusal as refusal:
            raise ValueError(f"Column {name!r} {refusal}") from None


def _has_own_null(field: Field) -> bool:
    return field.is_text or field.dtype.is_floating_point  # type: ignore[union-attr]

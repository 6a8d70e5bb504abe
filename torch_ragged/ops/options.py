"""The options that padding and sparse output share, and the refusals they can lead to."""

from numbers import Integral
from typing import Any, Literal

Side = Literal["left", "right"]
Keep = Literal["first", "last"] | None

MAX_PADDED_BYTES = 4 << 30


def check_options(side: Any, keep: Any, max_len: Any) -> None:
    if side not in ("left", "right"):
        raise ValueError(f'side must be "left" or "right", where the padding goes, not {side!r}')
    if keep not in (None, "first", "last"):
        raise ValueError(
            f'keep must be "first" or "last", the end of a long row that stays, not {keep!r}'
        )
    if max_len is not None and (
        not isinstance(max_len, int | Integral) or isinstance(max_len, bool) or max_len < 1
    ):
        raise ValueError(f"max_len must be a positive integer or None, not {max_len!r}")


def row_too_long(length: int, max_len: int, column: str | None = None) -> ValueError:
    return ValueError(
        f"A row{_of(column)} has {length} items, more than max_len={max_len}. "
        'Raise max_len, or say which end stays with keep="first" or keep="last".'
    )


def check_padded_size(nbytes: int, limit: int, column: str | None = None) -> None:
    if nbytes > limit:
        raise ValueError(
            f"The padded batch{_of(column)} would take {nbytes:,} bytes, over the limit of "
            f"{limit:,}. One very long row can cause this: cut rows with max_len= and keep=, "
            "or raise max_bytes=."
        )


def _of(column: str | None) -> str:
    return "" if column is None else f" of column {column!r}"

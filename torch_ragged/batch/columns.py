"""How a batch's flat keys spell its columns, and the checks that they still fit together."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from torch_ragged.hints import did_you_mean, first_names
from torch_ragged.ragged import Ragged

Entries = Mapping[str, Any]

VALUES, OFFSETS, MASK = "__values", "__offsets", "__mask"

_CUT_APART = (
    "A batch can't be cut or joined tensor by tensor, as accelerator.prepare(loader), the Hugging "
    "Face Trainer and DataParallel do. Iterate pipe.loader() without preparing it; "
    "the docs on trainers show how."
)


def flat_keys(name: str, depth: int) -> list[str]:
    """The keys of an unpadded column with `depth` levels of lists: its values, then its offsets."""
    if depth < 2:
        return [name + VALUES, name + OFFSETS] if depth else [name]
    return [name + VALUES, *(f"{name}{OFFSETS}_{level}" for level in range(depth))]


def offsets_keys(entries: Entries, name: str) -> list[str]:
    """The keys of a list column's offsets, outermost first; none if it is not an unpadded list."""
    if name + VALUES not in entries:
        return []
    if (key := name + OFFSETS) in entries:
        return [key]
    levels = (f"{key}_{level}" for level in itertools.count())
    return list(itertools.takewhile(entries.__contains__, levels))


def list_columns(entries: Entries) -> dict[str, list[str]]:
    """Each unpadded list column, with the keys of its offsets."""
    names = (k.removesuffix(VALUES) for k in entries if isinstance(k, str) and k.endswith(VALUES))
    return {name: keys for name in names if (keys := offsets_keys(entries, name))}


def ragged(entries: Entries, name: str) -> Ragged:
    keys = offsets_keys(entries, name)
    if not keys:
        if name not in entries:
            raise KeyError(explain_missing(entries, name))
        raise TypeError(
            f"{name!r} is not an unpadded list: it is {describe(entries[name])}. "
            "Leave it out of .pad() and .sparse(), or keep an unpadded copy with .alias()."
        )
    column = entries[name + VALUES]
    for key in reversed(keys):
        column = Ragged(column, entries[key])
    return column


def count_rows(entries: Entries) -> int:
    """Offsets are trusted first, as any other entry may be a user's own."""
    for outermost, *_ in list_columns(entries).values():
        return len(entries[outermost]) - 1
    return next((value.shape[0] for value in entries.values() if _has_rows(value)), 0)


def check(entries: Entries) -> None:
    """Refuse lists that no longer fit their offsets or the batch. Nothing waits for a device.

    Dense entries are not compared with each other: a user's own may have any shape, and cutting
    them all alike leaves whole rows.
    """
    rows: dict[str, int] = {}
    parts: set[str] = set()
    for name, offsets in list_columns(entries).items():
        keys = [*offsets, name + VALUES]
        parts.update(keys)
        if all(_has_rows(entries[key]) for key in keys):
            _check_ends(entries, keys)
            rows[name] = len(entries[keys[0]]) - 1
    if not rows:
        return
    name, count = next(iter(rows.items()))
    dense = {k: v.shape[0] for k, v in entries.items() if k not in parts and _has_rows(v)}
    if count not in dense.values():
        # These are no user's extras: the leading entry, and any cut to the offsets' own length.
        first = next(iter(entries))
        rows |= {key: size for key, size in dense.items() if key == first or size == count + 1}
    for other, size in rows.items():
        if size != count:
            raise ValueError(f"{name!r} has {count} rows but {other!r} has {size}. {_CUT_APART}")


def explain_missing(entries: Entries, key: Any) -> str:
    if isinstance(key, str) and (offsets := offsets_keys(entries, key)):
        return (
            f"{key!r} is an unpadded list, held as {key + VALUES!r} and "
            f"{', '.join(map(repr, offsets))}. Use batch.ragged({key!r}), "
            "or add .pad() to the pipe for a dense tensor."
        )
    names = [k for k in [*entries, *list_columns(entries)] if isinstance(k, str)]
    hint = did_you_mean(str(key), names)
    return f"The batch has no {key!r}.{hint} Its keys are: {first_names(entries)}."


def describe(value: Any) -> str:
    """An entry's type and shape, such as `int64[1024, 50]`, without reading it."""
    if isinstance(value, np.ndarray):
        return f"{'text' if value.dtype == object else value.dtype}{list(value.shape)}"
    if not isinstance(value, torch.Tensor):
        return repr(value) if isinstance(value, int | float | None) else type(value).__name__
    words = [f"{value.dtype}{list(value.shape)}"]
    if value.layout != torch.strided:
        words.append(str(value.layout))
    if not value.is_cpu:
        words.append(f"on {value.device}")
    return " ".join(word.removeprefix("torch.") for word in words)


def _has_rows(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray) and value.ndim > 0


def _check_ends(entries: Entries, keys: list[str]) -> None:
    for key, inner_key in itertools.pairwise(keys):
        offsets = entries[key]
        if len(offsets) == 0:
            raise ValueError(f"{key!r} is empty, but offsets start with a 0. {_CUT_APART}")
        if offsets.ndim > 1 or not getattr(offsets, "is_cpu", True):
            continue
        items = len(entries[inner_key]) - (inner_key != keys[-1])
        first, last = int(offsets[0]), int(offsets[-1])
        if (first, last) != (0, items):
            raise ValueError(
                f"{key!r} runs from {first} to {last}, but {inner_key!r} holds {items} items. "
                + _CUT_APART
            )

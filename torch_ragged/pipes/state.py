"""The saved state: a position, and a fingerprint of the data and of its order.

Every state of a source has the same keys, and no list holds a dict. torch.distributed.checkpoint
needs that, since it loads only the keys that it finds in a fresh state.
"""

from collections.abc import Mapping
from typing import Any

from torch_ragged.plan.position import Position

VERSION = 1

_LEG_FIELDS = ("world_size", "even", "batch_size", "max_tokens", "drop_last", "steps")
_OPTIONAL_MARKS = dict.fromkeys(("seed", "buffer_bytes", "lengths", "pack"))
_MEANINGS = {
    "files": "the files, or their order",
    "filter": "the rows that filter= keeps",
    "table": "the table's contents",
    "mixed sources": "the sources of mix()",
    "mixed rows": "the rows that mix() takes from each source",
    "seed": "the seed of .shuffle()",
    "buffer_bytes": "the buffer_bytes of .shuffle()",
    "sizes": "the sizes of the row groups, which depend on the columns that are read",
    "lengths": "the row lengths that by= or .pack() goes by",
    "pack": "the length and overflow of .pack()",
}


def encode(position: Position, fingerprint: Mapping[str, Any]) -> dict[str, Any]:
    legs = position.to_json()["taken"]
    return {
        "version": VERSION,
        "fingerprint": {**_OPTIONAL_MARKS, **fingerprint},
        "epoch": position.epoch,
        "taken": {field: [leg[field] for leg in legs] for field in _LEG_FIELDS},
    }


def decode(state: Any, fingerprint: Mapping[str, Any]) -> Position:
    if not isinstance(state, Mapping) or not isinstance(state.get("fingerprint"), Mapping):
        raise ValueError(
            "This is not the state of a torch_ragged pipe, as state_dict() returns it."
        )
    if state.get("version") != VERSION:
        raise ValueError(
            f"This state has format {state.get('version')!r}, and this release reads format "
            f"{VERSION}. Upgrade torch_ragged."
        )
    _check_same(state["fingerprint"], fingerprint)
    return Position.from_json({**state, "taken": _legs(state.get("taken"))})


def _check_same(saved: Mapping[str, Any], fingerprint: Mapping[str, Any]) -> None:
    differences = [
        f"{_MEANINGS.get(key, repr(key))}: {saved.get(key)!r} then, {fingerprint.get(key)!r} now"
        for key in {**fingerprint, **saved}
        if saved.get(key) != fingerprint.get(key)
    ]
    if differences:
        raise ValueError(
            "This state was saved from other data or another order, so it would repeat and skip "
            f"rows. What differs: {'; '.join(differences)}. Build the pipe as it was, or start an "
            "epoch afresh with set_epoch()."
        )


def _legs(taken: Any) -> list[dict[str, Any]]:
    try:
        legs = zip(*(taken[field] for field in _LEG_FIELDS), strict=True)
        return [dict(zip(_LEG_FIELDS, leg, strict=True)) for leg in legs]
    except (KeyError, TypeError, ValueError):
        raise ValueError(
            "This state is damaged, or is not from state_dict(): taken must hold equally long "
            f"lists for {', '.join(_LEG_FIELDS)}."
        ) from None

"""The saved state: a position, and a fingerprint of the data and of its order."""

from collections.abc import Mapping
from typing import Any

from torch_ragged.plan.position import Position

VERSION = 1

_MEANINGS = {
    "seed": "the seed of .shuffle()",
    "buffer_bytes": "the buffer_bytes of .shuffle()",
    "sizes": "the sizes of the row groups, which depend on the columns that are read",
    "lengths": "the row lengths that by= or .pack() goes by",
    "pack": "the length and overflow of .pack()",
}


def encode(position: Position, fingerprint: Mapping[str, Any]) -> dict[str, Any]:
    return {"version": VERSION, "fingerprint": dict(fingerprint), **position.to_json()}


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
    saved = state["fingerprint"]
    differences = [
        _MEANINGS.get(key, f"the data ({key})")
        + f": {saved.get(key)!r} then, {fingerprint.get(key)!r} now"
        for key in {**fingerprint, **saved}
        if saved.get(key) != fingerprint.get(key)
    ]
    if differences:
        raise ValueError(
            "This state was saved from other data or another order, so it would repeat and skip "
            f"rows. What differs: {'; '.join(differences)}. Build the pipe as it was, or start an "
            "epoch afresh with set_epoch()."
        )
    return Position.from_json(dict(state))

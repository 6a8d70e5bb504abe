"""Helping with a name that was not found."""

import difflib
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

_MOST_LISTED = 30


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no known name is near."""
    nearest = difflib.get_close_matches(name, known, n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def first_names(names: Collection[Any]) -> str:
    more = ", ..." if len(names) > _MOST_LISTED else ""
    return ", ".join(map(repr, islice(names, _MOST_LISTED))) + more

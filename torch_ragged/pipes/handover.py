"""Getting a pass's ticket from the parent to its DataLoader workers."""

import os
import pickle
import tempfile
import weakref
from pathlib import Path

from torch_ragged.pipes.passes import Ticket

_KEPT = 8  # several loaders may be starting passes over one pipe at once


class Handover:
    """New workers find the ticket in their copy of this object.

    Persistent ones have an old copy, so for them it is also kept in a small file. `token` is any
    value that the parent and the workers of one pass agree on.
    """

    def __init__(self) -> None:
        self._tickets: dict[int, Ticket] = {}
        self._path: Path | None = None
        self._owner: tuple[int, int] | None = None

    def offer(self, token: int, ticket: Ticket, persistent: bool) -> None:
        others = [item for item in self._tickets.items() if item[0] != token]
        self._tickets = dict([*others[-_KEPT:], (token, ticket)])
        if self._owner != (os.getpid(), id(self)):  # a copy must not write to its original's file
            self._path = self._create() if persistent else None
        if self._path:
            draft = self._path.with_suffix(".new")
            draft.write_bytes(pickle.dumps(self._tickets))
            draft.replace(self._path)

    def take(self, token: int | None) -> Ticket | None:
        tickets = pickle.loads(self._path.read_bytes()) if self._path else self._tickets
        return None if token is None else tickets.get(token)

    def _create(self) -> Path:
        path = Path(tempfile.mkdtemp(prefix="torch_ragged-"), "tickets")
        self._owner = os.getpid(), id(self)
        weakref.finalize(self, _remove, path, os.getpid())
        return path


def _remove(path: Path, pid: int) -> None:
    if os.getpid() == pid:
        path.unlink(missing_ok=True)
        path.parent.rmdir()

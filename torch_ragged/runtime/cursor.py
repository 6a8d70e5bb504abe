"""Serving the pieces of one row group from a single reading of it."""

import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import IO

from torch_ragged.io.source import Source
from torch_ragged.plan.pieces import Pieces
from torch_ragged.table import Table, compacted

CHUNK_BYTES = 8 << 20
_CHUNKS_WHEN_PAUSED = 4  # a paused reader holds on to nearly three times its last chunk
_SMALLEST_CHUNK_BYTES = 512 << 10

Piece = tuple[int, int]  # first row, last row + 1


class Cursor:
    """`pieces` do not overlap, and each is fetched once, by one thread at a time.

    Parquet can only be read forwards. Pieces that are passed before their turn wait in a temporary
    file, which lets a small buffer draw on all of a large group.
    """

    def __init__(
        self,
        source: Source,
        group: int,
        columns: Sequence[str],
        pieces: Collection[Piece],
        row_bytes: float,
    ) -> None:
        self._unread = deque(sorted(pieces))
        self._row, stop = self._unread[0][0], self._unread[-1][1]
        largest = max(last - first for first, last in pieces)
        nbytes = int(largest * row_bytes) + 1
        chunks = -(-nbytes // CHUNK_BYTES)
        if len(pieces) > 1:
            chunks = max(chunks, min(_CHUNKS_WHEN_PAUSED, nbytes // _SMALLEST_CHUNK_BYTES))
        self._tables = source.read(group, columns, self._row, stop, -(-largest // chunks))
        self._rest: Table | None = None  # decoded, from `_row` on
        self._spill: IO[bytes] | None = None
        self._spilled: dict[Piece, int] = {}

    def fetch(self, piece: Piece, check: Callable[[], None]) -> Iterator[Table]:
        """`check` is called between chunks, and raises to give up."""
        if piece in self._spilled:
            yield from self._load(piece)
        else:
            while (passed := self._unread.popleft()) != piece:
                self._save(passed, [compacted(table) for table in self._read(passed, check)])
            yield from self._read(piece, check)
        if not self._unread:
            self._close_reader()

    @property
    def is_spent(self) -> bool:
        return not self._unread and not self._spilled

    def close(self) -> None:
        self._close_reader()
        if self._spill:
            self._spill.close()

    def _close_reader(self) -> None:
        self._tables.close()  # type: ignore[attr-defined]
        self._rest = None

    def _read(self, piece: Piece, check: Callable[[], None]) -> Iterator[Table]:
        start, stop = piece
        while self._row < stop:
            check()
            table = self._rest or next(self._tables)
            first, last = max(start - self._row, 0), min(stop - self._row, len(table))
            self._rest = table[last:] if last < len(table) else None
            self._row += last
            if first < last:
                yield table if last - first == len(table) else table[first:last]

    def _save(self, piece: Piece, tables: list[Table]) -> None:
        try:
            self._spill = self._spill or tempfile.TemporaryFile()  # noqa: SIM115
            self._spilled[piece] = self._spill.seek(0, 2)
            pickle.dump(tables, self._spill, protocol=5)
            self._spill.flush()
        except OSError as error:
            error.add_note(
                "Shuffling a row group larger than the buffer keeps it in a temporary file, here "
                f"under {tempfile.gettempdir()}. Point TMPDIR at a disk with room, raise "
                "shuffle(buffer_bytes=...), or save the data in smaller row groups."
            )
            raise

    def _load(self, piece: Piece) -> list[Table]:
        assert self._spill
        self._spill.seek(self._spilled.pop(piece))
        return pickle.load(self._spill)


class SmallGroups:
    """Several whole groups that follow one another in a window, fetched like one piece."""

    is_spent = True

    def __init__(self, source: Source, pieces: Pieces, columns: Sequence[str]) -> None:
        self._source, self._pieces, self._columns = source, pieces, columns

    def fetch(self, piece: Piece, check: Callable[[], None]) -> Iterator[Table]:
        groups, rows = self._pieces.group.tolist(), self._pieces.stop.tolist()
        return filter(len, self._source.read_small(groups, rows, self._columns))

    def close(self) -> None:
        """Nothing stays open."""

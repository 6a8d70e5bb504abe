"""Large requests for a reader that asks for one small page at a time."""

import bisect
import io
from collections.abc import Callable, Iterable


class Blocks(io.RawIOBase):
    """A file that keeps one block for each column chunk, and never fetches past a chunk's end.

    pyarrow's own buffer falls back to a request for each page when pages are small.
    """

    def __init__(
        self, fetch: Callable[[int, int], bytes], size: int, ends: Iterable[int], block_bytes: int
    ) -> None:
        self._fetch, self._size, self._block_bytes = fetch, size, block_bytes
        self._ends = sorted(ends)
        self._held: dict[int, tuple[int, bytes]] = {}
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = (0, self._at, self._size)[whence] + offset
        return self._at

    def read(self, size: int = -1) -> bytes:
        chunk = min(bisect.bisect_right(self._ends, self._at), len(self._ends) - 1)
        start, block = self._held.get(chunk, (0, b""))
        data = block[self._at - start : self._at - start + size] if start <= self._at else b""
        if missing := size - len(data):
            start = self._at + len(data)
            ahead = min(self._block_bytes, self._ends[chunk] - start)
            block = self._fetch(max(missing, ahead), start)
            self._held[chunk] = start, block
            data += block[:missing]
        self._at += len(data)
        return data

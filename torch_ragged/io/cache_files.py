"""The files of a cache on disk. docs/cache.md states the format.

A column is a few named, flat buffers. A file appears under its name only once it is whole.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from torch_ragged.io.checksum import checksum

FORMAT = 1  # also goes up if a release decodes the same files to other values

_DRAFT = ".torch_ragged-draft-"


class CacheFolder:
    """The cached columns of one version of a source. `key` names a column and its type."""

    def __init__(self, root: Path, version: str) -> None:
        # Readers of Parquet skip names that start with _, so it may lie among the data.
        self.path = root / f"_torch_ragged-{FORMAT}-{_digest(version)}"

    def read(self, key: str) -> dict[str, np.ndarray] | None:
        """The column's buffers, mapped. None if its file is missing, damaged or another's."""
        try:
            buffers, marks = _mapped(self._file(key))
            modified = self._file(key).stat().st_mtime_ns
        except (FileNotFoundError, pa.ArrowException, ValueError):
            return None
        except OSError as error:
            if error.errno:  # pyarrow reports some damage as an OSError without a number
                raise
            return None
        if not marks.items() >= self._marks(key).items():
            return None
        # Reading all of a large cache would hold up every rank's start, so only if it was touched.
        is_untouched = marks.get(b"mtime_ns") == b"%d" % modified
        if is_untouched or marks.get(b"crc32") == checksum(buffers.values()).encode():
            return buffers
        return None

    @contextlib.contextmanager
    def writing(self) -> Iterator["Draft"]:
        """Waits for any other writer. The system frees the lock of one that is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        with open(self.path / "lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                for abandoned in self.path.glob(f"{_DRAFT}*"):
                    shutil.rmtree(abandoned, ignore_errors=True)
                with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=self.path) as scratch:
                    yield Draft(self, Path(scratch))
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # a forked child would keep it through `close`

    def _file(self, key: str) -> Path:
        return self.path / f"{_digest(key)}.arrow"

    def _marks(self, key: str) -> dict[bytes, bytes]:
        return {b"cache": self.path.name.encode(), b"column": key.encode()}


class Draft:
    """Arrow needs a buffer's length before its bytes, so they first gather in a plain file."""

    def __init__(self, folder: CacheFolder, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch

    def append(self, key: str, buffer: str, parts: Sequence[np.ndarray]) -> None:
        with open(self._spool(key, buffer), "ab") as spool:
            spool.writelines(part.data for part in parts)

    def publish(self, key: str, dtypes: Mapping[str, np.dtype]) -> None:
        lists = {name: _as_one_list(self._spool(key, name), dtypes[name]) for name in dtypes}
        modified = (int(time.time()) - 1) * 10**9  # in the past, so any later write differs
        crc = checksum(one.values.to_numpy() for one in lists.values()).encode()
        marks = self._folder._marks(key) | {b"crc32": crc, b"mtime_ns": b"%d" % modified}
        batch = pa.record_batch(lists, metadata=marks)
        whole = self._scratch / "whole"
        with pa.OSFile(str(whole), "wb") as sink:
            with pa.ipc.new_file(sink, batch.schema) as writer:
                writer.write_batch(batch)
            os.fsync(sink.fileno())
        os.utime(whole, ns=(modified, modified))
        whole.replace(self._folder._file(key))
        for name in dtypes:
            self._spool(key, name).unlink()

    def _spool(self, key: str, buffer: str) -> Path:
        return self._scratch / f"{_digest(key)}.{buffer}"


def _as_one_list(spool: Path, dtype: np.dtype) -> pa.Array:
    with pa.memory_map(str(spool)) as file:
        data = file.read_buffer()
    count = data.size // dtype.itemsize
    items = pa.Array.from_buffers(pa.from_numpy_dtype(dtype), count, [None, data])
    return pa.LargeListArray.from_arrays([0, count], items)


def _mapped(path: Path) -> tuple[dict[str, np.ndarray], dict[bytes, bytes]]:
    with pa.memory_map(str(path)) as file:  # the mapping lives as long as its arrays
        batch = pa.ipc.open_file(file).get_batch(0)
    batch.validate(full=True)
    if not all(map(pa.types.is_large_list, batch.schema.types)):
        raise ValueError("not a cache file")
    buffers = {name: batch[name].values.to_numpy() for name in batch.schema.names}
    return buffers, batch.schema.metadata or {}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]

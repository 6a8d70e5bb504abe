"""`.cache(dir=...)`: columns in memory-mapped files, shared by processes and kept across runs."""

import contextlib
import errno
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch_ragged.io.cache_files import CacheFolder, Draft
from torch_ragged.io.source import Source
from torch_ragged.runtime.caches.base import Cache
from torch_ragged.runtime.caches.buffers import assemble, buffer_dtypes, decode
from torch_ragged.runtime.caches.room import size
from torch_ragged.schema import dtype_name


class DiskCache(Cache):
    def __init__(self, source: Source, root: Path) -> None:
        super().__init__(source)
        self._folder = CacheFolder(root, source.version())

    def _fill(self, columns: Sequence[str]) -> dict[str, Any]:
        found = self._map(columns)
        if len(found) == len(columns):  # so a finished cache may be read-only
            return found
        # An array in a table may have been written to since, and would be filed as its old self.
        self._folder = CacheFolder(self._folder.path.parent, self._source.version())
        with self._folder.writing() as draft:
            found |= self._map([n for n in columns if n not in found])  # another rank's work
            if missing := [name for name in columns if name not in found]:
                self._write(missing, draft)
                found |= self._map(missing)
        if len(found) < len(columns):
            raise OSError(f"The cache in {str(self._folder.path)!r} changed as it was written.")
        return found

    def _map(self, columns: Sequence[str]) -> dict[str, Any]:
        """Those of the columns that have a sound file."""
        found = {}
        for name in columns:
            if (buffers := self._folder.read(self._key(name))) is not None:
                with contextlib.suppress(ValueError):
                    found[name] = assemble(self.schema[name], self._rows.num_rows, buffers)
        return found

    def _write(self, columns: Sequence[str], draft: Draft) -> None:
        sizes = [self._estimate([name]) for name in columns]
        needed = sum(sizes) + max(sizes)  # a column is there twice as it becomes an Arrow file
        advice = (
            f"Writing the cache in {str(self._folder.path.parent)!r} needs about {size(needed)}, "
            f"and {size(free := shutil.disk_usage(self._folder.path).free)} was free. Make room, "
            "pass another dir=, or read fewer columns."
        )
        if needed > free:
            raise OSError(errno.ENOSPC, advice)
        try:
            with contextlib.closing(decode(self._source, columns)) as steps:
                for additions in steps:
                    for (name, buffer), parts in additions.items():
                        draft.append(self._key(name), buffer, parts)
            for name in columns:
                draft.publish(self._key(name), buffer_dtypes(self.schema[name]))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                error.add_note(advice)
            raise

    def _key(self, name: str) -> str:
        field = self.schema[name]
        return json.dumps([name, dtype_name(field.dtype), field.depth, field.shape, field.unit])

"""Where files live: a local disk, or any file system of pyarrow or fsspec."""

import copy
import os
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import fs

_NATIVE_SCHEMES = {"s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs"}
_URL = re.compile(r"([a-zA-Z][\w+.-]+)://([^/?]*)(.*?)(\?\w+=.*)?", re.DOTALL)
# What fsspec's file systems call the fields that change when a file is overwritten.
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "mtime", "created")

Stamp = tuple[int, str]  # a file's size, and a mark that changes when it is rewritten


class _FsspecHandler(fs.FSSpecHandler):
    def open_input_file(self, path: str) -> pa.NativeFile:
        # fsspec reads ahead by default, into columns that nobody wants.
        return pa.PythonFile(self.fs.open(path, mode="rb", cache_type="none"), mode="r")


class Store:
    """A file system that is safe to use after a fork."""

    def __init__(self, filesystem: Any, scheme: str = "") -> None:
        if type(getattr(filesystem, "handler", None)) is fs.FSSpecHandler:
            filesystem = filesystem.handler.fs
        if not (isinstance(filesystem, fs.FileSystem) or hasattr(filesystem, "_strip_protocol")):
            raise TypeError(
                f"filesystem must be a pyarrow or fsspec file system, not {type(filesystem)}"
            )
        self.is_local = isinstance(filesystem, fs.LocalFileSystem)
        self._given, self._scheme = filesystem, scheme
        self._by_process = {os.getpid(): filesystem}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self._given, self._scheme)

    @property
    def _client(self) -> Any:
        """A forked child must not talk over its parent's connections."""
        if (pid := os.getpid()) not in self._by_process:
            given = self._given
            native = isinstance(given, fs.FileSystem) and not isinstance(given, fs.PyFileSystem)
            renew = copy.deepcopy if native else copy.copy
            self._by_process[pid] = renew(given)
        return self._by_process[pid]

    @property
    def filesystem(self) -> fs.FileSystem:
        client = self._client
        if isinstance(client, fs.FileSystem):
            return client
        return fs.PyFileSystem(_FsspecHandler(client))

    def normalize(self, path: str) -> str:
        if self.is_local:
            return os.path.abspath(os.path.expanduser(path.removeprefix("file://")))
        if isinstance(self._given, fs.FileSystem):
            return path.split("://", 1)[-1].rstrip("/")
        return str(self._given._strip_protocol(path))

    def label(self, path: str) -> str:
        """The path as messages show it."""
        if self.is_local:
            return repr(path)
        prefix = f"{self._scheme}://" if self._scheme and "://" not in path else ""
        return repr(without_secrets(prefix + path))

    def contents(self, folder: str, *, recursive: bool = False) -> Iterator[fs.FileInfo]:
        if not self.is_local:
            selector = fs.FileSelector(folder, allow_not_found=True, recursive=recursive)
            infos = self.filesystem.get_file_info(selector)
            yield from (info for info in infos if info.path.rstrip("/") != folder)
        elif os.path.isdir(folder):
            # pyarrow's listing leaves out broken links, which stand for missing data.
            for entry in list(os.scandir(folder)):
                if not entry.is_dir():
                    size = entry.stat().st_size if entry.is_file() else None
                    yield fs.FileInfo(entry.path, fs.FileType.File, size=size)
                    continue
                yield fs.FileInfo(entry.path, fs.FileType.Directory)
                if recursive:
                    yield from self.contents(entry.path, recursive=True)

    def open(self, path: str) -> tuple[pa.NativeFile, Stamp]:
        if self.is_local:
            stamp = self.stamp(path)
            return pa.OSFile(path), stamp
        handle, client = self.filesystem.open_input_file(path), self._client
        if not isinstance(client, fs.FileSystem):
            info = client.info(path)
            mark = next((info[key] for key in _VERSION_KEYS if info.get(key)), None)
        elif not (mark := handle.metadata().get("ETag")):
            mark = client.get_file_info(path).mtime_ns
        return handle, (handle.size(), str(mark))

    def stamp(self, path: str) -> Stamp:
        if self.is_local:
            status = os.stat(path)
            return status.st_size, str(status.st_mtime_ns)
        handle, stamp = self.open(path)
        handle.close()
        return stamp


def locate(places: list[str], filesystem: Any) -> list[tuple[Store, str]]:
    """Each path or URL's store, and its path there. URLs of one bucket share a client."""
    default = Store(fs.LocalFileSystem() if filesystem is None else filesystem)
    stores: dict[Any, tuple[Store, str]] = {}
    located = []
    for place in places:
        url = _URL.fullmatch(place)
        if filesystem is not None or url is None or url[1] == "file":
            located.append((default, default.normalize(place)))
        elif url[1] in _NATIVE_SCHEMES:
            # Only the bucket goes through the URL parser, which refuses spaces and globs.
            bucket = f"{url[1]}://{url[2]}{url[4] or ''}"
            if bucket not in stores:
                client, root = fs.FileSystem.from_uri(bucket)
                stores[bucket] = Store(client, url[1]), root.rstrip("/")
            store, root = stores[bucket]
            located.append((store, root + url[3].rstrip("/")))
        else:
            import fsspec

            client, path = fsspec.url_to_fs(place)
            located.append((stores.setdefault(client, (Store(client, url[1]), ""))[0], path))
    return located


def without_secrets(place: str) -> str:
    """A URL without the keys or signature that it may carry."""
    url = _URL.fullmatch(place)
    return place if url is None else f"{url[1]}://{url[2].rpartition('@')[2]}{url[3]}"

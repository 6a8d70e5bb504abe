"""From paths, folders, globs and URLs to a list of data files, with their hive keys."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from pyarrow.fs import FileInfo, FileType

from torch_ragged.io.stores import Store, locate

_GLOB = re.compile(r"[*?[]")
# Notes and checksums that lie beside data. Any other file must be Parquet: none is lost unseen.
_SIDECAR = re.compile(
    r"readme.*|licen[cs]e|manifest|thumbs\.db|desktop\.ini|.*_\$folder\$"
    r"|.*\.(md|rst|txt|html|json|ya?ml|toml|pbtxt|log|py|ipynb|sh|crc|md5|sha\d*|metadata)",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class File:
    store: Store
    path: str
    root: int  # how many characters of the path lead to the data set

    @property
    def label(self) -> str:
        return self.store.label(self.path)

    def keys(self, *, above_root: bool = False) -> dict[str, str | None]:
        """The `key=value` folders on the way from the data set's root, or from the very top."""
        folders = self.path[0 if above_root else self.root :].split("/")[:-1]
        pairs = (folder.partition("=") for folder in folders)
        return {
            unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, equals, value in pairs
            if key and equals
        }


def as_places(source: Any) -> list[str]:
    single = isinstance(source, str | bytes | os.PathLike) or not isinstance(source, Iterable)
    is_table = isinstance(source, Mapping) or hasattr(source, "__arrow_c_stream__")
    places = [source] if single or is_table else list(source)
    for place in places:
        if not isinstance(place, str | os.PathLike):
            raise TypeError(
                f"read_parquet takes a path, a URL or a list of them, not {type(place).__name__}. "
                "For data in memory, use from_table."
            )
    paths = [os.fspath(place) for place in places]
    if not paths or not all(paths):
        raise ValueError("read_parquet was given no path. Pass a file, a folder, a glob or a URL.")
    return sorted(paths) if isinstance(source, set | frozenset) else paths


def discover(places: list[str], filesystem: Any) -> list[File]:
    """The files of each place in turn. Those of a folder or glob are sorted by path."""
    found, roots = [], []
    located = locate(places, filesystem)
    for store, path in located:
        # Asking about each file of a long remote list would take a request apiece.
        plain = len(located) > 64 and path.endswith(".parquet") and not _GLOB.search(path)
        root, paths = _expand(store, path, plain and not store.is_local)
        found += [(store, path) for path in paths]
        roots.append(root.split("/"))
    root = "/".join(os.path.commonprefix(roots))  # noqa: RUF071 (these are lists of folders)
    return [File(store, path, len(root)) for store, path in found]


def _expand(store: Store, path: str, is_file: bool) -> tuple[str, list[str]]:
    kind = FileType.File if is_file else store.filesystem.get_file_info(path).type
    if kind == FileType.File:
        return path.rpartition("/")[0], [path]
    if kind == FileType.Directory:
        root, paths = path, set(_folder(store, path))
    elif _GLOB.search(path):
        parts = path.split("/")
        fixed = next(at for at, part in enumerate(parts) if _GLOB.search(part))
        root, paths = "/".join(parts[:fixed]) or "/" * path.startswith("/"), set()
        for info in _matches(store, root, parts[fixed:]):
            if info.type == FileType.Directory:
                paths.update(_folder(store, info.path))
            elif _is_data(info):
                paths.add(info.path)
    else:
        raise FileNotFoundError(f"There is no file or folder {store.label(path)}. Check the path.")
    if not paths:
        raise FileNotFoundError(
            f"Found no Parquet files at {store.label(path)}. Check the path; "
            "names that start with '_' or '.' are skipped."
        )
    return root, sorted(paths)


def _matches(store: Store, folder: str, pattern: list[str]) -> Iterator[FileInfo]:
    first, *rest = pattern
    if first == "**" and rest:
        yield from _matches(store, folder, rest)
    for info in store.contents(folder):
        name = info.base_name
        if _is_hidden(name) and first[0] not in "_.":
            continue
        if name == first or fnmatch.fnmatchcase(name, first):
            if not rest:
                yield info
            elif info.type == FileType.Directory:
                yield from _matches(store, info.path, pattern if first == "**" else rest)


def _folder(store: Store, folder: str) -> Iterator[str]:
    for info in store.contents(folder, recursive=True):
        below = info.path.removeprefix(folder).strip("/").split("/")
        if below[-2:-1] == ["_delta_log"] and info.extension == "json":
            _check_delta_log(store, info.path)
        if info.type != FileType.Directory and not any(map(_is_hidden, below)) and _is_data(info):
            yield info.path


def _check_delta_log(store: Store, path: str) -> None:
    with store.filesystem.open_input_file(path) as log:
        if re.search(rb'(?m)^\{\s*"remove"', log.read()):
            raise ValueError(
                f"{store.label(path)} belongs to a Delta table that has replaced some files, so "
                "the folder holds stale rows. Pass the current files: DeltaTable(...).file_uris()."
            )


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_data(info: FileInfo) -> bool:
    if info.extension == "parquet":
        return True
    is_marker = info.size == 0 and not info.extension
    return not (is_marker or _SIDECAR.fullmatch(info.base_name))

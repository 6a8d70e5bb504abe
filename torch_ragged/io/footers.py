"""Opening a Parquet file: its footer, its layout, and errors that name it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from torch_ragged.io.files import File
from torch_ragged.io.leaves import Leaf, by_name, leaves_of

_TAIL_BYTES = 64 * 1024  # one request nearly always holds the whole footer
_REWRITE = "Write or copy it again, or leave it out."


class Layout:
    """The columns of all files that have one schema, and the physical columns behind each."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        stored: list[Leaf] = []
        self.physical: dict[str, range] = {}
        self.physical_of_whole: dict[str, range] = {}
        for column in schema:
            leaves = leaves_of(column)
            whole = range(len(stored), len(stored) + len(leaves))
            self.physical_of_whole[column.name] = whole
            for index, leaf in zip(whole, leaves, strict=True):
                # pyarrow can't load just a part of an extension type.
                self.physical[leaf.name] = whole if leaf.extension else range(index, index + 1)
            stored += leaves
        self.leaves = by_name(stored)

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self.schema,)


def open_reader(
    source: pa.NativeFile, pre_buffer: bool = False, **options: Any
) -> pq.ParquetReader:
    """`ParquetFile` less its table of column paths, which is slow to build for wide files."""
    reader = pq.ParquetReader()
    reader.open(
        source,
        pre_buffer=pre_buffer,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
        **options,
    )
    return reader


def read_footer(file: File, handle: pa.NativeFile, size: int) -> tuple[pq.ParquetReader, bytes]:
    """A reader that knows only the footer, and a digest of the last bytes. Closes the handle."""
    length = min(size, _TAIL_BYTES)
    tail = handle.read_at(length, size - length) if size else b""
    if tail.endswith(b"PARE"):
        raise ValueError(_encrypted(file))
    needed = int.from_bytes(tail[-8:-4], "little") + 8
    if not tail.endswith(b"PAR1") or needed > size:
        head = handle.read_at(min(size, 64), 0) if size else b""
        raise ValueError(f"{file.label} {_diagnosis(head)}")
    if needed > length:
        tail = handle.read_at(needed - length, size - needed) + tail
    held = pa.BufferReader(tail)
    reader = planner = open_reader(held, pre_buffer=True)
    if len(tail) < size:
        planner = open_reader(handle, pre_buffer=True, metadata=reader.metadata)
    held.close()
    handle.close()
    _check_footer(planner)
    return reader, hashlib.sha256(tail).digest()[:16]


def statistics(footer: pq.FileMetaData, group: int, column: int) -> pq.Statistics | None:
    """None also for a chunk whose type is damaged, since pyarrow would abort the process."""
    chunk = footer.row_group(group).column(column)
    is_sound = chunk.physical_type == footer.schema.column(column).physical_type
    return chunk.statistics if is_sound else None


@contextmanager
def naming(file: File, column: str | None = None) -> Iterator[None]:
    """pyarrow's errors do not say which file they are about."""
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(
            f"{file.label} is not there, or was removed while it was being read. "
            "Check the path, and leave the files in place until the job ends."
        ) from None
    except MemoryError:
        raise
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
        reason = " ".join("".join(c if c.isprintable() else " " for c in str(error)).split())
        if "crypt" in reason.lower().replace(file.path.lower(), ""):
            raise ValueError(_encrypted(file)) from error
        if reason.startswith("Expected all lists to be of size"):
            reason += ". Older releases of pyarrow can't read a null fixed-size list: upgrade it"
        what = file.label if column is None else f"column {column!r} of {file.label}"
        raise OSError(
            f"Could not read {what}: {reason.rstrip('.')}. "
            "If the file is damaged, write or copy it again, or leave it out."
        ) from error


def _check_footer(planner: pq.ParquetReader) -> None:
    """Asking pyarrow about a damaged or encrypted column chunk aborts the process.

    Planning a read looks at the same things but raises. Its file is closed, so no read follows.
    """
    footer = planner.metadata
    groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
    with suppress(ValueError):  # "closed file"; a fault in the footer is an OSError
        planner.read_row_groups(
            [at for at, group in enumerate(groups) if group.num_rows], use_threads=False
        )
    # Some writers get the total wrong, so it counts only if a column also has values to spare.
    if sum(group.num_rows for group in groups) < footer.num_rows and any(
        group.num_rows < 1 or group.column(0).num_values > group.num_rows for group in groups
    ):
        raise OSError("its footer's row counts disagree")


def _encrypted(file: File) -> str:
    return f"{file.label} is encrypted, which is not supported. Read a decrypted copy."


def _diagnosis(head: bytes) -> str:
    if not head:
        return f"is empty (0 bytes), so its writer did not finish. {_REWRITE}"
    if head.startswith(b"PAR1"):
        return f"is truncated or still being written: it has no Parquet footer. {_REWRITE}"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not a Parquet file. Fetch the data with `git lfs pull`."
    return "is not a Parquet file. Move it away, or choose the files with a glob like '*.parquet'."

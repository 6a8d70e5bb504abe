"""Decoding a stretch of one row group, a few MB at a time."""

from collections.abc import Generator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from torch_ragged.io.blocks import Blocks
from torch_ragged.io.footers import naming, open_reader
from torch_ragged.io.index import Entry, Index
from torch_ragged.io.stores import Stamp

_CHUNK_BYTES = 8 * 2**20
_CHUNK_BYTES_PER_COLUMN = 64 * 1024  # so that wide tables are not all overhead
_MOST_GROWTH = 32  # from one chunk to the next
_BUFFER_BYTES = 64 * 1024
_BLOCK_BYTES = 4 * 2**20  # held for each column of a remote file


def decode(
    index: Index,
    entry: Entry,
    group: int,
    physical: Sequence[int],
    rows: range,
    chunk_rows: int,
    row_bytes: float,
) -> Generator[tuple[int, pa.RecordBatch | None], None, None]:
    """Batches that cover `rows`, each with its first row. None marks progress while skipping."""
    file = entry.file
    with naming(file):
        handle, stamp = file.store.open(file.path)
    with handle:
        _check(entry, stamp)
        with naming(file):
            reader = _reader(index, entry, handle, group, physical)
        budget = _CHUNK_BYTES + _CHUNK_BYTES_PER_COLUMN * len(physical)
        at = 0
        while at < rows.stop:
            wanted = rows.start - at if at < rows.start else min(chunk_rows, rows.stop - at)
            size = max(1, min(wanted, int(budget / max(row_bytes, 1))))
            if at == 0:
                batches = reader.iter_batches(size, [group], physical, use_threads=False)
            reader.set_batch_size(size)
            try:
                batch = next(batches, None)
                if batch is None:
                    raise OSError(f"a row group ends after {at} of {entry.rows[group]} rows")
            except (OSError, pa.ArrowException) as error:
                _check_unchanged(entry)
                with naming(file, _failing_column(reader, group, physical, at + size, size)):
                    raise error
            if file.store.is_local:  # bytes read after a change would decode to anything
                _check_unchanged(entry)
            first, at = at, at + batch.num_rows
            if at < rows.stop:  # rows may be longer than was thought, or than these few are
                seen = batch.get_total_buffer_size() / max(batch.num_rows, 1)
                row_bytes = max(seen, row_bytes / _MOST_GROWTH)
            if at <= rows.start:
                yield first, None
            elif first < rows.start or at > rows.stop:
                start = max(first, rows.start)
                yield start, batch.slice(start - first, min(at, rows.stop) - start)
            else:
                yield first, batch


def decode_together(
    index: Index, places: Sequence[tuple[Entry, int]], physical: Sequence[int]
) -> pa.RecordBatch:
    """Small local groups of one layout as one batch. Errors here do not name their file."""
    tables = []
    for entry, group in places:
        with pa.OSFile(entry.file.path) as handle:
            reader = open_reader(handle, metadata=index.footer(entry.file, handle))
            tables.append(reader.read_row_groups([group], physical, use_threads=False))
        _check(entry, entry.file.store.stamp(entry.file.path))
        if len(tables[-1]) != entry.rows[group]:
            raise OSError("a row group's rows are not as many as its footer says")
    (batch,) = pa.concat_tables(tables).combine_chunks().to_batches()
    return batch


def _reader(
    index: Index, entry: Entry, handle: pa.NativeFile, group: int, physical: Sequence[int]
) -> pq.ParquetReader:
    footer = index.footer(entry.file, handle)
    if entry.file.store.is_local:
        is_small = entry.stamp[0] <= _BUFFER_BYTES  # a buffer would outweigh the whole column
        return open_reader(handle, metadata=footer, buffer_size=0 if is_small else _BUFFER_BYTES)
    chunks = list(map(footer.row_group(group).column, physical))
    if sum(chunk.total_compressed_size for chunk in chunks) <= _BLOCK_BYTES * len(chunks):
        return open_reader(handle, metadata=footer, pre_buffer=True)  # neighbours share a request

    def fetch(size: int, start: int) -> bytes:
        data = handle.read_at(size, start)
        _check_unchanged(entry)
        return data

    ends = [
        (c.dictionary_page_offset or c.data_page_offset) + c.total_compressed_size for c in chunks
    ]
    blocks = pa.PythonFile(Blocks(fetch, entry.stamp[0], ends, _BLOCK_BYTES), mode="r")
    return open_reader(blocks, metadata=footer, buffer_size=_BUFFER_BYTES)


def _check_unchanged(entry: Entry) -> None:
    with naming(entry.file):
        stamp = entry.file.store.stamp(entry.file.path)
    _check(entry, stamp)


def _check(entry: Entry, stamp: Stamp) -> None:
    if stamp != entry.stamp:
        raise OSError(
            f"{entry.file.label} has changed since read_parquet opened it. Leave the files as they "
            "are until the job ends, or call read_parquet again to see the new data."
        )


def _failing_column(
    reader: pq.ParquetReader, group: int, physical: Sequence[int], rows: int, size: int
) -> str | None:
    """pyarrow does not say which column is damaged, so decode each alone as far as the failure."""
    for column in physical:
        try:
            seen = 0
            for batch in reader.iter_batches(size, [group], [column], use_threads=False):
                if (seen := seen + batch.num_rows) >= rows:
                    break
        except (OSError, pa.ArrowException):
            return str(reader.column_paths[column][0])
    return None

"""What a careful engineer writes: shuffle each row group with Arrow, pad with NumPy."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from benchmarks.cases import Batch, Contender, Epoch, Job, Task

NAME = "by hand"
CORES = len(os.sched_getaffinity(0))


def pad_left(values: np.ndarray, offsets: np.ndarray, width: int) -> np.ndarray:
    source = offsets[1:, None] + np.arange(-width, 0, dtype=offsets.dtype)
    real = source >= offsets[:-1, None]
    out = np.zeros(source.shape + values.shape[1:], values.dtype)
    out[real] = values[source[real]]
    return out


def tensors(task: Task, table: pa.Table | pa.RecordBatch) -> Batch:
    """One batch of Arrow data as the task's tensors. Every peer ends in this."""
    batch = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if isinstance(column, pa.ChunkedArray):
            column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if not (pa.types.is_list(column.type) or pa.types.is_large_list(column.type)):
            batch[name] = torch.tensor(column.to_numpy())
            continue
        values, offsets = column.values.to_numpy(), column.offsets.to_numpy()
        if width := task.max_len:
            if not task.fixed_width:
                width = min(width, int(np.diff(offsets).max()))
            batch[name] = torch.from_numpy(pad_left(values, offsets, width))
        else:
            batch[f"{name}__values"] = torch.tensor(values[offsets[0] : offsets[-1]])
            batch[f"{name}__offsets"] = torch.from_numpy(offsets - offsets[0])
    return batch


def shuffled(table: pa.Table) -> pa.Table:
    return table.take(np.random.permutation(len(table)))


class RowGroups(IterableDataset):
    def __init__(
        self,
        job: Job,
        arrange: Callable[[pa.Table], pa.Table] = shuffled,
        finish: Callable[[Task, pa.RecordBatch], Batch] = tensors,
    ) -> None:
        self.task, self.arrange, self.finish = job.task, arrange, finish
        self.groups = [(p, g) for p in job.files for g in range(pq.read_metadata(p).num_row_groups)]

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        for path, group in self.groups[worker.id :: worker.num_workers] if worker else self.groups:
            table = self.arrange(pq.ParquetFile(path).read_row_group(group))
            yield from map(partial(self.finish, self.task), table.to_batches(self.task.batch_size))


def by_hand(**steps: Any) -> Contender:
    return Contender(NAME, lambda job: RowGroups(job, **steps).__iter__)


def by_hand_in_workers(workers: int, **options: Any) -> Contender:
    def setup(job: Job) -> Epoch:
        return DataLoader(RowGroups(job), batch_size=None, num_workers=workers, **options).__iter__

    return Contender(NAME, setup)


def by_hand_scanning(files_at_once: int) -> Contender:
    """For small or distant files: Arrow's scanner reads many at once, a step ahead of the loop."""

    def setup(job: Job) -> Epoch:
        def read(files: np.ndarray) -> pa.Table:
            dataset = ds.dataset(files.tolist(), filesystem=job.filesystem)
            return shuffled(dataset.to_table(fragment_readahead=16))

        def epoch() -> Iterator[Batch]:
            files = np.random.permutation(job.files)
            with ThreadPoolExecutor(2) as pool:
                for table in pool.map(read, np.array_split(files, -(-len(files) // files_at_once))):
                    yield from map(
                        partial(tensors, job.task), table.to_batches(job.task.batch_size)
                    )

        return epoch

    return Contender(NAME, setup)


def _decode_only(job: Job) -> Epoch:
    """Not a loader: pyarrow decoding on every core, which bounds an epoch from Parquet."""
    groups = RowGroups(job).groups

    def decode(where: tuple[str, int]) -> Batch:
        table = pq.ParquetFile(where[0]).read_row_group(where[1], use_threads=False)
        return {"row_id": torch.tensor(table["row_id"].to_numpy())}

    def epoch() -> Iterator[Batch]:
        with ThreadPoolExecutor(CORES) as pool:
            yield from pool.map(decode, groups)

    return epoch


BY_HAND = by_hand()
DECODE_ONLY = Contender("pyarrow decoding alone", _decode_only, role="ceiling")

"""Daft, Ray Data and Hugging Face datasets. Each gives Arrow batches, finished as by hand."""

import logging
import os
from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from benchmarks.cases import Batch, Contender, Epoch, Job
from benchmarks.peers.by_hand import shuffled, tensors


def _daft(job: Job) -> Epoch:
    import daft

    def epoch() -> Iterator[Batch]:
        for block in daft.read_parquet(job.files).to_arrow_iter():
            table = pa.Table.from_batches([shuffled(block)])
            yield from map(partial(tensors, job.task), table.to_batches(job.task.batch_size))

    return epoch


def _ray(job: Job) -> Epoch:
    import ray

    os.environ.update(RAY_worker_niceness="0")  # the same priority as every other contender
    ray.init("local", include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    job.cleanup.callback(ray.shutdown)
    # The newer reader starts actors in every epoch, and on two cores took twice as long.
    ray.data.DataContext.get_current().use_datasource_v2 = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)

    def epoch() -> Iterator[Batch]:
        tables = ray.data.read_parquet(job.files, shuffle="files").iter_batches(
            batch_size=job.task.batch_size,
            batch_format="pyarrow",
            local_shuffle_buffer_size=job.row_group_rows,
        )
        return map(partial(tensors, job.task), tables)

    return epoch


def _hugging_face(job: Job, streaming: bool) -> Epoch:
    import datasets

    datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0  # or each streamed epoch sleeps for 5 s
    cache = str(job.scratch / "datasets")
    data = datasets.load_dataset(
        "parquet", data_files=job.files, split="train", streaming=streaming, cache_dir=cache
    ).with_format("arrow")
    options = {"buffer_size": job.row_group_rows} if streaming else {}
    finish = partial(tensors, job.task)
    return lambda: map(finish, data.shuffle(**options).iter(job.task.batch_size))


DAFT = Contender("Daft", _daft, needs=("daft",), calls_home=True)
# Ray gathers speed slowly, so a short pass would understate it.
RAY = Contender("Ray Data", _ray, needs=("ray.data",), calls_home=True, limit_s=12)
HF_STREAMING = Contender(
    "HF datasets, streaming", partial(_hugging_face, streaming=True), needs=("datasets",)
)
HF_CACHED = Contender(
    "HF datasets, cached", partial(_hugging_face, streaming=False), needs=("datasets",)
)

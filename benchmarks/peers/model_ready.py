"""How batches get ready for a model today: a collate function for SASRec, and TRL's packing."""

import random
from collections.abc import Iterator

import pyarrow.parquet as pq
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.cases import Batch, Contender, Epoch, Job, Task
from benchmarks.peers.by_hand import tensors
from benchmarks.workloads import LONGEST_DOCUMENT, NUM_ITEMS


class _Histories(Dataset):
    """Held in memory, so that it is timed on its per-row work alone."""

    def __init__(self, job: Job) -> None:
        table = pq.read_table(job.files, columns=["row_id", "item_id"])
        self.ids, self.histories = (column.to_pylist() for column in table.columns)
        self.max_len = job.task.max_len

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> tuple[int, list[int], list[int], list[int]]:
        history = self.histories[index]
        seen, recent, negatives = set(history), history[-self.max_len - 1 :], []
        while len(negatives) < len(recent) - 1:
            if (item := random.randrange(1, NUM_ITEMS)) not in seen:
                negatives.append(item)
        return self.ids[index], recent[:-1], recent[1:], negatives

    def collate(self, rows: list[tuple]) -> Batch:
        ids, *columns = zip(*rows, strict=True)
        batch = {"row_id": torch.tensor(ids)}
        for name, column in zip(["item_id", "target", "negatives"], columns, strict=True):
            batch[name] = torch.tensor([[0] * (self.max_len - len(row)) + row for row in column])
        return batch


def _per_row(job: Job) -> Epoch:
    data = _Histories(job)
    return DataLoader(data, job.task.batch_size, shuffle=True, collate_fn=data.collate).__iter__


def _trl(job: Job) -> Epoch:
    import datasets
    from trl.data_utils import pack_dataset

    data = datasets.Dataset(pq.read_table(job.files, columns=["input_ids"]))

    def epoch() -> Iterator[Batch]:
        packed = pack_dataset(data, LONGEST_DOCUMENT, strategy="bfd").with_format("arrow")
        return (tensors(Task(), table) for table in packed.iter(job.task.batch_size))

    return epoch


PER_ROW = Contender("per-row Dataset and collate", _per_row)
TRL = Contender("TRL pack_dataset", _trl, needs=("datasets", "trl.data_utils"))

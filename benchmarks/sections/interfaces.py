"""The ways to iterate a pipe in PyTorch."""

from torch.utils.data import DataLoader

from benchmarks.cases import Contender, Race, Section
from benchmarks.ours import chain, ours
from benchmarks.peers.by_hand import BY_HAND, by_hand_in_workers
from benchmarks.workloads import HISTORIES, LAST_50


def _loaders(workers: int) -> list[Contender]:
    return [
        ours(lambda job: DataLoader(chain(job), num_workers=workers), "DataLoader(pipe)"),
        ours(lambda job: chain(job).loader(num_workers=workers), "pipe.loader()"),
    ]


SECTION = Section(
    "interfaces",
    "Through each PyTorch interface",
    "The `histories` workload. Workers are started anew in each epoch.",
    "contenders",
    [
        Race("no workers", HISTORIES, LAST_50, [ours(chain, "the pipe"), *_loaders(0), BY_HAND]),
        Race("2 workers", HISTORIES, LAST_50, [*_loaders(2), by_hand_in_workers(2)]),
    ],
)

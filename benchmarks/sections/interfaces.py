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


_CONTENDERS = {
    "no workers": [ours(chain, "the pipe"), *_loaders(0), BY_HAND],
    "2 workers": [*_loaders(2), by_hand_in_workers(2)],
}

SECTION = Section(
    "interfaces",
    "Through each PyTorch interface",
    "On `histories`. Workers are started anew in each epoch, and their memory is not counted.",
    "contenders",
    [Race(name, HISTORIES, LAST_50, them, apart=True) for name, them in _CONTENDERS.items()],
)

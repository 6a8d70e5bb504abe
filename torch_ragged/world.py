"""This process's place among ranks and DataLoader workers, and its share of the machine."""

import contextlib
import os
from pathlib import Path

import torch.distributed as dist
from torch.utils.data import IterableDataset, get_worker_info

_MOST_THREADS = 32  # beyond this they only contend for the GIL


def process_group() -> tuple[int, int] | None:
    """(rank, world size), if torch.distributed is set up in this process."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return None


def rank_and_world() -> tuple[int, int]:
    if group := process_group():
        return group
    rank, world = os.environ.get("RANK"), int(os.environ.get("WORLD_SIZE") or 1)
    if world == 1:
        return 0, 1
    if not rank or not 0 <= int(rank) < world:
        raise RuntimeError(
            f"WORLD_SIZE is {world} but RANK is {int(rank) if rank else 'not set'}, so .shard() "
            "can't tell which rows are this process's. Set up torch.distributed first, or pass "
            "shard(rank, world_size)."
        )
    return int(rank), world


def is_first_rank() -> bool:
    group = process_group()
    return (group[0] if group else int(os.environ.get("RANK") or 0)) == 0


def local_ranks() -> int:
    """How many ranks share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE") or 1)


def worker_and_count() -> tuple[int, int]:
    """Among the workers that share a pass. Those of an indexed dataset each read whole pipes."""
    info = get_worker_info()
    if info and isinstance(info.dataset, IterableDataset):
        return info.id, info.num_workers
    return 0, 1


def in_sharing_worker() -> bool:
    return worker_and_count()[1] > 1


def default_threads() -> int:
    """The usable cores, shared among this machine's ranks and their workers."""
    workers = info.num_workers if (info := get_worker_info()) else 1
    sharers = local_ranks() * workers
    return max(1, min(_usable_cores() // sharers, _MOST_THREADS))


def _usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # no cgroup, or a quota of "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    return cores

"""How much memory there is for a cache, on this machine and in this container."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from torch_ragged.world import local_ranks

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# By controller: the files of the limit and of the use, and the prefix of the statistics.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_REMEDY = (
    "Use .cache(dir=...), which keeps one copy on disk for all of a machine's ranks, "
    "or read fewer columns."
)


def check_ram(more: int, in_all: int) -> None:
    """Refuse a cache of `in_all` bytes, of which this process has yet to fill `more`.

    Other ranks may have filled theirs or not, so their copies are set against all of the memory.
    """
    totals, frees = zip(*_limits(), strict=True)
    total, free = min(totals), min(frees)
    ranks = local_ranks()
    if more > free or ranks * in_all > total:
        copies = f" in each of {ranks} ranks, {size(ranks * in_all)} in all" if ranks > 1 else ""
        raise MemoryError(
            f"This cache needs about {size(in_all)} of RAM{copies}, and {size(free)} of "
            f"{size(total)} is free. {_REMEDY}"
        )


def size(nbytes: int) -> str:
    return f"{nbytes / 2**30:,.1f} GiB" if nbytes >= 2**30 else f"{nbytes / 2**20:,.1f} MiB"


def _limits() -> Iterator[tuple[int, int]]:
    """The total and the free bytes under each limit that holds. Cached files count as free."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    yield physical, physical
    with contextlib.suppress(OSError):  # not Linux
        machine = _numbers(_PROC / "meminfo")
        yield machine["MemTotal:"] << 10, machine["MemAvailable:"] << 10
        for line in (_PROC / "self/cgroup").read_text().splitlines():
            _, controller, own = line.split(":", 2)
            if controller in _CGROUP_FILES:
                for group in (Path(own), *Path(own).parents):
                    yield from _cgroup(_CGROUPS / controller / group.relative_to("/"), controller)


def _cgroup(folder: Path, controller: str) -> Iterator[tuple[int, int]]:
    *names, prefix = _CGROUP_FILES[controller]
    with contextlib.suppress(OSError, ValueError, KeyError):  # not mounted, or a limit of "max"
        limit, used = (int((folder / name).read_text()) for name in names)
        stats = _numbers(folder / "memory.stat")
        yield limit, limit - used + stats[f"{prefix}active_file"] + stats[f"{prefix}inactive_file"]


def _numbers(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}

"""`histories` onto a GPU, and the Triton kernels: `python -m benchmarks.gpu [--data DIR]`."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from benchmarks.cases import Batch, Contender, Epoch, Job, Race, Section
from benchmarks.cli import main
from benchmarks.ours import NAME, chain, ours, read
from benchmarks.peers.by_hand import CORES, DECODE_ONLY, by_hand_in_workers
from benchmarks.sections import ops
from benchmarks.workloads import HISTORIES, LAST_50


def _until_done(contender: Contender) -> Contender:
    """Its batches reach the device, and its epoch ends only when the device has caught up."""

    def setup(job: Job) -> Epoch:
        batches = contender.setup(job)

        def epoch() -> Iterator[Batch]:
            if contender.role == "ours":
                yield from batches()
            else:
                for batch in batches():
                    yield {name: t.to("cuda", non_blocking=True) for name, t in batch.items()}
            torch.cuda.synchronize()

        return epoch

    return replace(contender, setup=setup)


_LOADERS = [
    ours(lambda job: chain(job).to("cuda")),
    ours(lambda job: chain(job, read(job).cache("cuda")).to("cuda"), f"{NAME}, cached on the GPU"),
    by_hand_in_workers(max(1, CORES * 3 // 4), pin_memory=True),
]

SECTIONS = {
    "gpu": Section(
        "gpu",
        "Onto the GPU",
        "By hand is a DataLoader with pinned memory and workers on three quarters of the cores.",
        "contenders",
        [Race("histories", HISTORIES, LAST_50, [*map(_until_done, _LOADERS), DECODE_ONLY])],
    ),
    "kernels": ops.section("cuda", "The floor is the bytes moved over the speed of a large copy."),
}

if __name__ == "__main__":
    # Unlike `is_available`, this does not start CUDA, which forked processes could not then use.
    if not torch.cuda.device_count():
        raise SystemExit("torch finds no CUDA device. `python -m benchmarks` times the CPU.")
    raise SystemExit(main(SECTIONS))

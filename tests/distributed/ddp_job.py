"""A DDP job that checkpoints at every step, and can be killed between a step and its checkpoint."""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from tests.distributed.launch import report, run_example
from tests.loaders.data import ids, ids_of, shuffled

EPOCHS, KILLED_AT = 3, 10  # on two ranks an epoch has 7 steps


def train(folder, workers, load=False, kill=False):
    torch.manual_seed(0)
    model = torch.nn.EmbeddingBag(51, 4, include_last_offset=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    loader = shuffled(folder / "data").shard().loader(workers)
    parts = {"model": model, "optimizer": optimizer, "data": loader}
    if load:
        for name, state in torch.load(folder / "checkpoint").items():
            parts[name].load_state_dict(state)
    parallel, seen = DistributedDataParallel(model), []
    for _ in range(loader.pipe.epoch, EPOCHS):
        for batch in loader:
            outputs = parallel(batch["items__values"], batch["items__offsets"])
            optimizer.zero_grad()
            (outputs - batch["id"][:, None] / 100).square().mean().backward()
            optimizer.step()
            seen.append(ids_of(batch))
            if kill and len(seen) > KILLED_AT:
                os.kill(os.getpid(), signal.SIGKILL)
            if kill and dist.get_rank() == 0:
                torch.save({n: p.state_dict() for n, p in parts.items()}, folder / "checkpoint")
    return {"batches": seen, "weights": model.weight.tolist()}


def through_loaders(folder):
    pipe = shuffled(folder / "data").shard()
    if dist.get_rank() == 0:  # a collective would hang here
        next(iter(pipe))
        next(iter(pipe.loader(1)))
    loaders = pipe, DataLoader(pipe), DataLoader(pipe, num_workers=2), pipe.loader()
    passes = [ids(loader) for loader in loaders]
    del os.environ["WORLD_SIZE"], os.environ["RANK"]  # as under mp.spawn
    passes.append(ids(DataLoader(pipe, num_workers=1, multiprocessing_context="spawn")))
    os.environ["RANK"] = str(dist.get_rank())
    return {
        "passes": passes,
        "explicit": ids(DataLoader(shuffled(folder / "data").shard(0, 1))),
    }


def main(folder, task):
    dist.init_process_group("gloo")
    if task == "kill":
        train(folder, workers=2, kill=True)
    findings = {"resumed": train(folder, workers=2 if task == "same" else 0, load=True)}
    findings["example"] = run_example("ddp.py", folder, epochs=1 if task == "same" else 2)
    if task == "same":
        findings |= {"unbroken": train(folder, workers=2), **through_loaders(folder)}
    report(folder, findings)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])

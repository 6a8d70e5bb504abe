"""Plain DistributedDataParallel. Stop it at any time, and run it again on any number of ranks.

torchrun --standalone --nproc-per-node 2 examples/ddp.py --out runs/ddp
"""

import os

import torch
import torch.distributed as dist
from next_movie import run
from torch.nn.parallel import DistributedDataParallel


def train(model, pipe, epochs, out):
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        model, pipe = model.cuda(), pipe.to("cuda")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    parts, checkpoint = {"model": model, "optimizer": optimizer, "data": pipe}, out / "last.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)

    parallel = DistributedDataParallel(model)
    for epoch in range(pipe.epoch, epochs):
        for step, batch in enumerate(pipe, 1):
            loss = parallel(**batch)["loss"]
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % 5 == 0 and dist.get_rank() == 0:  # one rank's state restores every rank
                torch.save({name: part.state_dict() for name, part in parts.items()}, out / "new")
                (out / "new").replace(checkpoint)
                print(f"epoch {epoch}  loss {loss.item():.3f}")


if __name__ == "__main__":
    dist.init_process_group()
    run(train, __doc__)
    dist.destroy_process_group()

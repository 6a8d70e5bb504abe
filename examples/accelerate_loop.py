"""Accelerate: prepare the model and the optimizer, but not the pipe. Run it again to resume.

accelerate launch examples/accelerate_loop.py --out runs/accelerate
"""

import torch
from accelerate import Accelerator
from next_movie import run


def train(model, pipe, epochs, out):
    accelerator = Accelerator()
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=0.01))
    pipe = pipe.to(accelerator.device)
    accelerator.register_for_checkpointing(pipe)
    if (out / "last").exists():
        accelerator.load_state(out / "last")

    for epoch in range(pipe.epoch, epochs):
        for step, batch in enumerate(pipe, 1):
            loss = model(**batch)["loss"]
            optimizer.zero_grad()
            accelerator.backward(loss)
            optimizer.step()
            if step % 5 == 0:
                accelerator.save_state(out / "last")
                accelerator.print(f"epoch {epoch}  loss {loss.item():.3f}")


if __name__ == "__main__":
    run(train, __doc__)

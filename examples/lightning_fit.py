"""Lightning, which saves the loader's state in its checkpoints. Run it again to resume.

python examples/lightning_fit.py --out runs/lightning
"""

import os

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from next_movie import run


class Task(lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, batch):
        loss = self.model(**batch)["loss"]
        self.log("loss", loss, prog_bar=True, batch_size=batch.num_rows)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


def train(model, pipe, epochs, out):
    trainer = lightning.Trainer(
        max_epochs=epochs,
        devices=os.environ.get("LOCAL_WORLD_SIZE", "auto"),  # set under torchrun
        callbacks=ModelCheckpoint(out, every_n_train_steps=5, save_last=True),
        logger=False,
    )
    last = out / "last.ckpt"
    trainer.fit(Task(model), pipe.loader(), ckpt_path=last if last.exists() else None)


if __name__ == "__main__":
    run(train, __doc__)

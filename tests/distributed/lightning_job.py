"""Fits, checkpoints and resumes with Lightning, in every way that a pipe can be given to it."""

import sys
import warnings
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

import torch_ragged as tr
from tests.distributed.launch import error_of, report, run_example
from tests.loaders.data import ids_of, shuffled

CHAINS = {
    "plain": lambda path, size=12: shuffled(path, size),
    "pack": lambda path: tr.read_parquet(path).shuffle().pack(16, by="items").ragged_batch(4),
    "max_tokens": lambda p: tr.read_parquet(p).shuffle().ragged_batch(by="items", max_tokens=64),
}
LOADERS = {
    "pipe": lambda pipe: pipe,
    "loader": lambda pipe: pipe.loader(),
    "workers": lambda pipe: pipe.loader(2, persistent_workers=True),
    "DataLoader": DataLoader,
}
CASES = [("plain", loader) for loader in LOADERS] + [("pack", "loader"), ("max_tokens", "loader")]


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.bag = torch.nn.EmbeddingBag(51, 2, include_last_offset=True)
        self.trained, self.validated = [], []

    def training_step(self, batch):
        self.trained.append((self.current_epoch, ids_of(batch)))
        return self.bag(batch["items__values"], batch["items__offsets"]).square().mean()

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.validated.append((self.current_epoch, ids_of(batch)))

    def predict_step(self, batch):
        return ids_of(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"max_epochs": 2, "enable_checkpointing": "callbacks" in options, **options}
    return lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", **quiet, **options)


def fit(train, validation=None, start=None, **options):
    model = Recorder()
    trainer(**options).fit(model, train, validation, ckpt_path=start)
    dist.barrier()
    return {"trained": model.trained, "validated": model.validated}


def fit_and_resume(path, out, chain, load):
    def data():
        return load(chain(path).shard()), load(shuffled(path).shard(even=False))

    keep = {"save_top_k": -1, "auto_insert_metric_name": False}
    callbacks = [
        ModelCheckpoint(out, "step{step}", every_n_train_steps=1, **keep),
        ModelCheckpoint(out, "epoch{epoch}", save_on_train_epoch_end=True, **keep),
        ModelCheckpoint(out, "validated{epoch}", save_on_train_epoch_end=False, mode="max", **keep),
    ]
    whole = fit(*data(), callbacks=callbacks)
    steps = len(data()[0])
    starts = {"step1": 1, f"step{steps}": steps, f"step{steps + 2}": steps + 2}
    starts |= {"epoch0": steps, "validated0": steps}
    if load is DataLoader:
        inside = [out / f"{name}.ckpt" for name, at in starts.items() if at != steps]
        starts = {name: at for name, at in starts.items() if at == steps}
        whole["refused"] = [error_of(fit, *data(), start) for start in inside]
        whole["refused"].append(error_of(fit, chain(path).shard().loader(), start=inside[0]))
        (chosen := chain(path).shard()).set_epoch(0)
        whole["afresh"] = fit(DataLoader(chosen), start=inside[0])["trained"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        resumed = {n: (at, fit(*data(), out / f"{n}.ckpt")["trained"]) for n, at in starts.items()}
    # With max_steps, Lightning loads the loader's state from the end of an epoch too.
    by_steps = fit(*data(), out / "epoch0.ckpt", max_steps=2 * steps, max_epochs=None)
    warned = str(list(map(str, caught)))
    return {**whole, "steps": steps, "resumed": resumed, "by steps": by_steps, "warnings": warned}


def cut_short_and_go_on(path, checkpoint):
    model, first = Recorder(), trainer(max_steps=2)
    first.fit(model, shuffled(path, 12).shard().loader())
    first.save_checkpoint(checkpoint)
    rest = fit(shuffled(path, 12).shard().loader(), start=checkpoint, max_steps=5)
    return [batch for _, batch in model.trained + rest["trained"]]


def main(folder):
    path, findings = folder / "data", {}
    for chain, loader in CASES:
        name = f"{chain} {loader}"
        findings[name] = fit_and_resume(path, folder / name, CHAINS[chain], LOADERS[loader])
    for name, load in LOADERS.items():
        findings[f"predicted {name}"] = trainer().predict(Recorder(), load(shuffled(path).shard()))
    larger = shuffled(path, 20).shard().loader()
    findings["resized"] = error_of(fit, larger, start=folder / "plain loader/step2.ckpt")
    findings["resized at the end"] = fit(larger, start=folder / "plain loader/epoch0.ckpt")
    findings["cut short"] = cut_short_and_go_on(path, folder / "short.ckpt")
    findings["one step"] = fit(shuffled(path).shard(), limit_train_batches=1)
    findings["example"] = [run_example("lightning_fit.py", folder, epochs) for epochs in (1, 2)]
    report(folder, findings)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

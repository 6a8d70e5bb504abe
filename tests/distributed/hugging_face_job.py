"""Accelerate and the Hugging Face Trainer, given a pipe in every way that a user might try."""

import itertools
import sys
from pathlib import Path

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

import torch_ragged as tr
from tests.distributed.launch import error_of, report, run_example
from tests.loaders.data import ids, shuffled
from torch_ragged.trainers import PipeTrainerMixin


class PipeTrainer(PipeTrainerMixin, Trainer):
    pass


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.bag = torch.nn.EmbeddingBag(51, 2, include_last_offset=True)
        self.trained = []

    def forward(self, labels, items__values, items__offsets):
        if not self.training:
            return {"loss": labels.float().mean(), "logits": labels * 2}
        self.trained.append(labels.tolist())
        return {"loss": self.bag(items__values, items__offsets).square().mean()}


def prepared(path):
    """The error that comes of preparing each kind of loader."""
    errors = {}
    loaders = {
        "DataLoader": DataLoader,
        "unbatched": lambda pipe: DataLoader(pipe, batch_size=None),
        "workers": lambda pipe: DataLoader(pipe, num_workers=1),
        "stock": lambda pipe: DataLoader(pipe.filter(bool)),
        "loader": lambda pipe: pipe.loader(),
        "loader workers": lambda pipe: pipe.loader(1),
    }
    ragged = shuffled(path).shard()
    pipes = {"ragged": ragged, "padded": ragged.pad(max_len=9), "unsharded": shuffled(path).pad()}
    for dispatch, pipe, loader in itertools.product((None, False), pipes, loaders):
        config = DataLoaderConfiguration(dispatch_batches=dispatch)
        errors[f"{dispatch} {pipe} {loader}"] = error_of(
            iterate, Accelerator(cpu=True, dataloader_config=config), loaders[loader](pipes[pipe])
        )
    rows = DataLoader(tr.read_parquet(path, "id").shard(), batch_size=4)
    return errors | {"sharded rows": error_of(iterate, Accelerator(cpu=True), rows)}


def iterate(accelerator, loader):
    return ids(accelerator.prepare(loader))


def trainer(folder, train=None, evaluate=None, kind=PipeTrainer, **options):
    options = {"num_train_epochs": 2, "save_strategy": "no", **options}
    quiet = {"disable_tqdm": True, "logging_strategy": "no", "report_to": "none"}
    arguments = TrainingArguments(str(folder / "run"), use_cpu=True, **quiet, **options)
    return kind(Recorder(), arguments, train_dataset=train, eval_dataset=evaluate)


def train(folder, pipe, step=None, **options):
    """Steps are updates, of two batches each."""
    job = trainer(folder, pipe, **{"gradient_accumulation_steps": 2, **options})
    job.train(resume_from_checkpoint=step and str(folder / f"run/checkpoint-{step}"))
    job.accelerator.wait_for_everyone()
    return {"batches": job.model.trained, "weights": job.model.bag.weight.tolist()}


def id_as_labels(batch):
    return {"labels" if key == "id" else key: value for key, value in batch.items()}


def with_trainer(folder):
    def data(size=8):
        return shuffled(folder / "data", size).rename(id="labels").shard()

    in_order = tr.read_parquet(folder / "data").rename(id="labels").ragged_batch(10)
    # 51 and 52 rows in batches of 17 would be 3 steps and 4.
    uneven = tr.read_parquet(folder / "data").ragged_batch(17).shard(even=False)
    predicted = trainer(folder).predict(uneven.loader(collate_fn=id_as_labels))
    saving = {"save_strategy": "steps", "save_steps": 1, "eval_strategy": "steps", "eval_steps": 3}
    workers = {"dataloader_num_workers": 2}
    both = data()
    findings = {
        "whole": train(
            folder, both, evaluate={"held": in_order.shard(), "same": both}, **saving, **workers
        ),
        "resumed": {step: train(folder, data(), step, **workers) for step in (1, 4, 6)},
        "from a loader": train(folder, data().loader(2), 6),
        "resized": error_of(train, folder, data(5), 6),
        "resized afresh": train(folder, data(13), 2, ignore_data_skip=True),
        "evaluated": trainer(folder, evaluate=data()).evaluate()["eval_loss"],
        "predicted": [predicted.predictions.tolist(), predicted.label_ids.tolist()],
        "unsharded": error_of(train, folder, in_order),
        "uneven": error_of(train, folder, in_order.shard(even=False)),
        "no mixin": [
            error_of(train, folder, data(), kind=Trainer, per_device_train_batch_size=size)
            for size in (1, 8)
        ],
    }
    if Accelerator(cpu=True).is_main_process:
        (folder / "run/checkpoint-1/pipe_state.json").unlink()
    Accelerator(cpu=True).wait_for_everyone()
    return findings | {"no state": error_of(train, folder, data(), 1)}


def main(folder):
    path, accelerator = folder / "data", Accelerator(cpu=True)
    findings = {
        "pipe": iterate(accelerator, shuffled(path).shard()),
        "rows": iterate(accelerator, DataLoader(tr.read_parquet(path, "id"), batch_size=4)),
        "prepared": prepared(path),
    }
    findings["accelerate_loop.py"] = [run_example("accelerate_loop.py", folder, n) for n in (1, 2)]
    findings["hf_trainer.py"] = [run_example("hf_trainer.py", folder, n) for n in (1, 2)]
    report(folder, findings | with_trainer(folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Pipes in the Hugging Face Trainer. Lightning and Accelerate take `pipe.loader()` as it is."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from torch_ragged.batch import Batch
from torch_ragged.pipes.loader import Loader
from torch_ragged.pipes.pipe import Pipe
from torch_ragged.pipes.planned import PlannedPipe

if TYPE_CHECKING:
    from transformers import Trainer
else:
    Trainer = object

_STATE_FILE = "pipe_state.json"


class PipeTrainerMixin(Trainer):
    """`class PipeTrainer(PipeTrainerMixin, Trainer)` takes pipes of batches as its datasets.

    The pipe sets the batch size and does the collating. Other datasets are served as usual.
    """

    _gathering: "_Gathering | None" = None

    def get_train_dataloader(self) -> Any:
        args = self.args
        loader = self._loader_of(
            self.train_dataset,
            num_workers=args.dataloader_num_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            persistent_workers=args.dataloader_persistent_workers,
        )
        return super().get_train_dataloader() if loader is None else loader

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        loader = self._loader_of(_afresh(dataset))
        return super().get_eval_dataloader(eval_dataset) if loader is None else loader

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        loader = self._loader_of(_afresh(test_dataset))
        return super().get_test_dataloader(test_dataset) if loader is None else loader

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, Loader):
            return super().get_resumed_dataloader(dataloader, num_batches)
        if not dataloader.pipe._passes.upcoming.legs:
            raise ValueError(
                f"This checkpoint is from the middle of an epoch and has no {_STATE_FILE}. "
                "Set ignore_data_skip=True to begin that epoch again."
            )
        return dataloader

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """The Trainer takes every batch to have `eval_batch_size` rows, on every rank."""
        if not isinstance(dataloader, Loader):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        if self.args.batch_eval_metrics:
            raise ValueError("batch_eval_metrics does not work with a pipe: leave it off.")
        self._gathering = gathering = _Gathering(self.accelerator)
        self.gather_function = gathering.gather
        size, self.args.per_device_eval_batch_size = self.args.per_device_eval_batch_size, 1
        try:
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self._gathering, self.args.per_device_eval_batch_size = None, size
            self.gather_function = self.accelerator.gather_for_metrics
        return gathering.in_row_order(output)

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        loss, logits, labels = super().prediction_step(model, inputs, *args, **kwargs)
        if self._gathering:
            rows = (inputs if isinstance(inputs, Batch) else Batch.of(inputs)).num_rows
            self._gathering.count(rows)
            loss = None if loss is None else loss.expand(rows)  # so that rows weigh the same
        return loss, logits, labels

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        super()._save_optimizer_and_scheduler(output_dir)
        pipe = _pipe_of(self.train_dataset)
        if isinstance(pipe, PlannedPipe) and self.args.should_save:
            Path(output_dir, _STATE_FILE).write_text(json.dumps(pipe.state_dict()))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        pipe, path = _pipe_of(self.train_dataset), Path(checkpoint or "", _STATE_FILE)
        if not isinstance(pipe, PlannedPipe) or self.args.ignore_data_skip or not checkpoint:
            return
        if path.exists():
            pipe.load_state_dict(json.loads(path.read_text()))
            self._check_in_step(pipe)

    def _check_in_step(self, pipe: PlannedPipe) -> None:
        """The Trainer works out its place from `global_step` and today's length of an epoch."""
        steps, accumulation = len(pipe), self.args.gradient_accumulation_steps
        epoch, updates = divmod(self.state.global_step, math.ceil(steps / accumulation))
        left = pipe._steps_left()
        place = (pipe.epoch, left) if left else (pipe.epoch + 1, steps)
        if place != (epoch, steps - updates * accumulation):
            raise ValueError(
                "The world size, batch size or gradient accumulation has changed since this "
                "checkpoint, and the Trainer would lose its place in the data. Resume as the run "
                "began, or set ignore_data_skip=True to begin an epoch afresh."
            )

    def _loader_of(self, dataset: Any, **options: Any) -> Loader | None:
        if (pipe := _pipe_of(dataset)) is None:
            return None
        shard = pipe._chain.shard
        if self.args.world_size > 1 and not (shard and shard.even):
            raise ValueError(
                "With several processes the Trainer needs each to have its own rows and the same "
                "number of steps. Add .shard() to the pipe, without even=False for training."
            )
        if isinstance(dataset, Loader):
            return dataset
        pins = self.args.dataloader_pin_memory and self.args.device.type == "cuda"
        return pipe.loader(pin_memory=pins, **options)


class _Gathering:
    """Joins the ranks' outputs of each step, whose numbers of rows may differ."""

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator
        self._rows: list[list[int]] = []  # by step and rank

    def count(self, rows: int) -> None:
        self._rows.append(self._of_each_rank(rows))

    def gather(self, outputs: Any) -> Any:
        return tree_map_only(torch.Tensor, self._gather, outputs)

    def in_row_order(self, output: Any) -> Any:
        """Rank by rank, which is the files' order for a pipe that keeps it."""
        ranks = np.resize(np.arange(self._accelerator.num_processes), np.size(self._rows))
        order = np.repeat(ranks, np.ravel(self._rows).astype(int)).argsort(kind="stable")
        predictions, labels = tree_map_only(
            np.ndarray,
            lambda array: array[order] if len(array) == len(order) else array,
            (output.predictions, output.label_ids),
        )
        return output._replace(predictions=predictions, label_ids=labels, num_samples=len(order))

    def _gather(self, tensor: torch.Tensor) -> torch.Tensor:
        accelerator, tensor = self._accelerator, torch.atleast_1d(tensor)
        sizes = self._of_each_rank(len(tensor))
        parts = accelerator.gather(accelerator.pad_across_processes(tensor)).chunk(len(sizes))
        return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])

    def _of_each_rank(self, number: int) -> list[int]:
        own = torch.tensor([number], device=self._accelerator.device)
        return self._accelerator.gather(own).tolist()


def _pipe_of(dataset: Any) -> Pipe | None:
    pipe = dataset.pipe if isinstance(dataset, Loader) else dataset
    return pipe if isinstance(pipe, Pipe) and pipe._chain.batching else None


def _afresh(dataset: Any) -> Pipe | Loader | None:
    """At epoch 0, for the same negatives every time, and apart from a training pass over it."""
    if (pipe := _pipe_of(dataset)) is None:
        return None
    chain = pipe._chain
    if chain.shard and isinstance(pipe, PlannedPipe):  # the Trainer gathers at every step
        chain = replace(chain, shard=replace(chain.shard, even=True))
    fresh = type(pipe)(chain)
    if isinstance(dataset, Loader):
        return fresh.loader(collate_fn=dataset.collate_fn, pin_memory=dataset.pin_memory)
    return fresh

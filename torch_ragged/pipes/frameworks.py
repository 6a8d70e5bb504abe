"""What a pipe can learn of Accelerate or Lightning as they start a pass: only the stack tells."""

import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch_ragged.pipes.pipe import Pipe


def refuse_accelerate() -> None:
    """Accelerate's loaders deal out what a dataset yields, and nothing tells the dataset so."""
    if any(module_of(frame) == "accelerate.data_loader" for frame in _callers()):
        raise TypeError(
            "accelerator.prepare() would cut and drop the batches of a pipe, which does its own "
            "batching and sharding. Prepare only the model and the optimizer, and iterate "
            "pipe.loader() as it is. For the Hugging Face Trainer, which prepares every loader, "
            "add torch_ragged.trainers.PipeTrainerMixin."
        )


def follow_lightning(pipe: "Pipe") -> None:
    """Take a training pass's epoch from Lightning, which tells a bare DataLoader's pipe nothing."""
    if pipe._passes.is_chosen:
        return
    frames = dropwhile(lambda frame: not _is_fetcher(frame), _callers())
    starter = next((frame for frame in frames if not _is_fetcher(frame)), None)
    if starter is None:
        return
    if loop := _loop_in(starter, "training_epoch_loop", "on_run_start"):
        pipe.set_epoch(loop.trainer.current_epoch)
    elif loop := _loop_in(starter, "fit_loop", "setup_data"):
        if _resumes_mid_epoch(loop):
            loop._data_fetcher = None  # or its teardown would raise an error that hides ours
            raise ValueError(
                "This checkpoint is from the middle of an epoch and has no state of the pipe, so "
                "resuming would repeat and skip rows. Lightning saves one for pipe.loader(), but "
                "not for DataLoader(pipe). Resume from the end of an epoch, or call "
                "pipe.set_epoch(n) first to fill the rest of this one from the start of epoch n."
            )
        pipe.set_epoch(loop.epoch_progress.current.started)


@dataclass(frozen=True)
class EpochSetter:
    """A trainer that sets the epoch also counts its steps, and ends it at `len`."""

    pipe: "Pipe"

    def set_epoch(self, epoch: int) -> None:
        # A run that `max_steps` cut short goes on with its epoch's rest, under the next number.
        loops = (_loop_in(frame, "fit_loop", "on_advance_start") for frame in _callers())
        loaded = self.pipe._passes.upcoming
        if loaded.legs and any(loop and _resumes_mid_epoch(loop) for loop in loops):
            epoch = loaded.epoch
        self.pipe.set_epoch(epoch)
        if not self.pipe._fits_steps_taken():
            raise ValueError(
                "This checkpoint is from the middle of an epoch with another world size or batch "
                "size, so a trainer that counts steps would end the epoch in the wrong place. "
                "Finish the epoch as it began, or resume from the end of one. A loop of your own "
                "can go on: have it call pipe.set_epoch(), not sampler.set_epoch()."
            )


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _loop_in(frame: FrameType, module: str, method: str) -> Any:
    """Lightning's loop, if the frame is of this method."""
    is_it = frame.f_code.co_name == method and module_of(frame).endswith(f".loops.{module}")
    return frame.f_locals["self"] if is_it else None


def _resumes_mid_epoch(fit_loop: Any) -> bool:
    batches = fit_loop.epoch_loop.batch_progress
    return fit_loop.restarting and batches.current.ready > 0 and not batches.is_last_batch


def _is_fetcher(frame: FrameType) -> bool:
    return module_of(frame).endswith(".loops.fetchers")  # Lightning has two package names


def _callers() -> Iterator[FrameType]:
    # Not from our caller, whose locals would then hold its own frame in a cycle.
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(2)))

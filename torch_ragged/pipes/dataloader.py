"""What a pipe can learn of the `torch.utils.data.DataLoader` that is starting a pass over it.

A DataLoader tells a pipe nothing but a seed, a varying number of times. Whether a call starts a
pass, and whether workers will serve it, shows only in the caller's frame. Tests pin these facts.
"""

from dataclasses import dataclass
from types import FrameType
from typing import Any

from torch.utils.data import DataLoader, default_collate, default_convert


@dataclass(frozen=True)
class Start:
    loader: DataLoader
    iterator: Any


def starting_pass(seeder: FrameType) -> Start | None:
    """`seeder` is the frame that called torch's `apply_random_seed`."""
    scope = seeder.f_locals
    loader = scope.get("loader")
    # Workers that have just started are reset once more, within the same pass.
    if not isinstance(loader, DataLoader) or scope.get("first_iter"):
        return None
    return Start(loader, scope["self"])


def check_loader(loader: DataLoader) -> None:
    if hasattr(loader, "load_state_dict"):
        raise TypeError(
            f"{type(loader).__name__}(pipe) never sees the pipe's state, so it would resume "
            "wrongly. Use pipe.loader(), which is a StatefulDataLoader and takes the same options."
        )


def pass_batches_through(loader: DataLoader, pipe: Any) -> None:
    """Keep torch from collating what `.map` returns, which need not be one of our classes."""
    if getattr(loader.dataset, "_datapipe", None) is not pipe:
        return
    check_batch_size(loader.batch_size)
    if loader.collate_fn is default_collate:
        loader.collate_fn = _only
    elif loader.collate_fn is default_convert:
        loader.collate_fn = unchanged


def check_batch_size(batch_size: int | None) -> None:
    if batch_size not in (None, 1):
        raise ValueError(
            f"This pipe already yields batches, so a DataLoader's batch_size={batch_size} would "
            "batch them again. Leave it out, and set the size in .ragged_batch()."
        )


def unchanged(batch: Any) -> Any:
    return batch


def _only(batches: list[Any]) -> Any:
    return batches[0]

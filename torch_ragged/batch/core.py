"""`Batch`, a flat dict of one step's tensors, and `Labeled`, a batch with its labels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import torch
from torch.utils._pytree import tree_map

from torch_ragged.batch import columns, language, recsys
from torch_ragged.ops import interop, sparse
from torch_ragged.ragged import Ragged

Device = torch.device | str | int


class Batch(dict[str, Any]):
    """One step's columns, as a flat dict of tensors. Text is a NumPy object array on the host.

    A scalar, padded or sparse column is `name`. An unpadded list is `name__values` and
    `name__offsets`, or `name__offsets_0`, `name__offsets_1`, ... for lists of lists.

    `Batch(mapping)` refuses lists that don't fit their offsets or the other columns, which is
    what comes of cutting a batch tensor by tensor. Entries of your own may have any shape.
    """

    __slots__ = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        columns.check(self)

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, Any]] | Mapping[str, Any]) -> Self:
        """A batch of entries that are known to fit together. Nothing is checked."""
        batch = dict.__new__(cls)
        batch.update(pairs)
        return batch

    @property
    def num_rows(self) -> int:
        return columns.count_rows(self)

    def ragged(self, name: str) -> Ragged:
        """An unpadded list column as one object, sharing the batch's memory."""
        return columns.ragged(self, name)

    def to(self, device: Device, non_blocking: bool = False) -> Self:
        """The batch with its tensors on `device`. Text stays on the host."""
        return _to(self, device, non_blocking)

    def pin_memory(self) -> Self:
        return _pin_memory(self)

    def record_stream(self, stream: torch.Stream) -> None:
        """Keep torch from reusing the batch's GPU memory while `stream` may still read it."""
        _record_stream(self, stream)

    def to_numpy(self) -> dict[str, Any]:
        """A plain dict of NumPy arrays, which share the memory of dense CPU tensors.

        A sparse column becomes a named tuple `(indices, values, shape)` in COO form. bfloat16,
        which NumPy lacks, becomes float32.
        """
        return _convert(self, _to_numpy)

    def to_cupy(self) -> dict[str, Any]:
        """As `to_numpy`, for a batch on a GPU: CuPy arrays on the same memory."""
        return _convert(self, interop.to_cupy)

    def to_kjt(self, columns: str | Sequence[str], weights: recsys.Weights = None) -> Any:
        """TorchRec's `KeyedJaggedTensor` of id columns, built without waiting for the device.

        A scalar column counts as lists of one id. `weights` names the column that weighs each
        id column: `{"item_id": "dwell"}`, or one name per column. Other ids weigh 1.
        """
        return recsys.keyed_jagged_tensor(self, columns, weights)

    def padding_free(self, input_ids: str = "input_ids", labels: str | None = None) -> "Batch":
        """All documents as one sequence, for `model(**batch.padding_free())` in transformers.

        A document is a row or, after `.pack()`, a segment. `labels` names a list aligned with
        `input_ids`, by default `input_ids` itself; each document's first label becomes -100.
        On a GPU this waits for the device, so call it before `.to()`.
        """
        return Batch.of(language.padding_free(self, input_ids, labels))

    def copy(self) -> Self:
        return self.of(self)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # torch can't deep-copy a CSR tensor.
        return self.of(
            (k, v.clone() if getattr(v, "is_sparse_csr", False) else deepcopy(v, memo))
            for k, v in self.items()
        )

    def __or__(self, other: Any) -> Any:
        return self.of({**self, **other})

    def __reduce__(self) -> tuple[Any, ...]:
        # torch.load takes neither a dict subclass's items nor arrays, but it takes lists of text.
        text = {k: v.shape for k, v in self.items() if _is_text(v)}
        return restore, ({k: v.ravel().tolist() if k in text else v for k, v in self.items()}, text)

    def __missing__(self, key: Any) -> NoReturn:
        raise KeyError(columns.explain_missing(self, key))

    def __repr__(self) -> str:
        entries = [f"{key!r}: {columns.describe(value)}" for key, value in self.items()]
        line = ", ".join(entries)
        body = line if len(line) <= 80 else "".join(f"\n    {entry}," for entry in entries) + "\n"
        return f"Batch({{{body}}})"


class Labeled(NamedTuple):
    """What `.with_labels()` yields: `for features, labels in pipe`.

    `labels` is a tensor, a `Batch` (several labels, or an unpadded list) or None.
    """

    features: Batch
    labels: Any

    @property
    def num_rows(self) -> int:
        return self.features.num_rows or columns.count_rows(
            self.labels if isinstance(self.labels, Batch) else {"labels": self.labels}
        )

    def to(self, device: Device, non_blocking: bool = False) -> "Labeled":
        return _to(self, device, non_blocking)

    def pin_memory(self) -> "Labeled":
        return _pin_memory(self)

    def record_stream(self, stream: torch.Stream) -> None:
        _record_stream(self, stream)


def restore(entries: dict[str, Any], text_shapes: dict[str, tuple[int, ...]]) -> Batch:
    """Unpickles a batch. Saved files refer to this function by name."""
    for key, shape in text_shapes.items():
        entries[key] = np.fromiter(entries[key], object, len(entries[key])).reshape(shape)
    return Batch.of(entries)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """`tree_map`, without its cost for the usual flat batch."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Batch):
        return value.of([(key, map_leaves(function, entry)) for key, entry in value.items()])
    if isinstance(value, Labeled):
        return Labeled(map_leaves(function, value.features), map_leaves(function, value.labels))
    return tree_map(function, value)


def _is_text(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype == object


def _to(value: Any, device: Device, non_blocking: bool) -> Any:
    if isinstance(device, torch.dtype):
        raise TypeError(
            "A batch's .to() takes a device. To change a dtype, use the pipe's .cast()."
        )
    return map_leaves(
        lambda x: x.to(device, non_blocking=non_blocking) if hasattr(x, "to") else x, value
    )


def _pin_memory(value: Any) -> Any:
    def pin(x: Any) -> Any:
        return x.pin_memory() if hasattr(x, "pin_memory") and getattr(x, "is_cpu", True) else x

    return map_leaves(pin, value)


def _record_stream(value: Any, stream: torch.Stream) -> None:
    def record(x: Any) -> None:
        if not isinstance(x, torch.Tensor):
            if hasattr(x, "record_stream"):
                x.record_stream(stream)
        elif not x.is_cpu:
            for part in sparse.parts(x) if x.layout in sparse.LAYOUTS else [x]:
                part.record_stream(stream)

    map_leaves(record, value)


def _convert(batch: Batch, convert: Callable[[torch.Tensor], Any]) -> dict[str, Any]:
    return dict(map_leaves(lambda x: convert(x) if isinstance(x, torch.Tensor) else x, batch))


def _to_numpy(tensor: torch.Tensor) -> Any:
    if tensor.layout != torch.strided:
        coo = tensor.to_sparse_coo().coalesce()
        return interop.SparseCoo(_to_numpy(coo.indices()), _to_numpy(coo.values()), (*coo.shape,))
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)

"""What each column holds and how it will look in a batch, known before any row is read."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torch_ragged.hints import did_you_mean, first_names

# torch dtypes for numbers; `str` and `bytes` for text, which arrives as NumPy object arrays.
DType = torch.dtype | type[str] | type[bytes]


@dataclass(frozen=True)
class Field:
    """One column.

    `depth` counts variable-length list levels: 0 for a scalar, 1 for a list, 2 for lists of lists.
    `shape` is the fixed trailing dimensions of each innermost item. `unit` is the time unit of a
    temporal column. `form` is set by `.pad` or `.sparse`. `problem` says why the column can't be
    read; it is raised only if a chain needs the column.
    """

    dtype: DType
    depth: int = 0
    shape: tuple[int, ...] = ()
    unit: str | None = None
    form: Any = None
    problem: str | None = None

    @property
    def is_text(self) -> bool:
        return not isinstance(self.dtype, torch.dtype)

    @property
    def is_integer(self) -> bool:
        return not self.is_text and self.storage.kind in "iu" and self.dtype != torch.bfloat16

    @property
    def storage(self) -> np.dtype:
        """The NumPy dtype of the values. NumPy has no bfloat16, so that travels as int16 bits."""
        if self.is_text:
            return np.dtype(object)
        return np.dtype("int16" if self.dtype == torch.bfloat16 else dtype_name(self.dtype))

    def __str__(self) -> str:
        if self.problem:
            return f"unreadable: {self.problem}"
        item = dtype_name(self.dtype) + (str(list(self.shape)) if self.shape else "")
        text = "list<" * self.depth + item + ">" * self.depth
        return (
            text
            + (f" in {self.unit}" if self.unit else "")
            + (f", {self.form}" if self.form else "")
        )


class Schema(Mapping[str, Field]):
    """Column names to their `Field`s, in batch order."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields = dict(fields)

    def __getitem__(self, name: str) -> Field:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __or__(self, fields: Mapping[str, Field]) -> "Schema":
        return Schema({**self._fields, **fields})

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        return "\n".join(f"{name:<{width}}  {field}" for name, field in self.items())

    def resolve(self, columns: str | Iterable[str]) -> tuple[str, ...]:
        """The columns meant by a name or names. A struct's name means all of its fields."""
        found: list[str] = []
        for name in [columns] if isinstance(columns, str) else columns:
            if not isinstance(name, str):
                raise TypeError(f"a column name must be a string, not {name!r}")
            matches = [name] if name in self else [n for n in self if n.startswith(name + ".")]
            if not matches:
                raise ValueError(self._unknown(name))
            found += matches
        return tuple(dict.fromkeys(found))

    def check_readable(self, columns: Iterable[str]) -> None:
        for name in columns:
            if problem := self[name].problem:
                raise ValueError(problem)

    def _unknown(self, name: str) -> str:
        hint = did_you_mean(name, self)
        return f"There is no column {name!r}.{hint} The columns are: {first_names(self)}."


def dtype_name(dtype: DType) -> str:
    return str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype.__name__

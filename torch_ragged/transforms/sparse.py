"""`.sparse`: lists as sparse tensors that stand for what `.pad` would give."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from torch_ragged.ops import cpu
from torch_ragged.ops.batches import offsets_by_batch
from torch_ragged.ops.options import Keep, Side
from torch_ragged.schema import Field
from torch_ragged.table import Lists, kernels_for
from torch_ragged.transforms.blocks import Block, Dense, Sparse
from torch_ragged.transforms.columns import Columns, Names
from torch_ragged.transforms.expression import Formed
from torch_ragged.transforms.forms import Form
from torch_ragged.transforms.widths import MaxLen, Widths, max_lens_by_column

Level = tuple[np.ndarray, np.ndarray, np.ndarray]  # offsets, cuts, widths


@dataclass(frozen=True, eq=False)
class SparseForm(Form):
    widths: Widths
    layout: str

    def __str__(self) -> str:
        return f"sparse {self.layout.upper()}, as if padded {self.widths}"

    def keys(self, name: str, field: Field) -> list[str]:
        return [name]

    def check(self, name: str, field: Field) -> None:
        if field.is_text:
            raise ValueError(f"Column {name!r} is text, which can't be sparse. .hash() it first.")
        if self.layout == "csr" and field.depth > 1:
            raise ValueError(f'CSR has two dimensions, but {name!r} is {field}. Use layout="coo".')

    def blocks(self, name: str, field: Field, column: Any, cuts: np.ndarray) -> list[Block]:
        shapes, levels = [np.diff(cuts)], []
        for level in range(field.depth):
            column, widths = self.widths.fit(name, level, column, cuts)
            column, offsets = Lists(column.values, column.starts, column.stops).flatten()  # a copy
            levels.append((offsets, cuts, widths))
            shapes.append(widths)
            cuts = offsets[cuts]
        rank, items = field.depth + 1, np.diff(cuts)
        indices = Dense(
            _indices(column, levels, self.widths.side == "left"),
            cuts * rank,
            torch.int64,
            np.stack([np.full_like(items, rank), items], axis=1),
        )
        shape = np.stack([*shapes, *(np.full_like(items, size) for size in field.shape)], axis=1)
        rows = (
            Dense(*offsets_by_batch(*levels[0][:2]), torch.int64) if self.layout == "csr" else None
        )
        return [Sparse(indices, Dense(column, cuts, field.dtype), shape, rows)]


def sparse(
    columns: Columns, names: Names | None, side: Side, max_len: MaxLen, keep: Keep, layout: str
) -> Columns:
    chosen = columns.lists(names, "sparse")
    if names is None:
        chosen = tuple(name for name in chosen if not columns[name].field.is_text)
    formed = {}
    for name, max_lens in max_lens_by_column(columns, chosen, max_len).items():
        form = SparseForm(Widths(side, max_lens, keep), layout)
        formed[name] = Formed(replace(columns[name].field, form=form), (columns[name],))
    return columns | formed


def _indices(values: Any, levels: list[Level], left: bool) -> Any:
    """A contiguous `[rank, items]` block for each batch, laid end to end."""
    if len(levels) > 1:
        return _nested_indices(levels, left)
    if isinstance(values, np.ndarray):
        return cpu.coo_indices(*levels[0], left)
    return kernels_for(values).coo_indices(values, *levels[0], left)


def _nested_indices(levels: list[Level], left: bool) -> np.ndarray:
    cuts = levels[0][1]
    axes = [np.arange(cuts[-1]) - cuts[:-1].repeat(np.diff(cuts))]
    for offsets, cuts, widths in levels:
        shifts = widths.repeat(np.diff(cuts)) - offsets[1:] if left else -offsets[:-1]
        axes = [axis.repeat(np.diff(offsets)) for axis in (*axes, shifts)]
        axes[-1] += np.arange(offsets[-1])
    return np.concatenate([axis[a:b] for a, b in pairwise(offsets[cuts]) for axis in axes])

"""From decoded rows to a run of batches: a chain's column and finish stages, ready to apply."""

from collections.abc import Iterator

import numpy as np

from torch_ragged.runtime.rows import Rows
from torch_ragged.runtime.run import Run
from torch_ragged.schema import Schema
from torch_ragged.transforms.blocks import Block, Dense
from torch_ragged.transforms.columns import Columns
from torch_ragged.transforms.expression import Context, Stored, reachable, stored_names
from torch_ragged.transforms.forms import RunTooLarge, batch_keys, form_of

_INDEX_BYTES = 32  # a list's start, stop and what is worked out from them, while its run is built


class Recipe:
    def __init__(self, stored: Schema, columns: Columns) -> None:
        self.columns = columns
        used = list(reachable(columns.expressions.values()))
        needed = stored_names(used)
        self.reads = tuple(name for name in stored if name in needed)
        self.on_host = stored_names(expression for expression in used if expression.reads_values)
        self.is_random = columns.is_random
        stored.check_readable(self.reads)
        batch_keys(columns.schema)
        self._outputs = [
            (name, column, form_of(column.field), form_of(column.field).keys(name, column.field))
            for name, column in columns.expressions.items()
        ]
        lists = [name for name in self.reads if stored[name].depth or stored[name].is_text]
        self._index_bytes = _INDEX_BYTES * len(lists)
        self._ready_when_taken = _plain_scalars(columns)

    def build(self, rows: Rows, cuts: np.ndarray, epoch: int) -> Run:
        """Raises `RunTooLarge` only for more than one batch."""
        context = Context(rows.resolved(), epoch, rows.packed)
        blocks: dict[str, Block] = {}
        for name, column, form, keys in self._outputs:
            if rows.order is not None and name in self._ready_when_taken:
                blocks[name] = Dense(context[column], cuts, column.field.dtype)
                continue
            made = form.blocks(name, column.field, context[column], cuts)
            blocks.update(zip(keys, made, strict=True))
        return Run(blocks, cuts, context.working_bytes + self._index_bytes * len(context.table))

    def runs(self, rows: Rows, cuts: np.ndarray, epoch: int) -> Iterator[Run]:
        """The batches as one run, or, where freak rows make that too large, as several."""
        try:
            yield self.build(rows, cuts, epoch)
        except RunTooLarge:
            middle = len(cuts) // 2
            for half in (cuts[: middle + 1], cuts[middle:]):
                yield from self.runs(rows.part(half[0], half[-1]), half - half[0], epoch)


def _plain_scalars(columns: Columns) -> set[str]:
    """Outputs that are a stored column of numbers: one name each, as an alias needs a copy."""
    outputs = {
        column.name: name
        for name, column in columns.expressions.items()
        if isinstance(column, Stored) and not (column.field.depth or column.field.is_text)
    }
    return set(outputs.values())

"""`.next_item`: inputs and targets for next-item prediction, shifted before any padding."""

from torch_ragged.transforms.aligned import aligned_with
from torch_ragged.transforms.columns import Columns, Names
from torch_ragged.transforms.slice import Sliced

_REMEDY = "Name the lists that have one item per event with next_item(aligned=[...])."


def next_item(columns: Columns, column: str, target: str, aligned: Names | None) -> Columns:
    column = columns.one_list(column, "next_item")
    columns.check_free(target, "Name the new one with next_item(target=...).")
    inputs = {
        name: Sliced.of(aligned_with(columns, name, column, _REMEDY), None, -1)
        for name in (column, *columns.lists(aligned, "next_item"))
    }
    return columns | inputs | {target: Sliced.of(columns[column], 1, None)}

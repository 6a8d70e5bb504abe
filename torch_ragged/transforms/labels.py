"""`.with_labels`: a batch as `(features, labels)`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch_ragged.batch import Batch, Labeled
from torch_ragged.batch.columns import MASK, OFFSETS, VALUES
from torch_ragged.transforms.columns import Columns
from torch_ragged.transforms.forms import form_of


@dataclass(frozen=True)
class WithLabels:
    """One name gives its tensor. Several, or a list that is not padded, give a `Batch`."""

    names: tuple[str, ...]
    single: bool
    keys: tuple[str, ...] | None = None  # None after `.map`, where only the batch can tell

    def __post_init__(self) -> None:
        if not self.names:
            raise ValueError(".with_labels() needs at least one column.")

    def bound(self, columns: Columns) -> "WithLabels":
        keys = []
        for name in columns.named(self.names):
            field = columns[name].field
            own = form_of(field).keys(name, field)
            keys += own[:1] if field.form else own  # a mask stays with the features
        return WithLabels(self.names, self.single, tuple(keys))

    def __call__(self, batch: Mapping[str, Any]) -> Labeled:
        features = Batch.of(batch)
        keys = self._keys_in(batch) if self.keys is None else self.keys
        labels = Batch.of((key, features.pop(key)) for key in keys if key in features)
        if self.single and self.names[0] in labels:
            return Labeled(features, labels[self.names[0]])
        return Labeled(features, labels or None)

    def _keys_in(self, batch: Mapping[str, Any]) -> list[str]:
        keys = []
        for name in self.names:
            parts = tuple(name + suffix for suffix in (VALUES, OFFSETS, "."))  # "." for a struct
            if not (found := [key for key in batch if key == name or key.startswith(parts)]):
                raise KeyError(f"There is no label {name!r} in what .map() gave: {list(batch)}.")
            keys += [key for key in found if key == name or not key.endswith(MASK)]
        return keys

"""How a column of the output follows from the stored ones."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from torch_ragged.plan.spans import Selection
from torch_ragged.schema import Field
from torch_ragged.table import Table, map_values, nbytes


class Context:
    """Some stored rows, and the columns computed from them so far."""

    def __init__(self, table: Table, epoch: int = 0, selection: Selection | None = None) -> None:
        self.table, self.epoch, self.selection = table, epoch, selection
        self._computed: dict[Expression, Any] = {}

    @property
    def working_bytes(self) -> int:
        """The size of the values read and written so far, of which a batch may keep only a few."""
        used = {e for made in self._computed if made.reads_values for e in (made, *made.inputs)}
        return sum(nbytes(self._computed[expression]) for expression in used)

    def __getitem__(self, expression: "Expression") -> Any:
        if expression not in self._computed:
            inputs = map(self.__getitem__, expression.inputs)
            self._computed[expression] = expression.compute(self, *inputs)
        return self._computed[expression]


@dataclass(frozen=True, eq=False)
class Expression(ABC):
    """A column, as a function of others. Its rows have the structure of the first input's."""

    field: Field
    inputs: tuple["Expression", ...]

    reads_values: ClassVar[bool] = False  # then its inputs' values must be on the host
    is_random: ClassVar[bool] = False  # then it needs the epoch and the rows' ids

    @abstractmethod
    def compute(self, context: Context, *inputs: Any) -> Any: ...

    def lengths(self, stored: np.ndarray) -> np.ndarray:
        """The rows' lengths, given those of `origin`."""
        return self.inputs[0].lengths(stored)

    def follows(self, other: "Expression") -> bool:
        """Whether its rows have their structure from `other`."""
        return self is other or any(first.follows(other) for first in self.inputs[:1])

    @property
    def origin(self) -> str:
        """The stored column that gives the rows their structure."""
        return self.inputs[0].origin


@dataclass(frozen=True, eq=False)
class Stored(Expression):
    name: str

    def compute(self, context: Context, *inputs: Any) -> Any:
        return context.table.columns[self.name]

    def lengths(self, stored: np.ndarray) -> np.ndarray:
        return stored

    @property
    def origin(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Mixed(Stored):
    """A column of a mix, which each of the mixed pipes has made in its own way."""

    parts: tuple[Expression, ...]

    def steps(self) -> list[Expression]:
        """What was done to it before the mix."""
        return [step for step in reachable(self.parts) if not isinstance(step, Stored)]


@dataclass(frozen=True, eq=False)
class Formed(Expression):
    """Its input, with a `field.form` that says how it is laid out in a batch."""

    def compute(self, context: Context, *inputs: Any) -> Any:
        return inputs[0]


@dataclass(frozen=True, eq=False)
class ByItem(Expression):
    """Its input, with each value converted by itself, so it may as well come after rows are cut."""

    reads_values = True

    def compute(self, context: Context, *inputs: Any) -> Any:
        return map_values(inputs[0], self.convert)

    @abstractmethod
    def convert(self, values: Any) -> np.ndarray: ...


def reachable(expressions: Iterable[Expression]) -> Iterator[Expression]:
    """The expressions and all that they depend on, each once."""
    seen, waiting = set(), list(expressions)
    while waiting:
        if (expression := waiting.pop()) not in seen:
            seen.add(expression)
            waiting += expression.inputs
            yield expression


def stored_names(expressions: Iterable[Expression]) -> set[str]:
    return {e.name for e in reachable(expressions) if isinstance(e, Stored)}

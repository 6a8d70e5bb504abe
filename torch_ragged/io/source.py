"""What the executor asks of anything that holds rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from torch_ragged.plan.groups import Groups
from torch_ragged.plan.layout import Portion
from torch_ragged.schema import Schema
from torch_ragged.table import Table


class Source(ABC):
    """Rows in row groups of known size. Sources are shared by threads and pickled for workers.

    `columns` are always names from `schema` whose fields have no `problem`.
    """

    schema: Schema
    fill_null: Any = None  # as the user gave it, for `convert`
    threads: int | None = None  # as the user asked; None shares out the machine's cores
    concurrent_reads: int = 0  # above 0, reads mostly wait, and this many should be in flight

    @abstractmethod
    def groups(self, columns: Sequence[str]) -> Groups:
        """The row groups' sizes when only `columns` are read."""

    @abstractmethod
    def read(
        self, group: int, columns: Sequence[str], start: int, stop: int, chunk_rows: int
    ) -> Iterator[Table]:
        """A cursor: rows `start:stop` of one group, in order, as a generator of tables.

        Tables should hold about `chunk_rows` rows, or fewer to stay within a few MB. Empty ones
        may be yielded while skipping, so that the caller can give up. Closing the generator
        releases its file.
        """

    def read_small(
        self, groups: Sequence[int], rows: Sequence[int], columns: Sequence[str]
    ) -> Iterator[Table]:
        """All the `rows` of several small groups, in order. A source may do better than this."""
        for group, count in zip(groups, rows, strict=True):
            yield from self.read(group, columns, 0, count, count)

    @abstractmethod
    def identity(self) -> dict[str, str]:
        """What a saved state checks, as a few short entries such as `{"files": digest}`.

        It differs for other data or another order of rows, and not for a copy of the same data.
        """

    @abstractmethod
    def __repr__(self) -> str:
        """The call that made this source, such as `read_parquet('train/')`."""

    @property
    def portions(self) -> tuple[Portion, ...]:
        """For a mix, the groups of each member and the rows that it gives an epoch."""
        return ()

    def version(self) -> str:
        """Differs whenever the decoded values might: the key of a cache on disk."""
        raise ValueError(f"{self!r} can't tell when its data changes, so it can't use dir=.")

    def prepare(self, columns: Sequence[str]) -> None:  # noqa: B027
        """Do slow one-time work now, before worker processes would each do it."""

    def resident(self, columns: Sequence[str]) -> Table | None:
        """All groups as one table, if the source keeps them so. Windows then need no copy."""
        return None

    def stored_lengths(self, column: str) -> np.ndarray | None:
        """A list column's row lengths, if the source can tell them without a scan."""
        return None


class StreamPass(ABC):
    """One pass over a `Stream`. Its schema is known once it is open."""

    schema: Schema

    @abstractmethod
    def read(self, columns: Sequence[str]) -> Iterator[Table]:
        """All of the pass's rows, as tables of any size. Called at most once."""

    @abstractmethod
    def close(self) -> None: ...


class Stream(ABC):
    """Rows of unknown number that can only be read from the start."""

    fill_null: Any = None

    @abstractmethod
    def open(self) -> StreamPass: ...

    @abstractmethod
    def __repr__(self) -> str: ...

"""A chain over a source of known size, worked out: what to read, and the plan for it."""

from collections.abc import Generator
from functools import cached_property
from typing import Any

import numpy as np

from torch_ragged.io.checksum import checksum
from torch_ragged.io.source import Source
from torch_ragged.pipes.chain import Chain
from torch_ragged.pipes.passes import Ticket
from torch_ragged.plan.layout import Layout
from torch_ragged.plan.lengths import RowLengths
from torch_ragged.plan.planner import Planner
from torch_ragged.runtime.builder import Builder
from torch_ragged.runtime.executor import execute
from torch_ragged.runtime.recipe import Recipe
from torch_ragged.runtime.run import Run
from torch_ragged.runtime.scan import scan_lengths
from torch_ragged.world import worker_and_count


class Job:
    def __init__(self, chain: Chain) -> None:
        assert isinstance(chain.source, Source) and chain.columns
        self._chain, self.source, self._columns = chain, chain.source, chain.columns

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe(self.source.schema, self._columns)

    @cached_property
    def planner(self) -> Planner:
        groups = self.source.groups(self.recipe.reads)
        portions = self.source.portions
        lengths = None if self._lengths is None else RowLengths(groups, self._lengths)
        return Planner(Layout(groups, self._chain.shuffle, portions), lengths, self._chain.packing)

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        """All that the order depends on, but for the topology, which may change."""
        chain, groups = self._chain, self.planner.layout.groups
        marks: dict[str, Any] = {
            **self.source.identity(),
            "sizes": checksum([groups.rows, groups.nbytes, groups.cursor_bytes]),
        }
        if chain.shuffle:
            marks |= {"seed": chain.shuffle.seed, "buffer_bytes": chain.shuffle.buffer_bytes}
        if self._lengths is not None:
            marks["lengths"] = checksum([self._lengths])
        if chain.packing:
            marks["pack"] = f"{chain.packing.length} {chain.packing.overflow}"
        return marks

    def prepare(self) -> None:
        """Do the slow one-time work, before worker processes would each do it."""
        self.source.prepare(self.recipe.reads)
        self.planner  # noqa: B018

    def runs(self, ticket: Ticket, builder: Builder) -> Generator[Run, None, None]:
        self.prepare()
        work = self.planner.work(ticket.position, ticket.topology, ticket.rank, *worker_and_count())
        return execute(self.source, self.planner.layout.groups, work, builder)

    @cached_property
    def _lengths(self) -> np.ndarray | None:
        chain = self._chain
        if chain.by is None:
            return None
        name, column = chain.by
        if column.origin not in chain.scans:
            chain.scans[column.origin] = scan_lengths(self.source, column.origin)
        lengths = chain.row_lengths(chain.scans[column.origin])
        longest = int(lengths.max(initial=0))
        if chain.packing and chain.packing.overflow == "error":
            remedy = 'or pass overflow="split" or "truncate"'
            _check_fits(name, longest, "the length of .pack()", chain.packing.length, remedy)
        if chain.batching and chain.batching.max_tokens:
            remedy = "or cut rows with .slice(). Padding to max_len or multiple_of counts too"
            _check_fits(name, longest, "max_tokens", chain.batching.max_tokens, remedy)
        return lengths


def _check_fits(column: str, longest: int, what: str, limit: int, remedy: str) -> None:
    if longest > limit:
        raise ValueError(
            f"A row of column {column!r} has {longest} items, and {what} is {limit}. "
            f"Raise it, {remedy}."
        )

"""Several chains as one source. Their row groups are laid end to end, and the plan blends them."""

import hashlib
import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from torch_ragged.io.source import Source
from torch_ragged.plan.blend import blend_counts
from torch_ragged.plan.groups import Groups
from torch_ragged.plan.layout import Portion
from torch_ragged.schema import Schema
from torch_ragged.table import Table
from torch_ragged.transforms.cast import Cast
from torch_ragged.transforms.columns import Columns
from torch_ragged.transforms.expression import Context, Expression, Mixed, reachable, stored_names

Member = tuple[Source, Columns]


class MixSource(Source):
    def __init__(self, members: Sequence[Member], weights: Sequence[float], until: str) -> None:
        self._members, self._weights, self._until = tuple(members), tuple(weights), until
        self.schema = _common_schema([columns.schema for _, columns in members])
        self.fill_null = members[0][0].fill_null
        self.threads = max(source.threads or 0 for source, _ in members) or None
        self.concurrent_reads = max(source.concurrent_reads for source, _ in members)

    def __repr__(self) -> str:
        sources = [source for source, _ in self._members]
        return f"mix({sources}, {list(self._weights)}, until={self._until!r})"

    def columns(self) -> Columns:
        return Columns(
            {
                name: Mixed(field, (), name, tuple(own[name] for _, own in self._members))
                for name, field in self.schema.items()
            }
        )

    @cached_property
    def portions(self) -> tuple[Portion, ...]:
        groups = self._groups_of_each(list(self.schema))
        counts = blend_counts([g.num_rows for g in groups], self._weights, self._until)
        return tuple(Portion(len(g.rows), count) for g, count in zip(groups, counts, strict=True))

    def groups(self, columns: Sequence[str]) -> Groups:
        sizes = [(g.rows, g.nbytes, g.cursor_bytes) for g in self._groups_of_each(columns)]
        return Groups(*map(np.concatenate, zip(*sizes, strict=True)))

    def read(
        self, group: int, columns: Sequence[str], start: int, stop: int, chunk_rows: int
    ) -> Iterator[Table]:
        firsts = list(accumulate((portion.groups for portion in self.portions), initial=0))
        number = bisect_right(firsts, group) - 1
        source, own = member = self._members[number]
        reads = _reads(member, columns)
        for table in source.read(group - firsts[number], reads, start, stop, chunk_rows):
            if len(table):
                context = Context(table)
                table = table.with_columns({name: context[own[name]] for name in columns})
            yield table

    def identity(self) -> dict[str, str]:
        each = json.dumps([source.identity() for source, _ in self._members], sort_keys=True)
        return {
            "mixed sources": hashlib.blake2b(each.encode(), digest_size=8).hexdigest(),
            "mixed rows": " ".join(str(portion.rows) for portion in self.portions),
        }

    def version(self) -> str:
        """Expressions are plain dataclasses, so their reprs say all that they compute."""
        return repr([(source.version(), dict(own.expressions)) for source, own in self._members])

    def prepare(self, columns: Sequence[str]) -> None:
        for member in self._members:
            member[0].prepare(_reads(member, columns))

    def _groups_of_each(self, columns: Sequence[str]) -> list[Groups]:
        return [member[0].groups(_reads(member, columns)) for member in self._members]


def check_convertible(expressions: Iterable[Expression]) -> None:
    """A table to convert has the mix's columns, so it would miss what the mixed pipes do."""
    for column in reachable(expressions):
        if isinstance(column, Mixed) and not all(isinstance(s, Cast) for s in column.steps()):
            raise ValueError(
                f"Column {column.name!r} is computed before mix(), and .convert() can't know which "
                "pipe a table belongs to. Put those stages after mix(), or convert with one pipe."
            )


def _reads(member: Member, names: Sequence[str]) -> list[str]:
    source, columns = member
    needed = stored_names(columns[name] for name in names)
    return [name for name in source.schema if name in needed]


def _common_schema(schemas: Sequence[Schema]) -> Schema:
    first = schemas[0]
    for number, schema in enumerate(schemas):
        schema.check_readable(schema)
        for name in {**first, **schema}:
            if first.get(name) != schema.get(name):
                raise ValueError(
                    f"Column {name!r} is {first.get(name, 'absent')} in pipe 0 of the mix and "
                    f"{schema.get(name, 'absent')} in pipe {number}. Make them alike first, with "
                    ".select(), .rename() or .cast()."
                )
    return first

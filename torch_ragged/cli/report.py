"""What `inspect` finds, before it is put into words, JSON or a picture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch_ragged.cli.lengths import Lengths
from torch_ragged.io.stores import without_secrets
from torch_ragged.io.survey import Survey, Surveyor
from torch_ragged.schema import Field
from torch_ragged.world import default_threads


@dataclass(frozen=True)
class Column:
    """`lengths` has an entry for each level of lists, down to the last at which any was seen."""

    name: str
    field: Field
    null_values: int
    null_lists: int
    lengths: list[Lengths]

    @property
    def needs_fill(self) -> bool:
        return self.null_values > 0 and self.field.storage.kind in "biu"


@dataclass(frozen=True)
class Report:
    paths: list[str]
    survey: Survey
    columns: list[Column]
    is_selection: bool

    @property
    def readable(self) -> list[Column]:
        return [column for column in self.columns if not column.field.problem]

    def distributions(self) -> dict[Lengths, list[str]]:
        """Each distinct one, with the lists that have it. `name[]` is the lists inside `name`."""
        found: dict[Lengths, list[str]] = {}
        for column in self.readable:
            for level, lengths in enumerate(column.lengths):
                found.setdefault(lengths, []).append(column.name + "[]" * level)
        return found


def inspect(paths: Sequence[str], names: Sequence[str] | None, everything: bool) -> Report:
    source = Surveyor(list(paths), names)
    survey = source.survey(default_threads(), everything)
    columns = [
        Column(
            name,
            replace(source.schema[name], problem=tally.problem),
            tally.null_values,
            tally.null_lists,
            [Lengths(counts) for counts in tally.lengths if counts],
        )
        for name, tally in survey.tallies.items()
    ]
    return Report(list(map(without_secrets, paths)), survey, columns, names is not None)

"""A chain's columns by name, and the stages that only choose and name them."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from torch_ragged.schema import Schema
from torch_ragged.transforms.expression import Expression, Stored, reachable

Names = str | Iterable[str]
Stage = Callable[["Columns"], "Columns"]


class Columns:
    def __init__(self, expressions: Mapping[str, Expression]) -> None:
        self.expressions = dict(expressions)

    @classmethod
    def stored(cls, schema: Schema) -> "Columns":
        return cls({name: Stored(field, (), name) for name, field in schema.items()})

    def __getitem__(self, name: str) -> Expression:
        return self.expressions[name]

    def __or__(self, expressions: Mapping[str, Expression]) -> "Columns":
        return Columns({**self.expressions, **expressions})

    @cached_property
    def schema(self) -> Schema:
        return Schema({name: e.field for name, e in self.expressions.items()})

    @property
    def is_random(self) -> bool:
        return any(expression.is_random for expression in reachable(self.expressions.values()))

    def named(self, names: Names) -> tuple[str, ...]:
        """The columns that a stage was given. They must be readable."""
        found = self.schema.resolve([names] if names is None else names)
        self.schema.check_readable(found)
        return found

    def unfinished(self, names: Names, stage: str) -> tuple[str, ...]:
        """As `named`, for a stage that would mistake padding for items."""
        found = self.named(names)
        for name in found:
            if form := self[name].field.form:
                raise ValueError(
                    f"Column {name!r} is already {form}. Put .{stage}() earlier in the chain, "
                    "or .alias() the column to have it in two forms."
                )
        return found

    def lists(self, names: Names | None, stage: str) -> tuple[str, ...]:
        """The list columns that a stage was given: by default, all that are not finished."""
        if names is None:
            every = [
                name for name, field in self.schema.items() if field.depth and not field.problem
            ]
            names = [name for name in every if not self[name].field.form] or every
        found = self.unfinished(names, stage)
        for name in found:
            if not (field := self[name].field).depth:
                raise ValueError(f".{stage}() works on lists, but column {name!r} is {field}.")
        return found

    def one_list(self, name: str, stage: str) -> str:
        first, *others = self.lists([name], stage)
        if others:
            raise ValueError(
                f".{stage}() needs one column, such as {first!r}, not all of {name!r}."
            )
        return first

    def check_free(self, name: str, remedy: str = "Choose another name.") -> None:
        if not isinstance(name, str):
            raise TypeError(f"a column name must be a string, not {name!r}")
        if name in self.expressions:
            raise ValueError(f"There is already a column {name!r}. {remedy}")


def select(columns: Columns, names: Names) -> Columns:
    if not (chosen := columns.named(names)):
        raise ValueError(".select() needs at least one column.")
    return Columns({name: columns[name] for name in chosen})


def rename(columns: Columns, new_names: Mapping[str, str]) -> Columns:
    renamed = {
        name: new + name.removeprefix(old)  # a struct's fields follow it
        for old, new in new_names.items()
        for name in columns.schema.resolve(old)
    }
    result = Columns({})
    for name, expression in columns.expressions.items():
        result.check_free(renamed.get(name, name))
        result.expressions[renamed.get(name, name)] = expression
    return result


def alias(columns: Columns, old_names: Mapping[str, str]) -> Columns:
    for new, old in old_names.items():
        for name in columns.named(old):
            columns.check_free(added := new + name.removeprefix(old))
            columns |= {added: columns[name]}
    return columns

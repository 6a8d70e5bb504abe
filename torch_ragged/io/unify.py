"""One schema for files or batches whose own schemas differ."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torch_ragged.io.exact import NANOSECONDS
from torch_ragged.io.leaves import Leaf, find
from torch_ragged.io.nulls import may_be_absent
from torch_ragged.schema import DType, Field, Schema

# Where a set of leaves comes from, as errors should say it, and the leaves by name.
Part = tuple[str, Mapping[str, Leaf]]


def unify(parts: Sequence[Part], fill_null: Any) -> Schema:
    """Every column of any part, in the type that holds all of them, or with a `problem`.

    Integers with floats come out as integers: reading refuses a float that is not a whole number.
    """
    names = dict.fromkeys(name for _, leaves in parts for name in leaves)
    structs = {name[:at] for name in names for at, letter in enumerate(name) if letter == "."}
    fields = {}
    for name in names:
        found = [(where, find(leaves, name)) for where, leaves in parts]
        if name in structs and all(leaf is None or leaf.kind == "null" for _, leaf in found):
            continue
        fields[name] = _unified(name, found, fill_null)
    return Schema(fields)


def fits(leaf: Leaf, field: Field) -> bool:
    """Whether the leaf has the field's structure. Its values are checked as they are converted."""
    if leaf.kind == "null":
        return leaf.rank <= field.depth + len(field.shape)
    own = leaf.field
    if leaf.tensor_axes is not None and own.shape != field.shape:
        return False
    if any(a != b for a, b in zip(own.shape[::-1], field.shape[::-1], strict=False)):
        return False
    return (
        leaf.rank == field.depth + len(field.shape)
        and own.is_text == field.is_text
        and (own.unit is None or field.unit is not None)
    )


def absence(name: str, where: str) -> str:
    return (
        f"Column {name!r} is missing from {where}. Leave the column out, or name it in a "
        "fill_null dict to read it as nulls there."
    )


def _unified(name: str, found: Sequence[tuple[str, Leaf | None]], fill_null: Any) -> Field:
    present = [(where, leaf) for where, leaf in found if leaf is not None]
    # Typed leaves first; among all-null ones, the deepest says the most.
    present.sort(key=lambda item: (True, -item[1].rank) if item[1].kind == "null" else (False, 0))
    first_place, first = present[0]
    field = first.field
    for _, leaf in present:
        if leaf.field.problem:
            return leaf.field
        if leaf.kind != "null" and leaf.field != field and _agree(leaf, first):
            field = _widened(field, leaf.field)
    for where, leaf in present:
        if not (_agree(leaf, first) and fits(leaf, field)):
            other_place, other = (where, leaf) if leaf is not first else present[-1]
            problem = (
                f"Column {name!r} is {_described(first)} in {first_place} but {_described(other)} "
                f"in {other_place}. Rewrite them with one type, or leave the column out."
            )
            return replace(field, problem=problem)
    for where, held in found:
        if held is None and not may_be_absent(fill_null, name, field):
            return replace(field, problem=absence(name, where))
    return field


def _agree(leaf: Leaf, first: Leaf) -> bool:
    alike = leaf.kind == first.kind or {leaf.kind, first.kind} == {"integer", "float"}
    return leaf.kind == "null" or (alike and leaf.rank == first.rank)


def _described(leaf: Leaf) -> str:
    return f"{leaf.kind} ({leaf.field})" if leaf.field.unit else str(leaf.field)


def _widened(one: Field, other: Field) -> Field:
    """A level that has a fixed size in only one of them becomes a list."""
    shape = min(one.shape, other.shape, key=len)
    units = [field.unit for field in (one, other) if field.unit]
    return Field(
        _common_dtype(one, other),
        one.depth + len(one.shape) - len(shape),
        shape,
        min(units, key=NANOSECONDS.__getitem__, default=None),
    )


def _common_dtype(one: Field, other: Field) -> DType:
    if one.dtype == other.dtype:
        return one.dtype
    if one.is_text:
        return bytes
    if one.is_integer != other.is_integer:
        return torch.uint64 if torch.uint64 in (one.dtype, other.dtype) else torch.int64
    if not one.is_integer:
        return torch.promote_types(one.dtype, other.dtype)  # type: ignore[arg-type]
    common = np.promote_types(one.storage, other.storage)
    return torch.int64 if common.kind == "f" else getattr(torch, common.name)  # uint64 with signed

"""What an Arrow schema's columns become: the one place that maps types, for every source."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import pyarrow as pa
import torch

from torch_ragged.schema import Field

_LISTS = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)
MAP_FIELDS = ("key", "value")

_NUMBERS = {
    pa.bool_(): ("bool", torch.bool),
    pa.int8(): ("integer", torch.int8),
    pa.int16(): ("integer", torch.int16),
    pa.int32(): ("integer", torch.int32),
    pa.int64(): ("integer", torch.int64),
    pa.uint8(): ("integer", torch.uint8),
    pa.uint16(): ("integer", torch.int32),
    pa.uint32(): ("integer", torch.int64),
    pa.uint64(): ("integer", torch.uint64),
    pa.float16(): ("float", torch.float16),
    pa.float32(): ("float", torch.float32),
    pa.float64(): ("float", torch.float64),
    pa.null(): ("null", torch.float32),  # until another file or batch tells the real type
}
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_BINARIES = (pa.binary(), pa.large_binary(), pa.binary_view())


class BFloat16(pa.ExtensionType):
    """Carries bfloat16 tensors, which Arrow has no type for, as their bits."""

    def __init__(self) -> None:
        super().__init__(pa.int16(), "torch_ragged.bfloat16")

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: pa.DataType, serialized: bytes) -> "BFloat16":
        return cls()


@dataclass(frozen=True, slots=True)
class Leaf:
    """One of our columns, as one file or table stores it."""

    path: tuple[str, ...]  # the Arrow column, then the struct fields down to this one
    field: Field
    kind: str  # bool, integer, float, text, timestamp, date, time, duration, null or unknown
    tensor_axes: tuple[int, ...] | None = None  # for a tensor stored flat: its permutation
    extension: str | None = None  # the name of an extension type on the way down
    literal: bool = False  # made from Python numbers, which have no width of their own

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def rank(self) -> int:
        return self.field.depth + len(self.field.shape)


def leaves_of(column: pa.Field) -> list[Leaf]:
    """A column's leaves, in the order in which Parquet stores them."""
    return list(_walk(column, (column.name,)))


def by_name(leaves: Iterable[Leaf]) -> dict[str, Leaf]:
    named: dict[str, Leaf] = {}
    for leaf in leaves:
        clash = f"There are two columns called {leaf.name!r}. Rename one of them."
        named[leaf.name] = unreadable(leaf.path, clash) if leaf.name in named else leaf
    return named


def null_leaf(name: str) -> Leaf:
    return _scalar(pa.null(), (name,))


def unreadable(path: tuple[str, ...], problem: str) -> Leaf:
    return Leaf(path, Field(bytes, problem=problem), "unknown")


def find(leaves: Mapping[str, Leaf], name: str) -> Leaf | None:
    """The leaf that holds a column. A struct that is all null is saved with no fields."""
    leaf = leaves.get(name)
    while leaf is None and "." in name:
        name = name.rpartition(".")[0]
        if name in leaves and leaves[name].kind == "null":
            return leaves[name]
    return leaf


def is_within(name: str, parent: str) -> bool:
    return name == parent or name.startswith(parent + ".")


def is_pandas_index(name: str) -> bool:
    return re.fullmatch(r"__index_level_\d+__", name) is not None


def decimal_as(type_: pa.DataType) -> pa.DataType:
    """The type that a decimal is read as."""
    return pa.int64() if type_.scale == 0 and type_.precision <= 18 else pa.float64()


def _walk(column: pa.Field, path: tuple[str, ...]) -> Iterator[Leaf]:
    type_ = column.type
    if isinstance(type_, pa.BaseExtensionType) or b"ARROW:extension:name" in (
        column.metadata or ()
    ):
        yield from _extension(column, path)
    elif isinstance(type_, pa.DictionaryType | pa.RunEndEncodedType):
        yield from _walk(pa.field("", type_.value_type), path)
    elif isinstance(type_, pa.StructType):
        for child in type_:
            yield from _walk(child, (*path, child.name))
    elif isinstance(type_, pa.MapType):
        for name, child in zip(MAP_FIELDS, (type_.key_field, type_.item_field), strict=True):
            yield from map(_listed, _walk(child, (*path, name)))
    elif isinstance(type_, _LISTS):
        yield from map(_listed, _walk(type_.value_field, path))
    elif isinstance(type_, pa.FixedSizeListType):
        for leaf in _walk(type_.value_field, path):
            # Only numbers have trailing dimensions; a fixed number of anything else is a list.
            if leaf.field.depth or leaf.field.is_text or leaf.tensor_axes is not None:
                yield _listed(leaf)
            else:
                yield _reshaped(leaf, 0, (type_.list_size, *leaf.field.shape))
    else:
        yield _scalar(type_, path)


def _extension(column: pa.Field, path: tuple[str, ...]) -> Iterator[Leaf]:
    """An extension type reads the same whether or not its library has been imported."""
    type_ = column.type
    if isinstance(type_, pa.BaseExtensionType):
        name, storage = type_.extension_name, type_.storage_type
        options = type_.__arrow_ext_serialize__() if isinstance(type_, pa.ExtensionType) else b""
    else:
        name, storage = column.metadata[b"ARROW:extension:name"].decode(), type_
        options = column.metadata.get(b"ARROW:extension:metadata", b"")
    for leaf in _walk(pa.field("", storage), path):
        leaf = replace(leaf, extension=name)
        if isinstance(type_, BFloat16):
            yield replace(leaf, field=Field(torch.bfloat16), kind="float")
        elif name == "arrow.bool8":
            yield replace(leaf, field=Field(torch.bool), kind="bool")
        elif leaf.field.is_text:
            yield leaf
        elif isinstance(type_, pa.FixedShapeTensorType):
            yield _tensor(leaf, type_.shape, type_.permutation)
        elif name.startswith("ray.data.arrow_tensor") and options.startswith(b"["):
            yield _tensor(leaf, json.loads(options), None)
        elif re.fullmatch(r"datasets\..*Array\dDExtensionType", name):
            shape = json.loads(options)[0]
            depth = int(shape[0] is None)
            yield _reshaped(leaf, depth, tuple(shape[depth:]))
        else:
            yield leaf


def _tensor(leaf: Leaf, shape: list[int], permutation: list[int] | None) -> Leaf:
    axes = tuple(permutation or range(len(shape)))
    leaf = _reshaped(leaf, 0, tuple(shape[axis] for axis in axes))
    return leaf if len(shape) == 1 else replace(leaf, tensor_axes=axes)


def _listed(leaf: Leaf) -> Leaf:
    return _reshaped(leaf, leaf.field.depth + 1, leaf.field.shape)


def _reshaped(leaf: Leaf, depth: int, shape: tuple[int, ...]) -> Leaf:
    return replace(leaf, field=replace(leaf.field, depth=depth, shape=shape))


def _scalar(type_: pa.DataType, path: tuple[str, ...]) -> Leaf:
    if type_ in _NUMBERS:
        kind, dtype = _NUMBERS[type_]
        return Leaf(path, Field(dtype), kind)
    if type_ in _STRINGS:
        return Leaf(path, Field(str), "text")
    if type_ in _BINARIES or pa.types.is_fixed_size_binary(type_):
        return Leaf(path, Field(bytes), "text")
    if pa.types.is_decimal(type_):
        return _scalar(decimal_as(type_), path)
    if pa.types.is_date(type_):
        return Leaf(path, Field(torch.int64, unit="D" if type_ == pa.date32() else "ms"), "date")
    for kind in ("timestamp", "time", "duration"):
        if getattr(pa.types, f"is_{kind}")(type_):
            return Leaf(path, Field(torch.int64, unit=type_.unit), kind)
    return unreadable(
        path,
        f"Column {'.'.join(path)!r} has the type {type_}, which has no tensor form. "
        "Convert it to numbers or text, or leave it out.",
    )

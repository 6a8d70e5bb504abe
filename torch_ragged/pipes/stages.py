"""The chain methods that choose, change and lay out columns."""

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar, cast

from torch_ragged.ops.options import MAX_PADDED_BYTES, Keep, Side
from torch_ragged.pipes import arguments as checked
from torch_ragged.pipes.chain import Chain
from torch_ragged.transforms import cast as casting
from torch_ragged.transforms import columns as naming
from torch_ragged.transforms.columns import Columns, Names
from torch_ragged.transforms.hash import hash_ids
from torch_ragged.transforms.negatives import sample_negatives
from torch_ragged.transforms.next_item import next_item
from torch_ragged.transforms.pad import pad
from torch_ragged.transforms.slice import slice_rows
from torch_ragged.transforms.sparse import sparse
from torch_ragged.transforms.stack import stack
from torch_ragged.transforms.widths import MaxLen, check_widths

Method = TypeVar("Method", bound=Callable[..., Any])


def chain_method(method: Method) -> Method:
    """Record the call on the new pipe, for its repr."""

    @functools.wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        pipe = method(self, *args, **kwargs)
        pipe._calls = f"{self._calls}\n  {checked.describe(method, *args, **kwargs)}"
        return pipe

    return cast(Method, call)


class ColumnStages(ABC):
    """Wherever `columns` is optional, it takes a name or names and means every list by default."""

    _chain: Chain

    @abstractmethod
    def _with(self, chain: Chain) -> Self: ...

    def _stage(self, function: Callable[..., Columns], *arguments: Any) -> Self:
        return self._with(self._chain.with_stage(_Stage(function, copy.deepcopy(arguments))))

    def _needs_batches(self, method: str) -> None:
        if not self._chain.batching:
            raise ValueError(f".{method}() works on batches: put .ragged_batch() before it.")

    @chain_method
    def select(self, columns: Names, *more: str) -> Self:
        """Keep only these columns, in this order. The others are never decoded."""
        first = [columns] if isinstance(columns, str | None) else checked.names(columns)
        return self._stage(naming.select, (*first, *more))

    @chain_method
    def rename(self, new_names: Mapping[str, str] | None = None, /, **more: str) -> Self:
        """Rename columns: `rename({"old": "new"})` or `rename(old="new")`."""
        return self._stage(naming.rename, checked.by_name("rename", new_names, more, str))

    @chain_method
    def alias(self, old_names: Mapping[str, str] | None = None, /, **more: str) -> Self:
        """Give a column a second name, at no cost, to have it in two forms: `alias(new="old")`."""
        return self._stage(naming.alias, checked.by_name("alias", old_names, more, str))

    @chain_method
    def cast(self, dtypes: Mapping[str, Any] | None = None, /, **more: Any) -> Self:
        """Change dtypes: `cast({"id": torch.int32})`. A value out of range is an error."""
        return self._stage(casting.cast, checked.by_name("cast", dtypes, more))

    @chain_method
    def hash(self, columns: Names, buckets: int) -> Self:
        """Turn text or integers into ids from 1 to `buckets - 1`, for `nn.Embedding(buckets, ...)`.

        0 is left for padding. The ids are the same in every process and release.
        """
        return self._stage(hash_ids, checked.names(columns), checked.integer("buckets", buckets, 2))

    @chain_method
    def slice(
        self, columns: Names | None = None, *, start: int | None = None, stop: int | None = None
    ) -> Self:
        """Slice every row as Python would: `start=-50` keeps the last 50 items."""
        bounds = checked.optional_integer("start", start), checked.optional_integer("stop", stop)
        return self._stage(slice_rows, checked.names(columns), *bounds)

    @chain_method
    def stack(self, name: str, columns: Names) -> Self:
        """Replace `k` scalar columns by one `[B, k]` column."""
        return self._stage(stack, name, checked.names(columns))

    @chain_method
    def next_item(
        self, column: str, target: str = "target", *, aligned: Names | None = None
    ) -> Self:
        """Add `target`, which is `column` without its first item, and drop each input's last.

        The inputs are `column` and the `aligned` lists: by default, all the others.
        """
        return self._stage(next_item, column, target, checked.names(aligned))

    @chain_method
    def sample_negatives(
        self,
        column: str,
        num_items: int,
        *,
        like: str | None = None,
        count: int | None = None,
        name: str = "negatives",
        seed: int = 0,
    ) -> Self:
        """Draw ids from 1 to `num_items` that are not in the row's whole, unsliced `column`.

        There is one id for each item of the list `like`, by default `column` itself. `count` alone
        gives `[B, count]` distinct ids, and with `like`, `count` ids for each item. Draws are new
        each epoch, and depend only on the seed, the epoch and the row.
        """
        items = checked.integer("num_items", num_items, 1)
        count, seed = checked.optional_integer("count", count, 1), checked.integer("seed", seed)
        return self._stage(sample_negatives, column, items, like, count, name, seed)

    @chain_method
    def pad(
        self,
        columns: Names | None = None,
        *,
        side: Side = "right",
        max_len: MaxLen = None,
        keep: Keep = None,
        value: Any = 0,
        multiple_of: int | None = None,
        mask: bool = False,
        max_bytes: int = MAX_PADDED_BYTES,
    ) -> Self:
        """Lay lists out as dense tensors, with the padding, `value`, on the given `side`.

        The width is `max_len`, or else the batch's longest row, rounded up to `multiple_of`. A
        longer row is an error unless `keep` says which end stays. Lists of lists take a `max_len`
        per level, and `max_len` and `value` may be dicts by column. `mask=True` adds a bool
        `name__mask`. A padded column of more than `max_bytes` in one batch is an error.
        """
        self._needs_batches("pad")
        multiple = checked.optional_integer("multiple_of", multiple_of, 1) or 1
        check_widths(side, max_len, keep, multiple)
        limit = checked.integer("max_bytes", max_bytes, 1)
        options = side, max_len, keep, value, multiple, bool(mask), limit
        return self._stage(pad, checked.names(columns), *options)

    @chain_method
    def sparse(
        self,
        columns: Names | None = None,
        *,
        side: Side = "right",
        max_len: MaxLen = None,
        keep: Keep = None,
        layout: str = "coo",
    ) -> Self:
        """Lay lists out as `"coo"` or `"csr"` tensors whose `to_dense()` equals `.pad()`."""
        self._needs_batches("sparse")
        check_widths(side, max_len, keep)
        layout = checked.one_of("layout", layout, "coo", "csr")
        return self._stage(sparse, checked.names(columns), side, max_len, keep, layout)


class _Stage:
    """A stage function with its arguments. Unlike a closure, it can be pickled for workers."""

    def __init__(self, function: Callable[..., Columns], arguments: tuple[Any, ...]) -> None:
        self._function, self._arguments = function, arguments

    def __call__(self, columns: Columns) -> Columns:
        return self._function(columns, *self._arguments)

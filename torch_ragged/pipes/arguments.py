"""Checks of the chain methods' plain arguments, and how calls are shown in a repr."""

import inspect
import operator
import reprlib
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60


def integer(name: str, value: Any, least: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if least is not None and value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if least is not None and value > sys.maxsize:
        raise ValueError(f"{name} must be at most 2**63 - 1, not {value}")
    return operator.index(value)


def optional_integer(name: str, value: Any, least: int | None = None) -> int | None:
    return None if value is None else integer(name, value, least)


def one_of(name: str, value: Any, *choices: str) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
    return value


def names(columns: Any) -> Any:
    """A name, None, or names that the caller can no longer change or use up."""
    if isinstance(columns, set | frozenset):  # whose order differs from process to process
        return tuple(sorted(columns))
    if isinstance(columns, Iterable) and not isinstance(columns, str):
        return tuple(columns)
    if columns is not None and not isinstance(columns, str):
        raise TypeError(f"columns must be a name or a list of names, not {columns!r}")
    return columns


def by_name(
    method: str, given: Any, more: Mapping[str, Any], kind: type = object
) -> dict[str, Any]:
    """A dict and keyword arguments as one, with values of this kind."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f".{method}() takes a dict by column, or keywords, not {given!r}")
    merged = {**(given or {}), **more}
    for name, value in merged.items():
        if not isinstance(name, str) or not isinstance(value, kind):
            raise TypeError(f".{method}() needs column names, not {name!r}: {value!r}")
    return merged


def describe(method: Callable[..., Any], *args: Any, **kwargs: Any) -> str:
    """A call as it was written."""
    shown = [*map(_show, args), *(f"{name}={_show(value)}" for name, value in kwargs.items())]
    return f".{method.__name__}({', '.join(shown)})"


def _show(value: Any) -> str:
    return value.__name__ if inspect.isroutine(value) else _short.repr(value)

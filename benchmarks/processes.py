"""Running work in a process of its own, and weighing that process."""

import multiprocessing
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


class Failed(Exception):
    """The work raised, crashed or hung."""


def forked(work: Callable[[], Iterable[T]], patience_s: float | None = 300) -> Iterator[T]:
    """Yield what `work` yields in a child process.

    The parent only imports, so a fork of it is as fresh as a new interpreter and seconds cheaper.
    """
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_serve, args=(work, sender))
    child.start()
    sender.close()
    try:
        while receiver.poll(patience_s):
            item = receiver.recv()
            if item is None:
                child.join(10)  # its exit must not take a core from the next measurement
                return
            if isinstance(item, Failed):
                raise item
            yield item
        raise Failed(f"no result in {patience_s} s")
    except EOFError:
        child.join()
        raise Failed(f"the process ended with code {child.exitcode}") from None
    finally:
        child.kill()
        child.join()


@contextmanager
def background(work: Callable[[], Iterable[T]]) -> Iterator[T]:
    """The first thing that `work` yields. It carries on in its process until the block ends."""
    with closing(forked(work)) as items:
        yield next(items)


def _serve(work: Callable[[], Iterable[object]], sender: Connection) -> None:
    os.dup2(sys.__stderr__.fileno(), 1)  # a peer's chatter must not land in the tables
    multiprocessing.set_start_method("fork", force=True)
    try:
        for item in work():
            sender.send(item)
        sender.send(None)
    except Exception as error:
        sender.send(Failed(report(error)))


def report(error: Exception) -> str:
    """Print the traceback, and return a line for the table."""
    traceback.print_exception(error)
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"[:160]


class Memory:
    """This process's resident memory, in MiB above what it was at the start."""

    def __init__(self) -> None:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        self._start = self._read("VmRSS")

    def peak(self) -> float:
        return self._read("VmHWM") - self._start

    @staticmethod
    def _read(field: str) -> float:
        return (
            int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
        )

"""The threads of one pass, which all end together.

They are daemons with a stop flag, where `concurrent.futures` would make the interpreter finish
every queued task before it could exit.
"""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 10  # a thread stuck on a dead connection must not hang its caller too
_END = object()


class Stopped(Exception):
    """The pass is over, and nobody wants this result."""


class Crew:
    """All work runs inside `setting()`, and an error in that is the work's own."""

    def __init__(self, setting: Callable[[], AbstractContextManager[Any]]) -> None:
        self.setting, self._pid = setting, os.getpid()
        self._threads: list[threading.Thread] = []
        self._wakers: list[Callable[[], Any]] = []
        self.lock = threading.RLock()
        self.stopped = False
        _crews.add(self)

    def check(self) -> None:
        if self.stopped:
            raise Stopped

    def start(self, name: str, work: Callable[[], None], wake: Callable[[], Any]) -> None:
        """Run `work` on a new thread. `wake` must end any wait of its own."""
        with self.lock:
            self.check()
            thread = threading.Thread(target=work, name=f"torch_ragged {name}", daemon=True)
            self._wakers.append(wake)  # first, since Ctrl-C may come while `start` waits
            thread.start()
            self._threads.append(thread)

    def ahead(self, name: str, items: Iterator[T], depth: int) -> Iterator[T]:
        """The same items, made on a new thread, at most `depth` of them ahead of their use."""
        room: SimpleQueue[None] = SimpleQueue()
        made: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

        def make() -> None:
            try:
                while True:
                    room.get()
                    self.check()
                    with self.setting():
                        item = next(items, _END)
                    made.put((item, None))
                    if item is _END:
                        return
                    del item  # or it would be held while the next is made
            except Stopped as stopped:
                made.put((_END, stopped.with_traceback(None)))  # frames would keep windows alive
            except BaseException as error:
                made.put((_END, error))

        def take() -> Any:
            item, error = made.get()
            room.put(None)
            try:
                if error:
                    raise error
                return item
            finally:
                del error  # its traceback holds this frame, and a cycle would hold a window

        for _ in range(depth):
            room.put(None)
        self.start(name, make, lambda: room.put(None))
        return iter(take, _END)

    def close(self) -> bool:
        """Stop the threads. Returns whether all have ended."""
        if os.getpid() != self._pid:  # a forked copy has no threads, and its lock may be held
            return False
        with self.lock:
            self.stopped = True
            while self._wakers:
                self._wakers.pop()()
        # The garbage collector may close a crew from one of its threads, which others wait for.
        if threading.current_thread() not in self._threads:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            for thread in self._threads:
                thread.join(deadline - time.monotonic())
        return not any(thread.is_alive() for thread in self._threads)


class Pool:
    """Runs tasks in the order given, on up to `size` of a crew's threads."""

    def __init__(self, crew: Crew, name: str, size: int) -> None:
        self._crew, self._name, self._unstarted = crew, name, size
        self._tasks: SimpleQueue[Any] = SimpleQueue()
        self._unfinished: set[Future[Any]] = set()

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        future: Future[T] = Future()
        with self._crew.lock:
            self._crew.check()
            if self._unstarted:
                self._unstarted -= 1
                self._crew.start(self._name, self._work, lambda: self._tasks.put(None))
            self._unfinished.add(future)
            self._tasks.put((future, function, arguments))
        return future

    def drain(self) -> None:
        """Wait for the tasks so far."""
        wait(self._unfinished.copy())

    def _work(self) -> None:
        while self._run(self._tasks.get()):
            pass

    def _run(self, task: Any) -> bool:
        if task is None:
            return False
        future, function, arguments = task
        try:
            self._crew.check()
            with self._crew.setting():
                result = function(*arguments)
            task = arguments = None  # whoever waits may count on their memory
            future.set_result(result)
        except Stopped:
            future.set_exception(Stopped())
        except BaseException as error:
            future.set_exception(error)
        self._unfinished.remove(future)
        del task, future  # an error's traceback holds this frame, and a cycle would hold a window
        return True


_crews: weakref.WeakSet[Crew] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """A daemon thread that is still inside pyarrow when the interpreter ends can abort it."""
    for crew in list(_crews):
        crew.close()

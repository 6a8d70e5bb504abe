import contextlib
import gc
import os
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import psutil
import pytest

import torch_ragged as tr
from tests.pipes.support import histories, write
from torch_ragged.io.parquet import ParquetSource
from torch_ragged.plan.pieces import Pieces
from torch_ragged.runtime.crew import Crew, Pool, Stopped
from torch_ragged.runtime.reading import Reader
from torch_ragged.runtime.stats import Clocks

_earlier = set()


@pytest.fixture(autouse=True)
def _ignore_passes_that_other_tests_hold_open():
    _earlier.update(threading.enumerate())


def our_threads():
    return [t.name for t in set(threading.enumerate()) - _earlier if "torch_ragged" in t.name]


def open_files():
    return {(file.path, file.fd) for file in psutil.Process().open_files()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("endings"), histories(40_000), [20_000] * 2, 2500)


@pytest.fixture
def pipe(folder):
    """Its pass has open files and many windows. Nothing is left to the garbage collector."""
    files = open_files()
    gc.disable()
    yield tr.read_parquet(folder, threads=3).shuffle(buffer_bytes=200_000).ragged_batch(64).pad()
    gc.enable()
    assert our_threads() == []
    assert open_files() <= files


@pytest.mark.parametrize("steps", [1, 200, None])
def test_no_thread_file_or_window_outlives_a_pass(pipe, steps):
    next(iter(pipe))
    tracemalloc.start()
    for step, _ in enumerate(pipe, 1):
        assert step > 1 or our_threads()
        if step == steps:
            break
    del _
    left, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert our_threads() == []
    assert left < peak / 3


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_error_in_a_mapped_function_ends_the_threads(pipe, error):
    def fail(batch):
        raise error

    with pytest.raises(error) as kept:
        list(pipe.map(fail))
    assert kept.traceback and our_threads() == []


def test_an_error_in_a_background_thread_reaches_the_caller_as_it_is(pipe, monkeypatch):
    failure, read = MemoryError("no room"), ParquetSource.read

    def failing(self, group, *rest):
        if group == 5:
            raise failure
        yield from read(self, group, *rest)

    monkeypatch.setattr(ParquetSource, "read", failing)
    monkeypatch.delattr(ParquetSource, "read_small")
    with pytest.raises(MemoryError) as raised:
        list(pipe)
    assert raised.value is failure


@pytest.mark.parametrize("thread", ["windows", "decode", "runs", "gather"])
def test_a_back_end_that_fails_on_a_thread_is_an_error_and_no_hang(pipe, monkeypatch, thread):
    def in_use(self):
        if threading.current_thread().name.endswith(thread):
            raise RuntimeError("the device is lost")
        return contextlib.nullcontext()

    monkeypatch.setattr("torch_ragged.runtime.backend.Host.in_use", in_use)
    with pytest.raises(RuntimeError, match="the device is lost"):
        list(pipe)


SCRIPT = """
import os, signal, sys, threading
import torch_ragged as tr

assert not {"tensorflow", "triton", "cupy"} & set(sys.modules)
pipe = tr.read_parquet(sys.argv[1]).shuffle(buffer_bytes=200_000).ragged_batch(64)
try:
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    while True:
        for batch in pipe:
            pass
except KeyboardInterrupt:
    pass
assert not [thread for thread in threading.enumerate() if "torch_ragged" in thread.name]
unfinished = iter(pipe)
print(next(unfinished).num_rows)
"""


def test_a_script_survives_ctrl_c_and_exits_cleanly_in_the_middle_of_a_pass(folder):
    env = {**os.environ, "PYTHONWARNINGS": "error::ResourceWarning"}
    done = subprocess.run([sys.executable, "-c", SCRIPT, folder], capture_output=True, env=env)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"64\n", b"")


def test_a_dropped_task_does_not_leave_the_next_one_of_its_cursor_waiting(folder, monkeypatch):
    waiting, run, fetch = threading.Event(), Pool._run, Reader._decode

    def stop_between_the_two(pool, task):
        if task and task[2][0][0].piece == (0, 10):
            waiting.wait(10)
            crew.stopped = True
        return run(pool, task)

    monkeypatch.setattr(Pool, "_run", stop_between_the_two)
    monkeypatch.setattr(Reader, "_decode", lambda *arguments: waiting.set() or fetch(*arguments))
    source, crew = ParquetSource(folder), Crew(contextlib.nullcontext)
    halves = Pieces(*np.array([[0, 0], [0, 10], [10, 20], [0, 0]]))
    reader = Reader(source, ["id"], source.groups(["id"]), crew, 2, Clocks())
    with pytest.raises(Stopped):
        next(reader.read([halves[:1], halves[1:]]))()
    assert crew.close() and waiting.is_set()


def test_ctrl_c_as_a_thread_starts_does_not_leave_it_behind(monkeypatch):
    start, started, crew = threading.Thread.start, [], Crew(contextlib.nullcontext)

    def interrupted(thread):
        start(thread)
        started.append(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        crew.ahead("numbers", iter(range(9)), 1)
    crew.close()
    started[0].join(10)
    assert our_threads() == []


def test_a_small_buffer_keeps_the_default_threads_few(folder, monkeypatch):
    monkeypatch.setattr("torch_ragged.runtime.executor.default_threads", lambda: 32)
    pipe = tr.read_parquet(folder).shuffle(buffer_bytes=200_000).ragged_batch(64)
    assert max(our_threads().count("torch_ragged decode") for _ in pipe) == 2

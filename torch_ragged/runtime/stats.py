"""Where a pass spends its time."""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Stats:
    """The latest pass so far. The last three are summed over background threads.

    `waiting_seconds` is how long the loop was kept waiting for data, its first batch included.
    `reading_seconds` is the decoding threads' time off the CPU: waiting for storage or for a core.
    With DataLoader workers, the last three are spent in other processes, and are None.
    """

    batches: int = 0
    rows: int = 0
    seconds: float = 0.0
    waiting_seconds: float = 0.0
    reading_seconds: float | None = None
    decoding_seconds: float | None = None
    gathering_seconds: float | None = None

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds if self.seconds else 0.0

    @property
    def waiting_share(self) -> float:
        return self.waiting_seconds / self.seconds if self.seconds else 0.0

    def __str__(self) -> str:
        text = (
            f"{self.rows:,} rows in {self.batches:,} batches, {self.rows_per_second:,.0f} rows/s; "
            f"waited for data {self.waiting_seconds:.2f} s of {self.seconds:.2f} s "
            f"({self.waiting_share:.0%})"
        )
        if self.gathering_seconds is None:
            return text
        return (
            f"{text}\nin the background: reading {self.reading_seconds:.2f} s, "
            f"decoding {self.decoding_seconds:.2f} s, gathering {self.gathering_seconds:.2f} s"
        )


class Clocks:
    """The background threads' time."""

    def __init__(self) -> None:
        self.reading = self.decoding = self.gathering = 0.0
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def decode(self) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.thread_time()
        yield
        wall, cpu = time.perf_counter() - wall, time.thread_time() - cpu
        with self._lock:
            self.reading += max(wall - cpu, 0)
            self.decoding += cpu

    @contextlib.contextmanager
    def gather(self) -> Iterator[None]:
        cpu = time.thread_time()
        yield
        with self._lock:
            self.gathering += time.thread_time() - cpu

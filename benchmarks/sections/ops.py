"""The kernels by themselves, as `benchmarks.kernels` measures them."""

from collections.abc import Iterator
from functools import partial

from benchmarks import kernels
from benchmarks.cases import Figure, Gauge, Job, Section
from benchmarks.data import NO_DATA


def _figures(job: Job, device: str) -> Iterator[Figure]:
    for row in kernels.measure(device):
        yield Figure(row.case, row.ours, "µs")
        for name, time in {"the floor": row.floor, **row.peers}.items():
            yield Figure(f"↳ {name}", time, "µs", remark=f"{time / row.ours:.2f} times ours")
        if device == "cpu" and "FBGEMM" not in row.peers:
            yield Figure("↳ FBGEMM", None, remark="not installed")


def section(device: str, note: str) -> Section:
    gauge = Gauge(f"`ops` on {device}", NO_DATA, partial(_figures, device=device))
    return Section("kernels", "Kernels", note, "figures", [gauge])


SECTION = section("cpu", "One call on one thread. The floor is the cost of writing the output.")

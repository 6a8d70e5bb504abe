"""The kernels beside their peers and the memory's own limit.

    python -m benchmarks.kernels [--device cpu|cuda]

On the CPU the whole call is timed, on one thread, and the floor is the cost of writing its output.
On a GPU the device's time is taken, without the checks that would wait for it, and the floor is the
bytes read and written over the speed of a large copy. Every peer's result must equal ours.
"""

import argparse
import importlib.util
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torch_ragged import ops
from torch_ragged.ops import dispatch
from torch_ragged.ops.offsets import from_lengths

Call = Callable[[], Tensor]


@dataclass(frozen=True)
class Row:
    """One case. Times are in microseconds."""

    case: str
    ours: float
    floor: float
    peers: dict[str, float]


def measure(device: str = "cpu") -> list[Row]:
    return cpu_rows() if device == "cpu" else cuda_rows()


def table(rows: list[Row]) -> str:
    """The rows as Markdown."""
    lines = ["| Kernel, µs | Ours | Floor | Floor / ours | Peers (times ours) |", "|---" * 5 + "|"]
    for row in rows:
        peers = ", ".join(
            f"{name} {us:,.0f} ({us / row.ours:.1f})" for name, us in row.peers.items()
        )
        lines.append(
            f"| {row.case} | {row.ours:,.0f} | {row.floor:,.0f} | {row.floor / row.ours:.0%} "
            f"| {peers} |"
        )
    return "\n".join(lines)


def cpu_rows() -> list[Row]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return [_cpu_pad(rows, 50) for rows in (1024, 65_536)]
    finally:
        torch.set_num_threads(threads)


def cuda_rows() -> list[Row]:
    source = torch.zeros(1 << 30, dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    bytes_per_us = 2 * source.nbytes / _device_us(lambda: target.copy_(source))
    cases = [
        _pad_case(1 << 20, 50, torch.int64),
        _pad_case(1 << 20, 50, torch.int32),
        _pad_case(32_768, 1024, torch.int32),
        _coo_case(1 << 20, 50),
        _pad_case(16_384, 50, torch.float32, (64,)),
    ]
    rows = []
    for case, read_bytes, ours, peers in cases:
        _check(ours, peers)
        floor = (read_bytes + ours().nbytes) / bytes_per_us
        times = {name: _device_us(peer) for name, peer in peers.items()}
        best = min(times, key=times.__getitem__)
        rows.append(Row(case, _device_us(ours), floor, {best: times[best]}))
    return rows


def _cpu_pad(rows: int, width: int) -> Row:
    values, offsets = _column(rows, width, torch.int64, (), "cpu")
    lengths = offsets.diff().tolist()

    def ours() -> Tensor:
        return ops.pad(values, offsets, max_len=width)

    peers: dict[str, Call] = {}
    if importlib.util.find_spec("fbgemm_gpu"):
        importlib.import_module("fbgemm_gpu")
        peers["FBGEMM"] = lambda: torch.ops.fbgemm.jagged_to_padded_dense(
            values, [offsets], [width]
        )
    peers["pad_sequence"] = lambda: torch.nn.utils.rnn.pad_sequence(
        list(values.split(lengths)), batch_first=True
    )
    _check(ours, peers)
    floor = _host_us(lambda: np.empty(rows * width * 8, np.uint8).fill(1))
    times = {name: _host_us(peer) for name, peer in peers.items()}
    return Row(f"pad {rows:,} × {width} int64", _host_us(ours), floor, times)


def _pad_case(
    rows: int, width: int, dtype: torch.dtype, trailing: tuple[int, ...] = (), device: str = "cuda"
) -> tuple[str, int, Call, dict[str, Call]]:
    values, offsets = _column(rows, width, dtype, trailing, device)

    def by_index() -> Tensor:
        places = offsets[:-1, None] + torch.arange(width, device=device)
        is_item = (places < offsets[1:, None]).view(rows, width, *[1] * len(trailing))
        return torch.where(is_item, values[places.clamp_(max=len(values) - 1)], 0)

    def jagged() -> Tensor:
        items = values.view(len(values), -1)
        padded = torch.ops.aten._jagged_to_padded_dense_forward(items, [offsets], [width], 0)
        return padded.view(rows, width, *trailing)

    shape = " × ".join(f"{size:,}" for size in (rows, width, *trailing))
    return (
        f"pad {shape} {str(dtype).removeprefix('torch.')}",
        values.nbytes + offsets.nbytes,
        lambda: dispatch.to_padded(values, offsets, width, left=False),
        {"index arithmetic": by_index, "aten jagged": jagged},
    )


def _coo_case(
    rows: int, width: int, device: str = "cuda"
) -> tuple[str, int, Call, dict[str, Call]]:
    from torch_ragged.ops import gpu

    values, offsets = _column(rows, width, torch.int32, (), device)
    total, cuts, widths = len(values), offsets.new_tensor([0, rows]), offsets.new_tensor([width])

    def by_repeating() -> Tensor:
        numbers = torch.repeat_interleave(offsets.diff(), output_size=total)
        return torch.cat([numbers, torch.arange(total, device=device) - offsets[numbers]])

    return (
        f"COO indices, {rows:,} rows",
        offsets.nbytes,
        lambda: gpu.coo_indices(offsets, cuts, widths, False, total=total),
        {"repeat_interleave": by_repeating},
    )


def _column(
    rows: int, width: int, dtype: torch.dtype, trailing: tuple[int, ...], device: str
) -> tuple[Tensor, Tensor]:
    """Heavy-tailed rows, the median a quarter of `width` long and the longest all of it."""
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(math.log(width / 4), 1.0, rows).clip(1, width).astype(np.int64)
    values = rng.integers(1, 1_000_000, (lengths.sum(), *trailing))
    offsets = from_lengths(torch.from_numpy(lengths))
    return torch.from_numpy(values).to(device, dtype), offsets.to(device)


def _check(ours: Call, peers: dict[str, Call]) -> None:
    for name, peer in peers.items():
        if not torch.equal(ours(), peer()):
            raise AssertionError(f"{name} gives another result than ours")


def _host_us(call: Callable[[], object], seconds: float = 0.5) -> float:
    """The median call, in CPU time, so that other processes disturb it less."""
    call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.thread_time()
        call()
        times.append(time.thread_time() - start)
    return float(np.median(times)) * 1e6


def _device_us(call: Call, calls: int = 20) -> float:
    call()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(50_000_000)  # launches queue up meanwhile, so Python's share is not timed
    start.record()
    for _ in range(calls):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e3 / calls


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device; use --device cpu")
    print(table(measure(device)))

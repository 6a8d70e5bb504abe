"""What the kernels compute, in plain Python, on lists of rows."""

import itertools

import torch

DTYPES = [
    torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16,
    torch.uint32, torch.uint64, torch.float16, torch.bfloat16, torch.float32, torch.float64,
    torch.complex64, torch.complex128,
]  # fmt: skip

# Without a GPU, Triton's interpreter runs the kernels on CPU tensors.
TRITON_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def pad_row(row, width, left=False, keep_last=False, fill=0):
    kept = row[max(len(row) - width, 0) :] if keep_last else row[:width]
    padding = [fill] * (width - len(kept))
    return padding + kept if left else kept + padding


def pad(rows, side="right", max_len=None, keep=None, value=0):
    width = max(map(len, rows), default=0) if max_len is None else max_len
    return [pad_row(row, width, side == "left", keep == "last", value) for row in rows]


def coo_indices(lengths, width, left):
    """Row numbers, then column numbers."""
    numbers = [row for row, length in enumerate(lengths) for _ in range(length)]
    columns = [range(width - length, width) if left else range(length) for length in lengths]
    return numbers + flat(columns)


def flat(rows):
    return [item for row in rows for item in row]


def offsets_of(lengths):
    return [0, *itertools.accumulate(lengths)]


def as_tensors(rows, device="cpu", dtype=torch.int64):
    offsets = torch.tensor(offsets_of(map(len, rows)), device=device)
    return torch.tensor(flat(rows), dtype=dtype, device=device), offsets

"""numba's and Triton's kernels against the reference. Items are compared as bytes."""

import math
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ops import reference
from tests.ops.reference import TRITON_DEVICE, flat, offsets_of
from torch_ragged.ops import cpu, gpu


class Numba:
    array = staticmethod(np.array)

    def run(self, name, *arguments, total=None, **options):
        return getattr(cpu, name)(*arguments, **options)

    def take(self, values, rows):
        return cpu.take([values], rows)[0]


class Triton:
    def array(self, array):
        return torch.tensor(array, device=TRITON_DEVICE)

    def run(self, name, *arguments, **options):
        return getattr(gpu, name)(*arguments, **options).cpu().numpy()

    def take(self, values, rows):
        return self.run("take", values, rows)


backends = pytest.mark.parametrize("backend", [Numba(), Triton()], ids=["numba", "triton"])
quick = settings(max_examples=30)


def ints(backend, numbers):
    return backend.array(np.array(numbers, np.int64))


def noise(count, dtype="int64", trailing=()):
    size = count * math.prod(trailing) * np.dtype(dtype).itemsize
    bits = np.frombuffer(random.Random(count).randbytes(size), dtype)
    return bits.reshape(count, *trailing)


def items(array):
    return [item.tobytes() for item in array]


def check_pad(backend, values, spans, slots, left=False, keep_last=False, **options):
    """`slots` is one width, or a list of each row's."""
    fill = bytes(range(1, values.itemsize + 1))
    widths = slots if isinstance(slots, list) else [slots] * len(spans)
    source, filler = items(values), fill * math.prod(values.shape[1:])
    expected = [
        reference.pad_row(source[start:stop], width, left, keep_last, filler)
        for (start, stop), width in zip(spans, widths, strict=True)
    ]
    result = backend.run(
        "pad", backend.array(values), *bounds(backend, spans),
        ints(backend, offsets_of(slots)) if isinstance(slots, list) else slots,
        left=left, keep_last=keep_last, fill=fill, total=sum(widths), **options,
    )  # fmt: skip
    assert (result.dtype, result.shape) == (values.dtype, (sum(widths), *values.shape[1:]))
    assert result.tobytes() == b"".join(flat(expected))


def check_compact(backend, values, spans):
    offsets, source = offsets_of(stop - start for start, stop in spans), items(values)
    result = backend.run(
        "compact", backend.array(values), *bounds(backend, spans), ints(backend, offsets),
        total=offsets[-1],
    )  # fmt: skip
    assert (result.dtype, result.shape) == (values.dtype, (offsets[-1], *values.shape[1:]))
    assert items(result) == flat(source[start:stop] for start, stop in spans)


def check_coo(backend, batches, spare, left):
    widths = [max(lengths, default=0) + spare for lengths in batches]
    offsets = offsets_of(flat(batches))
    result = backend.run(
        "coo_indices", ints(backend, offsets), ints(backend, offsets_of(map(len, batches))),
        ints(backend, widths), left, total=offsets[-1],
    )  # fmt: skip
    assert result.tolist() == flat(
        map(reference.coo_indices, batches, widths, [left] * len(widths))
    )


def bounds(backend, spans):
    return ints(backend, [span[0] for span in spans]), ints(backend, [span[1] for span in spans])


def scattered(count, lengths):
    """Rows of these lengths anywhere among `count` items."""
    rng = random.Random(0)
    return [(start := rng.randint(0, count - length), start + length) for length in lengths]


@st.composite
def columns(draw):
    """Values, and rows in them that overlap and come in any order."""
    count = draw(st.integers(0, 70))
    dtype = draw(st.sampled_from(["int8", "int16", "int32", "int64"]))
    trailing = draw(st.sampled_from([(), (), (), (3,), (4,), (2, 8), (0,)]))
    span = st.tuples(st.integers(0, count), st.integers(0, count)).map(sorted)
    return noise(count, dtype, trailing), draw(st.lists(span, max_size=20))


@backends
@quick
@given(columns(), st.integers(0, 40), st.booleans(), st.booleans())
def test_pad_fills_slots_of_one_width(backend, column, width, left, keep_last):
    check_pad(backend, *column, width, left, keep_last)


@backends
@quick
@given(columns(), st.randoms(), st.booleans(), st.booleans())
def test_pad_fills_a_slot_for_each_row(backend, column, rng, left, keep_last):
    check_pad(backend, *column, [rng.randint(0, 40) for _ in column[1]], left, keep_last)


@backends
@quick
@given(columns())
def test_compact_puts_rows_end_to_end(backend, column):
    check_compact(backend, *column)


@backends
@quick
@given(
    st.lists(st.lists(st.integers(0, 9), max_size=6), min_size=1, max_size=7),
    st.sampled_from([0, 3, 2**40]),
    st.booleans(),
)
def test_coo_indices_number_each_batch_of_a_run_afresh(backend, batches, spare, left):
    check_coo(backend, batches, spare, left)


LENGTHS = {
    "no rows": [],
    "all empty": [0] * 5,
    "one item": [1],
    "many short": [row * 7 % 12 for row in range(300)],
    "every length": list(range(140)),
    "runs of empty rows": [0] * 130 + [3] + [0] * 260 + [1024, 0, 0, 2] + [0] * 128,
    "one freak": [2, 9000, 0, 1025, 3],
}


@backends
@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
def test_rows_of_any_lengths_cross_blocks_and_chunks(backend, lengths):
    values, spans = noise(10_000, "int32"), scattered(10_000, lengths)
    check_compact(backend, values, spans)
    check_pad(backend, values, spans, 7, left=True, keep_last=True)
    check_pad(backend, values, spans, [n + row % 3 for row, n in enumerate(lengths)], left=True)
    check_coo(backend, [lengths[:3], [], lengths[3:200], lengths[200:]], 1, left=True)


@backends
@pytest.mark.parametrize(
    ("rows", "width"), [(257, 1), (131, 50), (5, 1023), (5, 1024), (5, 1025), (3, 4099)]
)
def test_uniform_slots_of_any_width_cross_blocks_and_chunks(backend, rows, width):
    lengths = [(row * 611 + width) % (width + 3) for row in range(rows)]
    check_pad(backend, noise(5000, "int16"), scattered(5000, lengths), width, left=True)


@backends
def test_rows_at_the_very_ends_of_the_values_are_copied_exactly(backend):
    spans = [(0, n) for n in range(40)] + [(300 - n, 300) for n in range(40, -1, -1)]
    check_compact(backend, noise(300), spans)
    check_pad(backend, noise(300), spans, 33, left=True)
    check_pad(backend, noise(300), spans, 33, left=False)


@backends
@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "float32", "int64", "uint64"])
@pytest.mark.parametrize("trailing", [(), (3,), (0,)])
@pytest.mark.parametrize("count", [0, 1, 200])
def test_take_picks_rows(backend, dtype, trailing, count):
    values = noise(50, "uint8", trailing) > 127 if dtype == "bool" else noise(50, dtype, trailing)
    rows = random.Random(0).choices(range(50), k=count)
    result = backend.take(backend.array(values), ints(backend, rows))
    assert (result.dtype, result.shape) == (values.dtype, (count, *trailing))
    assert items(result) == [values[row].tobytes() for row in rows]


def test_take_on_the_cpu_serves_several_arrays_strided_ones_and_int32_rows():
    rows, arrays = np.array([2, 0, 2]), [np.arange(6)[::2], np.arange(6, dtype="i2").reshape(3, 2)]
    for given_rows in (rows, rows.astype(np.int32), rows.repeat(2)[::2]):
        taken = [array.tolist() for array in cpu.take(arrays, given_rows)]
        assert taken == [[4, 0, 4], [[4, 5], [0, 1], [4, 5]]]
    assert cpu.take([np.arange(3)], rows[::-2])[0].tolist() == [2, 2]


def test_take_on_the_cpu_never_copies_the_pointers_of_objects():
    with pytest.raises(TypeError):
        cpu.take([np.array(["a", None, "c"], object)], np.array([2, 0]))


@given(columns(), st.booleans())
def test_positions_and_offsets_say_what_the_copying_kernels_would_do(column, left):
    starts, stops = bounds(Numba, spans := column[1])
    rows = [list(range(*span)) for span in spans]
    offsets = cpu.offsets_of(starts, stops)
    assert offsets.tolist() == offsets_of(map(len, rows))
    assert cpu.positions(starts, stops, offsets, left).tolist() == flat(rows)
    padded = [reference.pad_row(row, 70, left, fill=-1) for row in rows]
    assert cpu.positions(starts, stops, 70, left).tolist() == flat(padded)


@pytest.mark.parametrize("width", [1, 5, 70, 600])
def test_numba_writes_nothing_past_its_output(width, monkeypatch):
    moats = []

    def empty(shape, dtype):
        memory = np.full(shape[0] + 1024, -7, dtype)
        moats.append(memory[shape[0] :])
        return memory[: shape[0]]

    monkeypatch.setattr(cpu, "empty", empty)
    values, spans = noise(500), scattered(400, [row % 19 for row in range(230)])
    check_compact(Numba(), values, spans)
    check_pad(Numba(), values, spans, width, left=True)
    check_pad(Numba(), values, spans, width, left=False)
    assert [set(moat.tolist()) for moat in moats] == [{-7}] * 3


def test_triton_shares_a_freak_row_among_more_programs(monkeypatch):
    monkeypatch.setattr(gpu, "_FREAK_CHUNKS", 1)
    lengths = [1] * 200 + [4500]
    check_pad(Triton(), noise(5000), scattered(5000, lengths), lengths, widest=4500)


@pytest.mark.parametrize("lent_from", [0, 1, 3])
def test_triton_takes_values_that_are_not_aligned(lent_from):
    # A tensor that comes through DLPack has a storage that may itself start anywhere.
    memory = torch.arange(-lent_from, 13, dtype=torch.int32, device=TRITON_DEVICE)
    values = torch.from_dlpack(memory[lent_from:])[1:].view(3, 4)
    padded = gpu.pad(values, *bounds(Triton(), [(1, 2), (0, 3)]), 2, left=True)
    assert padded.tolist() == [[0] * 4, [5, 6, 7, 8], [1, 2, 3, 4], [5, 6, 7, 8]]


@pytest.mark.parametrize("slots", [4, [0, 9, 2, 2**62, -5, 20]])
def test_triton_stays_inside_its_buffers_when_indices_are_wild(slots, monkeypatch):
    triton, moat = Triton(), 2048
    source = torch.full((2 * moat + 10,), -1, device=TRITON_DEVICE)
    target = torch.full((2 * moat + 20,), -2, device=TRITON_DEVICE)
    source[moat:-moat] = 1
    monkeypatch.setattr(gpu, "empty", lambda shape, like: target[moat:-moat])
    spans = [(-3, 2), (8, 14), (5, 1), (2**62, -(2**62)), (-(2**62), 2**62)]
    slots = slots if isinstance(slots, int) else ints(triton, slots)
    gpu.pad(source[moat:-moat], *bounds(triton, spans), slots, left=True, total=20)
    assert 1 in target
    assert -1 not in target
    assert set(target[:moat].tolist() + target[-moat:].tolist()) == {-2}

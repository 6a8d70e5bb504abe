"""What only a device can show. The other tests of this folder run on it too."""

import pytest
import torch

from tests.ops.reference import as_tensors
from torch_ragged import ops
from torch_ragged.ops import interop

pytestmark = pytest.mark.gpu

ROWS, PADDED = [[10, 20], [], [2**53 + 1]], [[10, 20], [0, 0], [0, 2**53 + 1]]
BUSY_CYCLES = 200_000_000  # about a tenth of a second


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def need_memory(gib):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gib << 30:
        pytest.skip(f"needs {gib} GiB of free GPU memory")


def test_a_padded_output_may_pass_2_to_the_31_elements():
    need_memory(8)
    rows = 2**21 + 3
    values = (torch.arange(rows, device="cuda") % 251 + 1).to(torch.uint8)
    offsets = torch.arange(rows + 1, device="cuda")
    padded = ops.pad(values, offsets, side="left", max_len=1024, value=255)
    assert padded.numel() > 2**31
    assert torch.equal(padded[:, -1], values)
    assert padded[:, :-1].amin() == 255
    assert torch.equal(ops.unpad(padded, offsets, side="left"), values)


def test_one_row_may_pass_2_to_the_31_elements():
    need_memory(10)
    values = torch.arange(251, dtype=torch.uint8, device="cuda").repeat(2**31 // 251 + 9)
    offsets = torch.tensor([0, 5, len(values)], device="cuda")
    swapped, _ = ops.gather_rows(values, offsets, torch.tensor([1, 0]))
    assert torch.equal(swapped[:-5], values[5:])
    assert torch.equal(swapped[-5:], values[:5])


def test_sparse_indices_may_pass_2_to_the_31_elements():
    need_memory(24)
    rows, width = 2**20 + 3, 1024
    values = torch.ones(rows * width, dtype=torch.bool, device="cuda")
    offsets = torch.arange(rows + 1, device="cuda") * width
    numbers, columns = ops.to_sparse_coo(values, offsets).indices().view(2, rows, width)
    assert (numbers == torch.arange(rows, device="cuda")[:, None]).all()
    assert (columns == torch.arange(width, device="cuda")).all()


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_non_blocking_ops_and_their_gradients_never_wait():
    values, offsets = as_tensors([[1, 2], [3]], "cuda", torch.float32)
    values.requires_grad_()
    torch.cuda.set_sync_debug_mode("error")
    try:
        padded = ops.pad(values, offsets, max_len=4, value=-1, non_blocking=True)
        ops.unpad(padded * 2, offsets, total=3, non_blocking=True).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert values.grad.tolist() == [2, 2, 2]


def test_a_cuda_graph_replays_pad_on_new_offsets():
    values, offsets = as_tensors([[1, 2], [3]], "cuda")
    ops.pad(values, offsets, max_len=2, non_blocking=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        padded = ops.pad(values, offsets, max_len=2)
    offsets[1] = 1
    graph.replay()
    assert padded.tolist() == [[1, 0], [2, 3]]


def test_every_op_takes_and_returns_cupy_arrays(cupy):
    values, offsets = map(interop.to_cupy, as_tensors(ROWS, "cuda"))
    padded, mask = ops.pad(values, offsets, side="left", mask=True)
    gathered, _ = ops.gather_rows(values, offsets, cupy.array([0, 2]))
    sparse = ops.to_sparse_coo(values, offsets, side="left")
    unpadded = ops.unpad(padded, offsets, side="left")
    assert {type(x) for x in (padded, mask, gathered, unpadded, *sparse[:2])} == {cupy.ndarray}
    assert padded.tolist() == PADDED
    assert mask.tolist() == [[True, True], [False, False], [False, True]]
    assert gathered.tolist() == unpadded.tolist() == values.tolist()
    assert (sparse.indices.tolist(), sparse.shape) == ([[0, 0, 2], [0, 1, 1]], (3, 2))
    assert ops.pad(values[::-1], offsets).tolist() == [[2**53 + 1, 20], [0, 0], [10, 0]]


def test_cupy_arrays_cross_without_a_copy(cupy):
    values = cupy.arange(3)
    assert interop.from_cupy(values).data_ptr() == values.data.ptr
    assert ops.to_sparse_coo(values, cupy.array([0, 3])).values.data.ptr == values.data.ptr


@pytest.mark.parametrize("busy", ["cupy", "torch"])
def test_cupy_and_torch_wait_for_each_others_stream(cupy, busy):
    source, offsets = map(interop.to_cupy, as_tensors(ROWS, "cuda"))
    values = cupy.zeros_like(source)
    # Compiled now, with another result, so that no pause and no stale memory hides a race.
    ops.pad(values + 0, offsets, side="left", max_len=2, non_blocking=True).copy()
    torch.cuda.synchronize()
    theirs, ours = cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream()
    with torch.cuda.stream(torch.cuda.ExternalStream(theirs.ptr) if busy == "cupy" else ours):
        torch.cuda._sleep(BUSY_CYCLES)
    with theirs, torch.cuda.stream(ours):
        values[:] = source
        padded = ops.pad(values, offsets, side="left", max_len=2, non_blocking=True)
        assert padded.copy().tolist() == PADDED

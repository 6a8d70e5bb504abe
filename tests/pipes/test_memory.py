import numpy as np
import torch

from torch_ragged.ops.memory import Recycler, empty


def address(array):
    return array.__array_interface__["data"][0]


def test_a_block_is_lent_again_only_once_nothing_views_it():
    with Recycler(idle_bytes=1 << 20).in_use():
        first = empty((100, 400), np.int32)
        start, tensor = address(first), torch.from_numpy(first[5:7].reshape(-1).view(np.uint8))[3:]
        del first
        second = empty((100, 400), np.int32)
        assert address(second) != start
        del tensor
        assert address(empty((20_000,), np.int64)) == start


def test_a_lent_array_outlives_its_recycler():
    recycler = Recycler(idle_bytes=0)
    with recycler.in_use():
        kept = empty((50_000,), np.int64)
        kept[:] = 7
        recycler.close()
        empty((50_000,), np.int64)[:] = 0
    assert (kept == 7).all()

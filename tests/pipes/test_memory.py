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


def test_only_idle_blocks_are_handed_over_and_only_up_to_the_limit():
    giver, heir = Recycler(idle_bytes=1 << 30), Recycler(idle_bytes=1 << 30)
    with giver.in_use():
        kept, *dropped = (empty((1 << 20,), np.uint8) for _ in range(5))
    idle = set(map(address, dropped))
    del dropped
    giver.hand_over(heir, most_bytes=2 << 20)
    giver.hand_over(heir, most_bytes=2 << 20)
    with heir.in_use():
        lent = [empty((1 << 20,), np.uint8) for _ in range(5)]
    assert len(idle & set(map(address, lent))) == 2
    assert address(kept) not in map(address, lent)

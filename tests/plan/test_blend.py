"""A mix keeps to its weights, in every batch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.plan.runs import cases, deliver_all, ranks, worker_counts
from torch_ragged.plan.blend import blend_counts, interleave, taken_before
from torch_ragged.plan.position import Position


def test_an_epoch_ends_with_the_first_source_or_with_all():
    assert blend_counts([100, 1000], [0.25, 0.75], "first") == (100, 300)
    assert blend_counts([100, 900], [1, 3], "all") == (300, 900)


def test_an_empty_or_endlessly_repeated_source_is_refused():
    with pytest.raises(ValueError, match="Pipe 1 of the mix has no rows"):
        blend_counts([5, 0], [1, 1], "first")
    with pytest.raises(ValueError, match="1,000,000 times"):
        blend_counts([1, 10**6], [1, 1], "all")


@given(st.lists(st.integers(0, 40), min_size=1, max_size=6))
def test_the_blend_agrees_with_its_counts_at_every_position(counts):
    sources = interleave([np.full(count, source) for source, count in enumerate(counts)])
    for position in range(sum(counts) + 1):
        taken = np.bincount(sources[:position], minlength=len(counts))
        assert taken.tolist() == taken_before(position, counts)


@settings(max_examples=30)
@given(case=cases("plain", True, 300), world=st.integers(1, 3), workers=worker_counts)
def test_every_batch_is_near_the_weights_also_after_a_resize(case, world, workers):
    planner, shares = case.planner(), np.array(case.weights) / sum(case.weights)
    resized = Position().after(ranks(2, 7, even=False), 1, 1)
    for position in (Position(), resized):
        for batches in deliver_all(planner, position, ranks(world, 64, even=False), workers):
            for batch in batches:
                sources = np.cumsum(case.sizes).searchsorted(batch, "right")
                counts = np.bincount(sources, minlength=len(shares))
                assert abs(counts - shares * len(batch)).max() <= 4

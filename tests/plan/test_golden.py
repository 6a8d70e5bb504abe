"""Saved states are positions in these orders. To change one is to change the state's version."""

import hashlib
import json

import pytest

from tests.plan.runs import Case, deliver_all, ranks
from torch_ragged.plan.layout import Shuffle
from torch_ragged.plan.position import Position
from torch_ragged.plan.random import coin_flips, derive_seed, permutation

MIB = 1 << 20
SKEWED = ((90, 10), (0, 10), (7, 200), (40, 10), (25, 10))
OTHER = ((30, 10), (11, 10))
CASES = {
    "in order": Case("plain", (((90, MIB), (40, MIB)),)),
    "one window": Case("plain", (SKEWED,), Shuffle(1)),
    "whole groups": Case("plain", (((5, 10),) * 100,), Shuffle(1, 900)),
    "side by side": Case("plain", (((12, 2 * MIB),) * 80,), Shuffle(1, 48 * MIB)),
    "staggered": Case("plain", (((6, MIB),) * 300,), Shuffle(1, 48 * MIB)),
    "strands": Case("plain", (((500, 10),),), Shuffle(1, 600)),
    "mix in order": Case("plain", (SKEWED, OTHER), weights=(1, 2), until="all"),
    "mix sampled": Case("plain", (SKEWED, OTHER), Shuffle(1, 600), weights=(0.7, 0.3)),
    "mix repeated": Case("plain", (SKEWED, OTHER), Shuffle(1, 600), weights=(1, 2), until="all"),
    "by": Case("by", (SKEWED,), Shuffle(1, 600)),
    "max_tokens": Case("max_tokens", (SKEWED,), Shuffle(1, 600)),
    "pack": Case("pack-error", (SKEWED,), Shuffle(1, 600)),
    "pack in order": Case("pack-truncate", (SKEWED,)),
    "pack split": Case("pack-split", (SKEWED,), Shuffle(1)),
}
DIGESTS = {
    "in order": "c26c4bac3199",
    "one window": "d5f35ed9caf3",
    "whole groups": "fec994cb4552",
    "side by side": "69a51d59771a",
    "staggered": "ccb8a39d695a",
    "strands": "e70e21bedb06",
    "mix in order": "ac88849be441",
    "mix sampled": "0805c011a475",
    "mix repeated": "6b6e88bf3a07",
    "by": "61fd71937d79",
    "max_tokens": "afc134b17956",
    "pack": "04992e082b94",
    "pack in order": "dece1a512754",
    "pack split": "0f429c300820",
}


def digest(case):
    """Of an epoch on 2 ranks with 2 workers, and of its rest after a resize to 3 ranks."""
    batching = {"max_tokens": 40} if case.mode == "max_tokens" else {"batch_size": 4}
    old, new, start = ranks(2, **batching), ranks(3, **batching), Position(5)
    runs = [
        deliver_all(case.planner(), start, old, 2),
        deliver_all(case.planner(), start.after(old, 2, 3), new),
    ]
    return hashlib.sha256(json.dumps(runs).encode()).hexdigest()[:12]


@pytest.mark.parametrize("name", CASES)
def test_orders_are_as_saved_states_expect(name):
    assert digest(CASES[name]) == DIGESTS[name]


def test_random_numbers_are_as_saved_states_expect():
    assert derive_seed(0, "epoch", 1) == 14658873068687876072
    assert permutation(8, 42).tolist() == [5, 1, 6, 2, 7, 4, 0, 3]
    assert coin_flips(8, 42).tolist() == [1, 0, 0, 1, 0, 1, 1, 0]


def test_a_saved_state_keeps_its_meaning():
    leg = {"world_size": 2, "even": True, "batch_size": 4, "max_tokens": None, "drop_last": False}
    saved = {"epoch": 5, "taken": [{**leg, "steps": [[2, 3], [1, 1]]}]}
    position = Position(5).after(ranks(2, 4), 2, 3).after(ranks(2, 4), 1, 1)
    assert position.to_json() == saved
    assert Position.from_json(saved) == position

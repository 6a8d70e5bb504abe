"""Seeds and permutations of our own (SplitMix64), since NumPy's may change between its releases."""

import hashlib
from typing import Any

import numpy as np

from torch_ragged.jit import OUT_INTS, UINT, inlined, kernel

_STEP = np.uint64(0x9E3779B97F4A7C15)


def derive_seed(*key: int | str) -> int:
    """A 64-bit seed from a purpose and a position. Different keys give unrelated seeds."""
    text = "/".join(map(str, key)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


def permutation(size: int, seed: int) -> np.ndarray:
    out = np.empty(size, np.int64)
    _permute(np.uint64(seed), out)
    return out


def coin_flips(size: int, seed: int) -> np.ndarray:
    digest = hashlib.shake_128(seed.to_bytes(8, "little")).digest(-(-size // 8))
    return np.unpackbits(np.frombuffer(digest, np.uint8), count=size).astype(np.int64)


@inlined
def scramble(bits: Any) -> Any:
    """A bijection of uint64 in which every input bit affects every output bit."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def random_bits(seed: Any, draw: Any) -> Any:
    """The `draw`-th uint64 of a seed's stream."""
    return scramble(seed + np.uint64(draw + 1) * _STEP)


@inlined
def random_below(seed: Any, draw: Any, bound: Any) -> Any:
    return np.int64(random_bits(seed, draw) % np.uint64(bound))


@kernel(UINT, OUT_INTS)
def _permute(seed: Any, out: Any) -> None:
    # Drawing first leaves a loop so short that many of its cache misses overlap.
    for i in range(len(out)):
        out[i] = random_below(seed, i, i + 1)
    for i in range(len(out)):
        j = np.uint64(out[i])
        out[i] = out[j]
        out[j] = i

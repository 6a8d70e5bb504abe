import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba.core import event

from torch_ragged.ops import cpu


@pytest.fixture(scope="module")
def sm90(tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("triton"))
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.ops.compile_for_sm90"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": cache},
    )
    return json.loads(output)


def test_every_triton_kernel_compiles_for_sm90_without_spills(sm90):
    assert [kernel["name"] for kernel in sm90["first"]] == ["pad"] * 10 + ["coo_indices"]
    assert {kernel["spilled"] for kernel in sm90["first"]} == {0}


def test_embeddings_move_16_bytes_at_a_time(sm90):
    assert [kernel["16-byte"] for kernel in sm90["first"][8:10]] == [[True, True]] * 2


def test_new_shapes_and_options_compile_no_triton_kernel(sm90):
    assert sm90["after new shapes"] == len(sm90["first"])


def test_new_shapes_dtypes_and_read_only_arrays_compile_no_numba_kernel():
    def run(values, offsets):
        starts, stops = offsets[:-1], offsets[1:]
        cpu.pad(values, starts, stops, len(values), left=True)
        cpu.pad(values, starts, stops, offsets, left=False)
        cpu.compact(values, starts, stops, cpu.offsets_of(starts, stops))
        cpu.take([values], starts)

    run(np.arange(3), np.array([0, 1, 3]))
    values, offsets = np.zeros((9, 2), np.float16), np.array([0, 1, 4, 9])
    values.flags.writeable = offsets.flags.writeable = False
    with event.install_recorder("numba:compiler_lock") as recorder:
        run(values, offsets)
    assert recorder.buffer == []

"""Send real calls through Triton's JIT, compiling for an H100 but launching nothing.

Prints, as JSON, what was compiled. It needs a process of its own, without the interpreter.
"""

import functools
import itertools
import json
import re
import subprocess
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from torch_ragged.ops import gpu


class Driver:
    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


compiled = {}


def compile_only(run, *arguments, warmup, **options):
    kernel = run(*arguments, warmup=True, **options)
    compiled[kernel.hash] = kernel


def launch_all(rows, width, skip, left):
    """`skip` moves every index array off its alignment."""
    offsets = torch.arange(skip + rows + 1)[skip:]
    for (dtype, trailing), slots in itertools.product(ITEMS, [width, offsets]):
        values = torch.zeros(rows + skip, *trailing, dtype=dtype)[skip:]
        gpu.pad(
            values, offsets[:-1], offsets[1:], slots, left=left, keep_last=left,
            fill=bytes([skip]), total=rows * width,
        )  # fmt: skip
    gpu.coo_indices(offsets, offsets, offsets[1:], left, total=rows * width)


def describe(kernel):
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        usage = subprocess.check_output(command, text=True)
    return {
        "name": kernel.name,
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "16-byte": [
            bool(re.search(rf"{access}\.global\.(v2\.b64|v4\.b32)", kernel.asm["ptx"]))
            for access in ("ld", "st")
        ],
    }


ITEMS = [
    (torch.bool, ()), (torch.bfloat16, ()), (torch.float32, ()), (torch.int64, ()),
    (torch.float32, (64,)),
]  # fmt: skip

if __name__ == "__main__":
    triton.runtime.driver.set_active(Driver())
    for function in (gpu.kernels.pad, gpu.kernels.coo_indices):
        function.run = functools.partial(compile_only, function.run)
    launch_all(rows=5, width=3, skip=0, left=False)
    first = [describe(kernel) for kernel in compiled.values()]
    for shape in [(1, 1, 1), (16, 16, 0), (1024, 50, 3), (3, 20_000, 2)]:
        launch_all(*shape, left=True)
    print(json.dumps({"first": first, "after new shapes": len(compiled)}))

"""Starting real torchrun jobs on loopback, and collecting what their ranks report."""

import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

from tests.loaders.data import write_files

ROOT = Path(__file__).parents[2]


def torchrun(module, ranks, folder, *arguments):
    """Runs `tests.distributed.<module> folder *arguments` on CPU ranks."""
    if not (folder / "data").exists():
        write_files(folder / "data")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command += ["-m", f"tests.distributed.{module}", str(folder), *arguments]
    settings = {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "ACCELERATE_USE_CPU": "true",
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | settings, **pipes) as job:
        try:
            output = job.communicate(timeout=280)[0]
        finally:
            job.terminate()  # torchrun then ends its ranks
    return job.returncode, output


def reports(module, ranks, folder, *arguments):
    """What the job reported under each name, as a list by rank."""
    status, output = torchrun(module, ranks, folder, *arguments)
    assert status == 0, output
    by_rank = [json.loads((folder / f"report-{rank}.json").read_text()) for rank in range(ranks)]
    return {name: [own[name] for own in by_rank] for name in by_rank[0]}


def report(folder, findings):
    (folder / f"report-{os.environ['RANK']}.json").write_text(json.dumps(findings))


def error_of(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except (TypeError, ValueError) as error:
        return str(error)
    return "no error"


def run_example(name, folder, epochs):
    """Returns the number of batches that the example took."""
    with mock.patch.object(sys, "path", [str(ROOT / "examples"), *sys.path]):
        import next_movie

        train = runpy.run_path(str(ROOT / "examples" / name))["train"]
    arguments = f"--data={folder / 'histories'}", "--items=50", f"--out={folder / name}"
    with (
        mock.patch.object(sys, "argv", [name, *arguments, f"--epochs={epochs}"]),
        mock.patch.object(next_movie, "split_last", wraps=next_movie.split_last) as split,
    ):
        next_movie.run(train, name)
    return split.call_count

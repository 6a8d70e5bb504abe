"""moto's S3 server on loopback, with a distant bucket's latency added to every request."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.fs

from benchmarks.cases import Job
from benchmarks.processes import background

LATENCY_S = 0.030
_BUCKET = Path("benchmark")


def upload(job: Job) -> Job:
    """The same job with its files in a bucket, which lasts until the job is cleaned up."""
    port = job.cleanup.enter_context(background(_serve))
    s3 = pyarrow.fs.S3FileSystem(
        access_key="none",
        secret_key="none",
        region="us-east-1",
        endpoint_override=f"http://127.0.0.1:{port}",
        allow_bucket_creation=True,
    )
    s3.create_dir(str(_BUCKET))
    pyarrow.fs.copy_files(str(job.folder), str(_BUCKET), destination_filesystem=s3)
    files = [str(_BUCKET / Path(file).name) for file in job.files]
    return replace(job, folder=_BUCKET, files=files, filesystem=s3)


def _serve() -> Iterator[int]:
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    s3 = create_backend_app("s3")

    def delayed(environ: dict[str, Any], start_response: Any) -> Any:
        time.sleep(LATENCY_S)
        return s3(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, delayed, threaded=True)
    yield server.port
    server.serve_forever()

"""Object storage: S3 against moto's server on loopback, and fsspec."""

import multiprocessing
import pickle
import threading

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from pyarrow import fs
from werkzeug.serving import make_server

from tests.io.reading import read
from torch_ragged.io import cursor
from torch_ragged.io.parquet import ParquetSource

NUMBERS = np.random.default_rng(0).integers(0, 2**62, (4, 30_000))


class Bucket:
    def __init__(self):
        self.fetched = []  # the bytes of each ranged GET
        self._moto = DomainDispatcherApplication(create_backend_app)

    def __call__(self, environ, start_response):
        if environ["REQUEST_METHOD"] == "GET" and "HTTP_RANGE" in environ:
            first, last = map(int, environ["HTTP_RANGE"].removeprefix("bytes=").split("-"))
            self.fetched.append(last - first + 1)
        return self._moto(environ, start_response)

    def write(self, key, data, **options):
        pq.write_table(pa.table(data), f"data/{key}", filesystem=self.client, **options)


@pytest.fixture(scope="module")
def bucket():
    bucket = Bucket()
    server = make_server("127.0.0.1", 0, bucket, threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    bucket.endpoint = f"127.0.0.1:{server.port}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ENDPOINT_URL", f"http://{bucket.endpoint}")
        try:
            bucket.client = fs.S3FileSystem(
                endpoint_override=bucket.endpoint, scheme="http", allow_bucket_creation=True
            )
            bucket.client.create_dir("data/my set")
            bucket.write("my set/day=1/a.parquet", {"id": [1, 2], "items": [[1], []]})
            bucket.write("my set/day=2/a.parquet", {"id": [3], "items": [[2, 3]]})
            bucket.write("my set/_temporary/a.parquet", {"id": [-1]})
            bucket.write("wide.parquet", dict(zip("abcd", NUMBERS, strict=True)))
            yield bucket
        finally:
            server.shutdown()
            thread.join()


ROWS = {"id": [1, 2, 3], "items": [[1], [], [2, 3]], "day": [1, 1, 2]}


def test_urls_globs_and_file_systems(bucket):
    for source in (
        ParquetSource("s3://data/my set/"),
        ParquetSource("s3://data/my set/day=?/*.parquet"),
        ParquetSource([f"s3://data/my set/day={day}/a.parquet" for day in (1, 2)]),
        ParquetSource("data/my set", filesystem=bucket.client),
        ParquetSource("s3://data/my set", filesystem=bucket.client),
    ):
        assert read(source) == ROWS
        assert source.concurrent_reads > 1
    assert read(ParquetSource("s3://data/my set", "id", filter=pc.field("id") > 1)) == {
        "id": [2, 3]
    }


def test_keys_in_a_url_are_never_shown(bucket):
    url = "s3://key:hunter2@data/{}?scheme=http&endpoint_override=" + bucket.endpoint
    assert repr(ParquetSource(url.format("my set"))) == "read_parquet('s3://data/my set')"
    with pytest.raises(FileNotFoundError, match="no file or folder 's3://data/other'"):
        ParquetSource(url.format("other"))


def test_only_wanted_bytes_are_fetched_and_neighbours_share_a_request(bucket):
    bucket.fetched.clear()
    source = ParquetSource("s3://data/wide.parquet")
    assert bucket.fetched == [64 * 1024]
    bucket.fetched.clear()
    assert read(source, ["b", "c"]) == {"b": NUMBERS[1].tolist(), "c": NUMBERS[2].tolist()}
    assert len(bucket.fetched) == 1
    assert bucket.fetched[0] < 1.3 * NUMBERS[1:3].nbytes


def test_a_large_column_is_fetched_piece_by_piece(bucket, monkeypatch):
    monkeypatch.setattr(cursor, "_BLOCK_BYTES", 100_000)
    columns = dict(zip("abc", NUMBERS, strict=False))
    bucket.write("long.parquet", columns, data_page_size=8192, use_dictionary=False)
    source = ParquetSource("s3://data/long.parquet")
    bucket.fetched.clear()
    assert read(source, ["a", "c"]) == {"a": NUMBERS[0].tolist(), "c": NUMBERS[2].tolist()}
    assert (len(bucket.fetched), max(bucket.fetched)) == (6, 100_000)
    assert sum(bucket.fetched) < 1.05 * 2 * NUMBERS[0].nbytes

    tables = source.read(0, ["a"], 0, 30_000, 1000)
    next(tables)
    bucket.write("long.parquet", {"a": NUMBERS[1]}, data_page_size=8192, use_dictionary=False)
    with pytest.raises(OSError, match="has changed"):
        list(tables)


def test_an_object_that_changes_or_vanishes(bucket):
    bucket.write("moving.parquet", {"id": [1, 2]})
    source = ParquetSource("s3://data/moving.parquet")
    bucket.write("moving.parquet", {"id": [2, 1]})
    with pytest.raises(OSError, match=r"'s3://data/moving\.parquet' has changed"):
        read(source)
    bucket.client.delete_file("data/moving.parquet")
    with pytest.raises(FileNotFoundError, match=r"'s3://data/moving\.parquet'"):
        read(source)


def test_a_source_works_after_pickling_and_after_a_fork(bucket):
    source = ParquetSource("s3://data/my set")
    assert read(source) == read(pickle.loads(pickle.dumps(source))) == ROWS
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(read(source)), daemon=True)
    child.start()
    assert read(source) == ROWS
    assert receiver.poll(60) and receiver.recv() == ROWS
    child.join()


def test_fsspec_by_url_and_by_object(tmp_path):
    memory, folder = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    pq.write_table(pa.table({"id": [1, 2]}), f"{folder}/k=5/a.parquet", filesystem=memory)
    source = ParquetSource(f"memory://{folder}")
    assert read(source) == {"id": [1, 2], "k": [5, 5]}
    assert read(ParquetSource(f"{folder}/*/*.parquet", filesystem=memory)) == read(source)
    pq.write_table(pa.table({"id": [2, 1]}), f"{folder}/k=5/a.parquet", filesystem=memory)
    with pytest.raises(OSError, match=r"a\.parquet' has changed"):
        read(source)
    memory.rm(folder, recursive=True)


def test_file_systems_over_local_files(tmp_path):
    pq.write_to_dataset(pa.table(ROWS), tmp_path / "set", ["day"])
    subtree = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    assert read(ParquetSource("set", filesystem=subtree)) == ROWS
    assert read(ParquetSource("*/*/*.parquet", filesystem=subtree)) == ROWS
    assert read(ParquetSource(tmp_path / "set", filesystem=fsspec.filesystem("file"))) == ROWS

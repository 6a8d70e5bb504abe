"""Every fault in a file is an error that names it."""

import base64
import contextlib
import multiprocessing
import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as pe
import pytest

import torch_ragged as tr
from tests.io.reading import read, write
from torch_ragged.io import filters
from torch_ragged.io.parquet import ParquetSource


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[: len(data) // 2], "is truncated"),
        (lambda data: b"", "is empty"),
        (lambda data: b"id,label\n1,0\n", "is not a Parquet file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: data[:-200] + b"\x1b" * 192 + data[-8:], "damaged"),
        (lambda data: data[:4] + b"\xff" * 20 + data[24:], "damaged"),
    ],
)
def test_a_spoilt_file(tmp_path, spoil, words):
    good = write(tmp_path / "a.parquet", {"id": range(100)})
    (tmp_path / "b.parquet").write_bytes(spoil(good.read_bytes()))
    with pytest.raises((ValueError, OSError), match=rf"b\.parquet.*{words}") as raised:
        read(ParquetSource(tmp_path))
    assert str(raised.value).isprintable()


def flip_footer_bits(path):
    data = path.read_bytes()
    for at in range(len(data) - 8 - int.from_bytes(data[-8:-4], "little"), len(data) - 8):
        path.write_bytes(data[:at] + bytes([data[at] ^ 2]) + data[at + 1 :])
        with contextlib.suppress(OSError, ValueError):
            assert all(len(rows) == 3 for rows in read(ParquetSource(path)).values())
        with contextlib.suppress(OSError, ValueError):
            ParquetSource(path, filter=pc.field("id") > 1)


def test_a_flipped_bit_in_a_footer_neither_aborts_nor_loses_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(filters, "_WORTH_REASONING_ROWS", 0)
    data = {"id": [1, 2, 3], "tags": [["a"], [], ["b", "c"]]}
    path = write(tmp_path / "a.parquet", data, store_schema=False)
    child = multiprocessing.get_context("fork").Process(target=flip_footer_bits, args=[path])
    child.start()
    child.join()
    assert child.exitcode == 0


def test_a_footer_that_would_abort_is_refused_in_a_large_file_too(tmp_path):
    path = write(tmp_path / "a.parquet", {"identifier": np.arange(100_000)}, store_schema=False)
    optional = b"\x25\x02\x18\x0aidentifier"
    path.write_bytes(path.read_bytes().replace(optional, optional.replace(b"\x02", b"\0")))
    with pytest.raises(OSError, match=r"a\.parquet.*damaged"):
        read(ParquetSource(path))


def test_other_data_in_the_folder_is_not_skipped(tmp_path):
    write(tmp_path / "a.parquet", {"id": [1]})
    (tmp_path / "b.csv").write_text("id\n2\n")
    with pytest.raises(ValueError, match=r"b\.csv' is not a Parquet file"):
        ParquetSource(tmp_path)


def test_checksums_catch_a_flipped_bit_and_spare_other_columns(tmp_path):
    data = {"good": np.arange(1000), "bad": np.full(1000, 0x0123456789ABCDEF)}
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    path = write(tmp_path / "a.parquet", data, **options)
    stored = bytearray(path.read_bytes())
    stored[stored.index(data["bad"].tobytes()) + 4000] ^= 1
    path.write_bytes(stored)
    source = ParquetSource(path)
    assert read(source, ["good"]) == {"good": list(range(1000))}
    with pytest.raises(OSError, match=r"column 'bad' of .*a\.parquet.*checksum"):
        read(source)


class PlainKeys(pe.KmsClient):
    def wrap_key(self, key, master_key):
        return base64.b64encode(key)


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_an_encrypted_file(tmp_path, plaintext_footer):
    settings = pe.EncryptionConfiguration(
        "footer", column_keys={"key": ["id", "name"]}, plaintext_footer=plaintext_footer
    )
    factory = pe.CryptoFactory(lambda _: PlainKeys())
    keys = factory.file_encryption_properties(pe.KmsConnectionConfig(), settings)
    table = pa.table({"id": [1], "name": ["a"], "open": [2]})
    path = write(tmp_path / "a.parquet", table, encryption_properties=keys)
    with pytest.raises(ValueError, match=r"a\.parquet' is encrypted"):
        read(ParquetSource(path))


@pytest.mark.parametrize("rows_read", [0, 10])
@pytest.mark.parametrize("change", ["rewritten", "replaced", "removed"])
def test_a_file_that_changes_mid_epoch(tmp_path, change, rows_read):
    path = write(tmp_path / "a.parquet", {"id": range(100)})
    os.utime(path, (0, 0))
    cursor = ParquetSource(path).read(0, ["id"], 0, 100, 10)
    if rows_read:
        next(cursor)
    if change == "removed":
        path.unlink()
    elif change == "replaced":
        write(tmp_path / "b.parquet", {"id": range(100, 0, -1)}).replace(path)
    else:
        write(path, {"id": range(100, 0, -1)})
    with pytest.raises(OSError, match=r"a\.parquet' .*(has changed|was removed)"):
        next(cursor)


@pytest.mark.parametrize("fault", ["null", "changed", "vanished"])
def test_one_bad_file_among_many_small_ones_is_named(tmp_path, fault):
    for number in range(6):
        values = [None if (fault, number) == ("null", 4) else number, 9]
        pq.write_table(
            pa.table({"n": pa.array(values, pa.int64())}), tmp_path / f"{number}.parquet"
        )
    pipe = tr.read_parquet(tmp_path).ragged_batch()
    if fault == "changed":
        pq.write_table(pa.table({"n": [1, 2, 3]}), tmp_path / "4.parquet")
    elif fault == "vanished":
        (tmp_path / "4.parquet").unlink()
    with pytest.raises((OSError, ValueError), match=r"4\.parquet"):
        list(pipe)

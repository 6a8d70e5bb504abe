import pytest

from tests.cache.data import write
from torch_ragged.io.parquet import ParquetSource


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return write(tmp_path_factory.mktemp("every_kind"))


@pytest.fixture(params=["ram", "disk"])
def where(request, tmp_path):
    """The arguments of `.cache()`."""
    return {"dir": tmp_path / "cache"} if request.param == "disk" else {}


@pytest.fixture
def decoded(monkeypatch):
    """The (column, row group) of every reading of a Parquet file in this process."""
    log, read = [], ParquetSource.read

    def logged(self, group, columns, *rest):
        log.extend((name, group) for name in columns)
        return read(self, group, columns, *rest)

    monkeypatch.setattr(ParquetSource, "read", logged)
    return log

import pytest

from tests.cache.data import write
from torch_ragged.io.parquet import ParquetSource
from torch_ragged.runtime.cursor import Cursor


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return write(tmp_path_factory.mktemp("every_kind"))


@pytest.fixture(params=["ram", "disk"])
def where(request, tmp_path):
    """The arguments of `.cache()`."""
    return {"dir": tmp_path / "cache"} if request.param == "disk" else {}


@pytest.fixture
def decoded(monkeypatch):
    """The (column, row group) of every Parquet read in this process. Samples of text are none."""
    log, start, read_small = [], Cursor.__init__, ParquetSource.read_small

    def logged(self, source, group, columns, *rest):
        if isinstance(source, ParquetSource):
            log.extend((name, group) for name in columns)
        start(self, source, group, columns, *rest)

    def logged_small(self, groups, rows, columns):
        log.extend((name, group) for group in groups for name in columns)
        return read_small(self, groups, rows, columns)

    monkeypatch.setattr(Cursor, "__init__", logged)
    monkeypatch.setattr(ParquetSource, "read_small", logged_small)
    return log

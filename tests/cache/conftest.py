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
    """The (column, row group) of every Parquet cursor in this process. Samples of text are none."""
    log, start = [], Cursor.__init__

    def logged(self, source, group, columns, *rest):
        if isinstance(source, ParquetSource):
            log.extend((name, group) for name in columns)
        start(self, source, group, columns, *rest)

    monkeypatch.setattr(Cursor, "__init__", logged)
    return log

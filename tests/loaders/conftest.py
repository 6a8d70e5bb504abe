import pytest

from tests.loaders.data import write_files


@pytest.fixture(scope="session")
def path(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("rows"))

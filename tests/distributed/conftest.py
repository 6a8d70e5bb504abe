import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.loaders.data import items_of


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """For one module's jobs. The examples take 7 steps an epoch over `histories` on two ranks."""
    folder = tmp_path_factory.mktemp("job")
    pq.write_table(pa.table({"item_id": list(map(items_of, range(440)))}), folder / "histories")
    return folder

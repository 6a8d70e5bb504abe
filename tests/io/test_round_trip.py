"""Random nested schemas come back equal to `to_pylist()`, from files, tables and streams."""

import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.io.reading import no_nan, read, read_stream, write
from torch_ragged.io.memory import TableSource
from torch_ragged.io.parquet import ParquetSource
from torch_ragged.io.streams import ArrowStream

FILL = 1
SCALARS = {
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.uint16(): st.integers(0, 2**16 - 1),
    pa.uint32(): st.integers(0, 2**32 - 1),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32),
    pa.float64(): st.floats(),
    pa.string(): st.text(max_size=4),
    pa.string_view(): st.text(max_size=20),
    pa.large_binary(): st.binary(max_size=4),
}
NUMBERS = [t for t in SCALARS if pa.types.is_primitive(t)]


def containers(inner):
    return st.one_of(
        inner.map(pa.list_),
        inner.map(pa.large_list),
        inner.map(pa.list_view),
        inner.map(lambda item: pa.map_(pa.int64(), item)),
        st.lists(inner, min_size=1, max_size=2).map(lambda ts: pa.struct(zip("xy", ts))),  # noqa: B905
    )


vectors = st.builds(pa.list_, st.sampled_from(NUMBERS), st.integers(1, 3))
leaves = st.one_of(st.sampled_from(list(SCALARS)), vectors, vectors.map(lambda v: pa.list_(v, 2)))
types = st.recursive(leaves, containers, max_leaves=4)


def values(type_):
    if pa.types.is_struct(type_):
        present = st.fixed_dictionaries({field.name: values(field.type) for field in type_})
    elif pa.types.is_map(type_):
        present = st.lists(st.tuples(st.integers(0, 9), values(type_.item_type)), max_size=3)
    elif pa.types.is_fixed_size_list(type_):
        size = type_.list_size
        present = st.lists(values(type_.value_type), min_size=size, max_size=size)
    elif type_.num_fields:
        present = st.lists(values(type_.value_type), max_size=3)
    else:
        present = SCALARS[type_]
    return st.one_of(present, present, st.none())


def flattened(name, type_):
    """Each of our columns, with the function that takes its value from a Python row."""
    if pa.types.is_struct(type_):
        for field in type_:
            for leaf, pick in flattened(f"{name}.{field.name}", field.type):
                yield leaf, lambda v, pick=pick, key=field.name: pick(v and v[key])
    elif pa.types.is_map(type_):
        for at, (key, inner) in enumerate([("key", type_.key_type), ("value", type_.item_type)]):
            for leaf, pick in flattened(f"{name}.{key}", inner):
                yield leaf, lambda v, pick=pick, at=at: [pick(pair[at]) for pair in v or []]
    elif type_.num_fields:
        null = [None] * getattr(type_, "list_size", 0)
        for leaf, pick in flattened(name, type_.value_type):
            yield leaf, lambda v, pick=pick: [pick(item) for item in v or null]
    elif pa.types.is_integer(type_) or type_ == pa.bool_():
        yield name, lambda v: FILL if v is None else v
    else:
        yield name, no_nan


@st.composite
def tables(draw):
    type_ = draw(types)
    rows = draw(st.lists(values(type_), min_size=1, max_size=12))
    return pa.table({"c": pa.array(rows, type_), "id": range(len(rows))})


def expected(table):
    rows = table["c"].to_pylist()
    return {name: list(map(pick, rows)) for name, pick in flattened("c", table["c"].type)}


@settings(max_examples=120)
@given(tables(), st.integers(1, 8), st.integers(1, 8))
def test_files_equal_to_pylist(tmp_path_factory, table, group_rows, chunk_rows):
    if int(pa.__version__.split(".")[0]) < 27:  # it can't read null vectors
        assume("fixed_size" not in str(table["c"].type))
    path = write(tmp_path_factory.mktemp("t") / "a.parquet", table, row_group_size=group_rows)
    source, wanted = ParquetSource(path, "c", fill_null=FILL), expected(table)
    assert read(source, chunk_rows=chunk_rows) == wanted
    for name in wanted:
        assert read(source, [name]) == {name: wanted[name]}
    odd = ParquetSource(path, "c", fill_null=FILL, filter=pc.field("id").isin([1, 3, 5, 7, 9, 11]))
    assert read(odd, chunk_rows=chunk_rows) == {name: rows[1::2] for name, rows in wanted.items()}


@given(tables(), st.integers(0, 5), st.integers(0, 5))
def test_sliced_and_chunked_tables_equal_to_pylist(table, skip, cut):
    table = pa.concat_tables([table[skip:], table[:cut]]).select(["c"])
    assert read(TableSource(table, fill_null=FILL)) == expected(table)
    assert read_stream(ArrowStream(table.to_reader, fill_null=FILL)) == expected(table)

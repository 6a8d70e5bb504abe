import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torch_ragged.cli import main
from torch_ragged.cli.lengths import Lengths
from torch_ragged.io import survey

INTS = pa.list_(pa.int64())


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def lists(lengths):
    offsets = np.cumsum([0, *lengths])
    return pa.ListArray.from_arrays(offsets, np.arange(offsets[-1]))


@pytest.fixture
def inspect(capsys):
    def run(*arguments):
        assert main(["inspect", *map(str, arguments)]) == 0
        out, err = capsys.readouterr()
        assert err == ""
        return json.loads(out) if "--json" in arguments else out

    return run


@pytest.fixture
def refused(capsys):
    def run(*arguments):
        assert main(["inspect", *map(str, arguments)]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert line.startswith("torch-ragged: error: ") and line.isprintable()
        return line

    return run


def pasted(text):
    """The batches of the pipe that ends the output."""
    namespace = {}
    exec(text[text.index("import torch_ragged") :], namespace)
    return list(namespace["pipe"])


def test_the_whole_page(tmp_path, inspect, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = {"id": [None, *range(199)], "items": lists([2] * 150 + [4] * 49 + [40])}
    size = write(tmp_path / "a.parquet", columns, row_group_size=150).stat().st_size
    expected = f"""\
a.parquet
200 rows, 1 file, {size / 1000:.2f}kB, 2 row groups of up to 150 rows

column  becomes      nulls
id      int64        1, needing fill_null
items   list<int64>  0

list lengths  min  p50  p90  p99  max  mean
items           2    2    4    4   40   2.7

items
  length  lists                   max_len  padding  items lost  lists cut
     2-3  75.0% ████████████████        2       0%       25.4%      25.0%
     4-7  24.5% █████▎                  4    37.5%        6.7%       0.5%
    8-15     0%                        40    93.3%          0%         0%
   16-31     0%
   32-40   0.5% ▏

A pipe to start from, whose max_len holds at least 99% of the lists whole:

import torch_ragged as tr

pipe = (
    tr.read_parquet("a.parquet", fill_null={{"id": 0}})
    .shuffle(seed=0)
    .shard()
    .ragged_batch(256)
    .pad(side="left", max_len=4, keep="last")
)
"""
    assert inspect("a.parquet") == expected


@given(st.lists(st.integers(0, 9) | st.integers(0, 5000), min_size=1), st.integers(1, 100))
def test_figures_match_plain_arithmetic(rows, max_len):
    lengths = Lengths(Counter(rows))
    for percent in (50, 90, 99):
        assert lengths.percentile(percent) == sorted(rows)[-(-len(rows) * percent // 100) - 1]
    kept = sum(min(row, max_len) for row in rows)
    assert lengths.padding(max_len)[1:] == pytest.approx(
        (
            1 - kept / (len(rows) * max_len),
            (sum(rows) - kept) / max(sum(rows), 1),
            np.mean(np.array(rows) > max_len),
        ),
        abs=1e-9,
    )
    bins = lengths.histogram()
    assert len(bins) <= 8 and (bins[0].first, bins[-1].last) == (min(rows), max(rows))
    counts = [sum(first <= row <= last for row in rows) for first, last, _ in bins]
    assert sum(counts) == len(rows)
    assert [found.share * len(rows) for found in bins] == pytest.approx(counts)


def test_nulls_of_every_kind_are_counted_and_the_pasted_pipe_runs(tmp_path, inspect):
    columns = {
        "flag": [True, None, None],
        "score": [None, 1.0, float("nan")],
        "word": ["a", None, "b"],
        "when": pa.array([None, 1, 2], pa.timestamp("ms")),
        "items": [[1, None], None, []],
        "nested": [[[1], None], None, [[None, None, 3]]],
        "events": [[{"tag": "x"}, None], [], None],
        "point": pa.array([[1, None], [3, 4], [5, 6]], pa.list_(pa.int8(), 2)),
        "never": pa.array([[], [], []], pa.list_(INTS)),
    }
    write(tmp_path / "day=__HIVE_DEFAULT_PARTITION__" / "a.parquet", columns)
    found = inspect(tmp_path, "--json")["columns"]
    assert {name: (c["null_values"], c["null_lists"]) for name, c in found.items()} == {
        "flag": (2, 0),
        "score": (1, 0),
        "word": (1, 0),
        "when": (1, 0),
        "items": (1, 1),
        "nested": (2, 2),
        "events.tag": (1, 1),
        "point": (1, 0),
        "never": (0, 0),
        "day": (3, 0),
    }
    assert [level["max"] for level in found["nested"]["lengths"]] == [2, 3]
    assert (found["when"]["type"], found["point"]["shape"]) == ("int64 in ms", [2])

    text = inspect(tmp_path)
    (batch,) = pasted(text)
    assert batch["nested"].shape == (3, 2, 3) and batch["flag"].sum() == 1
    assert batch["score"].isnan().sum() == 2
    assert max(len(line) for line in text.splitlines() if str(tmp_path) not in line) <= 80


def test_integers_that_pandas_saved_as_floats_need_a_fill(tmp_path, inspect):
    write(tmp_path / "a.parquet", {"id": [1, 2]})
    write(tmp_path / "b.parquet", {"id": [3.0, float("nan")]})
    assert sorted(pasted(inspect(tmp_path))[0]["id"].tolist()) == [0, 1, 2, 3]


def test_unreadable_columns_are_explained_and_left_out(tmp_path, inspect, refused):
    broken = pa.array([b"\xff"]).view(pa.string())
    write(tmp_path / "a.parquet", {"id": [1], "mixed": [1], "rare": [1], "broken": broken})
    write(tmp_path / "b.parquet", {"id": [2], "mixed": ["x"], "broken": ["fine"]})
    found = inspect(tmp_path, "--json")["columns"]
    assert "is int64 in" in found["mixed"]["problem"]
    assert "is missing from" in found["rare"]["problem"]
    assert "UTF-8" in found["broken"]["problem"]
    text = inspect(tmp_path)
    assert "mixed   unreadable" in text and "Column 'mixed' is int64" in text
    assert list(pasted(text)[0]) == ["id"]
    assert "is int64 in" in refused(tmp_path, "--columns", "mixed")


def test_a_damaged_page_is_blamed_on_its_column(tmp_path, inspect):
    columns = {"good": np.arange(1000), "bad": np.arange(1000)}
    path = write(tmp_path / "a.parquet", columns, write_page_checksum=True, use_dictionary=False)
    data = bytearray(path.read_bytes())
    data[pq.read_metadata(path).row_group(0).column(1).data_page_offset + 500] ^= 0xFF
    path.write_bytes(data)
    found = inspect(path, "--json")["columns"]
    assert found["good"]["type"] == "int64" and "Could not read" in found["bad"]["problem"]


def test_columns_chooses_and_many_names_wrap(tmp_path, inspect):
    columns = {f"feature_{n}": lists([n + 1] * 2) for n in range(30)}
    text = inspect(write(tmp_path / "a.parquet", columns), "--columns", *list(columns)[5:])
    assert "feature_4" not in text and "For the other 19 histograms" in text
    assert max(len(line) for line in text.splitlines() if str(tmp_path) not in line) <= 80
    assert [column.shape[1] for column in pasted(text)[0].values()] == list(range(6, 31))


def test_no_rows(tmp_path, inspect):
    text = inspect(write(tmp_path / "a.parquet", {"items": pa.array([], INTS)}))
    assert "0 rows" in text and pasted(text) == []


@pytest.mark.parametrize("row_group_size", [20, 4000])
def test_large_data_is_sampled_from_all_over(tmp_path, inspect, monkeypatch, row_group_size):
    for part in range(10):  # sorted by length, with one null that no sample would meet
        ids = [*range(3999), None if part == 3 else 0]
        columns = {"id": ids, "items": lists([part + 1] * 4000)}
        write(tmp_path / f"{part}.parquet", columns, row_group_size=row_group_size)
    monkeypatch.setattr(survey, "_LOCAL_BYTES", 100_000)
    found = inspect(tmp_path, "--json")
    assert found["sampled"] and 1000 < found["rows_read"] < 4000 and found["rows"] == 40_000
    (lengths,) = found["columns"]["items"]["lengths"]
    assert (lengths["min"], lengths["max"]) == (1, 10)
    assert lengths["mean"] == pytest.approx(5.5, abs=0.2)
    assert 'fill_null={"id": 0}' in found["pipe"]
    assert "This is a sample of" in inspect(tmp_path)

    whole = inspect(tmp_path, "--json", "--all")
    assert not whole["sampled"]
    assert whole["columns"]["items"]["lengths"][0]["mean"] == pytest.approx(5.5)


def test_names_and_paths_stay_text(tmp_path, inspect):
    pytest.importorskip("matplotlib")
    names = ['\x1b[2J"); 1/0 #', "a'b\\\n", "$\\nope{$", "\u202eabc"]
    path = write(tmp_path / "\x1b]0;$x^$\n" / "a.parquet", dict.fromkeys(names, lists([1, 2])))
    text = inspect(path, "--columns", *names, "--plot", tmp_path / "a.png")
    assert all(line.isprintable() for line in text.split("\n"))
    assert list(pasted(text)[0]) == names
    assert list(inspect(path, "--json")["columns"]) == names


def test_the_plot_has_a_panel_for_each_distribution(tmp_path, inspect):
    image = pytest.importorskip("matplotlib.image")
    tail = lists([0, 1, 1, 2, 900])
    path = write(tmp_path / "a.parquet", {"a": tail, "b": tail, "c": lists([3] * 5)})
    inspect(path, "--plot", tmp_path / "both.png")
    inspect(path, "--plot", tmp_path / "one.png", "--columns", "a", "b")
    both, one = (image.imread(tmp_path / f"{name}.png") for name in ("both", "one"))
    assert both.shape[1] > one.shape[1] and one[..., :3].mean() < 0.99


def test_errors_are_one_line(tmp_path, refused, monkeypatch):
    path = write(tmp_path / "a.parquet", {"label": [1]})
    assert "nowhere" in refused(tmp_path / "nowhere\n\x1b[0m")
    assert "Did you mean 'label'?" in refused(path, "--columns", "lable")
    (tmp_path / "b.parquet").write_text("id,label")
    assert "b.parquet' is not a Parquet file" in refused(tmp_path)
    assert "nothing to plot" in refused(path, "--plot", tmp_path / "a.png")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in refused(path, "--plot", tmp_path / "a.png")


def test_the_command_finishes_quietly_when_its_reader_has_left(tmp_path):
    pytest.importorskip("matplotlib")
    picture = tmp_path / "lengths.png"
    path = write(tmp_path / "a.parquet", {"items": lists([1, 2])})
    command = [sys.executable, "-m", "torch_ragged", "inspect", path, "--plot", picture]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert picture.exists()

"""The benchmark runs, and its content check and its tables can be trusted."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.cli import main
from benchmarks.content import compare, fingerprints
from benchmarks.timing import Pass

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark runs on Linux")

# A section of its own, run in a new interpreter since the benchmark forks.
FAULTY_PEERS = """
import os
from benchmarks.cases import Contender, Race, Section
from benchmarks.cli import main
from benchmarks.ours import OURS
from benchmarks.peers.by_hand import BY_HAND, by_hand, shuffled
from benchmarks.workloads import HISTORIES, LAST_50

contenders = [
    OURS,
    BY_HAND,
    Contender("loses rows", by_hand(arrange=lambda table: shuffled(table)[1:]).setup),
    Contender("drops a column", by_hand(arrange=lambda table: table.drop_columns("dwell")).setup),
    Contender("absent", BY_HAND.setup, needs=("no_such_loader",)),
    Contender("crashes", lambda job: os._exit(7)),
]
race = Race("histories", HISTORIES, LAST_50, contenders)
raise SystemExit(main({"main": Section("main", "Faulty", "", "contenders", [race])}))
"""


def python(*arguments):
    root = Path(__file__).parents[1]
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def table_lines(text, column):
    rows = [[cell.strip() for cell in line.split("|")] for line in text.splitlines()]
    return {row[column]: row for row in rows if len(row) > column}


def test_the_command_prints_a_table_that_can_be_printed_and_drawn_again(tmp_path, capsys):
    saved, chart = tmp_path / "results.json", tmp_path / "speed.png"
    options = ["--only", "tokens", "--peer", "by hand", "--scale", 0.001, "--data", tmp_path]
    run = python("-m", "benchmarks", "main", *options, "--json", saved)
    assert run.returncode == 0, run.stderr

    rows = {row["name"]: row for row in json.loads(saved.read_text())["rows"]}
    assert all(row["rate"] > 0 for row in rows.values())
    assert (
        rows["by hand"]["equal_rows"] == rows["torch_ragged, cached on disk"]["equal_rows"] == 200
    )
    assert table_lines(run.stdout, 2)["by hand"][4] == "1.00"

    assert main(argv=["--no-run", "--json", str(saved), "--chart", str(chart)]) == 0
    assert capsys.readouterr().out == run.stdout
    assert chart.read_bytes().startswith(b"\x89PNG")


def test_wrong_absent_and_crashing_peers_are_shown_as_such(tmp_path):
    run = python("-c", FAULTY_PEERS, "--scale", 0.0005, "--data", tmp_path)
    lines = table_lines(run.stdout, 2)
    assert run.returncode == 1
    assert lines["by hand"][-2] == "yes"
    assert "992 rows instead of 1,000" in lines["loses rows"][3]
    assert "output differs" in lines["drops a column"][3]
    assert "no_such_loader is not installed" in lines["absent"][3]
    assert "ended with code 7" in lines["crashes"][3]


def padded(ids, items):
    return fingerprints({"row_id": torch.tensor(ids), "items": torch.tensor(items)})


def test_content_does_not_depend_on_order_width_or_form():
    expected = padded([1, 2, 3], [[5, 6], [0, 0], [0, 7]])
    wider = padded([3, 1, 2], [[0, 0, 0, 0, 7], [0, 0, 0, 5, 6], [0, 0, 0, 0, 0]])
    flat = {"row_id": [1, 2, 3], "items__values": [5, 6, 7], "items__offsets": [0, 2, 2, 3]}
    assert compare(wider, expected, whole=True)
    assert compare(fingerprints(flat), expected, whole=True)
    assert compare(expected[:2], expected, whole=False)


@pytest.mark.parametrize(
    ("ids", "items"),
    [
        ([1, 2], [[6, 5], [0, 7]]),
        ([2, 1], [[5, 6], [0, 7]]),
        ([1, 2], [[5, 6], [7, 0]]),
        ([1, 1], [[5, 6], [5, 6]]),
        ([1], [[5, 6]]),
    ],
    ids=["items reversed", "rows swapped", "other side", "row repeated", "row lost"],
)
def test_content_that_differs_is_noticed(ids, items):
    assert not compare(padded(ids, items), padded([1, 2], [[5, 6], [0, 7]]), whole=True)


def test_a_part_of_an_epoch_must_hold_only_known_rows():
    assert not compare(np.array([1, 4]), np.array([1, 2, 3]), whole=False)


def test_a_pass_that_was_cut_short_pays_for_its_start_once():
    cut = Pass(count=110, seconds=3.0, first_count=10, first_seconds=2.0, whole=False)
    assert cut.seconds_for(1010) == pytest.approx(12.0)

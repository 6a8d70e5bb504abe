"""The manual's examples run, its links lead somewhere, and its signatures are the code's."""

import inspect
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import torch_ragged as tr
from tests.pipes.support import write

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ONLY_COMPILED = ("# needs a GPU", "# needs a cloud")


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture
def in_folder_with_data(tmp_path, monkeypatch):
    random, rows = np.random.default_rng(0), 3000
    offsets = np.cumsum([0, *random.integers(1, 80, rows)])
    columns = {
        "user_id": np.arange(rows),
        "label": random.integers(0, 2, rows).astype(np.float32),
        "item_id": pa.ListArray.from_arrays(offsets, random.integers(1, 1000, offsets[-1])),
        "dwell": pa.ListArray.from_arrays(offsets, random.random(offsets[-1], np.float32)),
    }
    write(tmp_path / "train", pa.table(columns), [rows // 2] * 2)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, in_folder_with_data):
    namespace = {"__name__": "example"}
    for number, block in enumerate(blocks(page), 1):
        code = compile(block, f"{page.name}, block {number}", "exec")
        if not block.startswith(ONLY_COMPILED):
            exec(code, namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def signature(function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return function.__name__ + str(bare).replace("'", '"')


def test_the_reference_has_every_signature():
    methods = [
        member
        for owner in (*tr.Pipe.__mro__, tr.Batch)
        if owner.__module__.startswith("torch_ragged")
        for name, member in vars(owner).items()
        if inspect.isfunction(member) and not name.startswith(("_", "set_s", "copy"))
    ]
    reference = (ROOT / "docs/api.md").read_text()
    functions = [tr.read_parquet, tr.from_table, tr.from_batches, tr.mix, *methods]
    assert [text for text in map(signature, functions) if text not in reference] == []

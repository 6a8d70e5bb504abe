"""Parquet with list columns in; shuffled, sharded, padded or sparse batches out."""

import importlib
from types import ModuleType

from torch_ragged import ops
from torch_ragged.batch import Batch, Labeled
from torch_ragged.pipes.pipe import Pipe
from torch_ragged.pipes.sources import from_batches, from_table, mix, read_parquet
from torch_ragged.ragged import Ragged
from torch_ragged.runtime.stats import Stats
from torch_ragged.schema import Field, Schema

__all__ = [
    "Batch",
    "Field",
    "Labeled",
    "Pipe",
    "Ragged",
    "Schema",
    "Stats",
    "from_batches",
    "from_table",
    "mix",
    "ops",
    "read_parquet",
]


def __getattr__(name: str) -> ModuleType:
    if name == "tf_bridge":  # on first use, as it imports TensorFlow
        return importlib.import_module("torch_ragged.tf_bridge")
    raise AttributeError(f"module 'torch_ragged' has no attribute {name!r}")

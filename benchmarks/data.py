"""Seeded Parquet data sets, written on first use and then kept."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_MANY_FILES = 100


@dataclass(frozen=True)
class Dataset:
    """`make(rng, first_row_id, rows)` gives one file's table. The name is the folder's."""

    name: str
    make: Callable[[np.random.Generator, int, int], pa.Table]
    rows: int
    files: int = 1
    row_group_rows: int = 50_000
    compression: str = "snappy"
    fixed_size: bool = False
    links_to: "Dataset | None" = None

    def times(self, copies: int) -> "Dataset":
        """The same files over again under other names, which takes no disk."""
        name = f"{self.name}-x{copies}"
        return replace(self, name=name, files=self.files * copies, links_to=self)

    def folder(self, root: Path, scale: float) -> Path:
        """The data's folder, filled now if it was not there."""
        folder = (root if scale == 1 else root / f"scale-{scale:g}") / self.name
        if folder.exists():
            return folder
        draft = folder.with_name(f".{self.name}")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        if self.links_to:
            originals = parquet_files(self.links_to.folder(root, scale))
            for number in range(self.files):
                _part(draft, number).hardlink_to(originals[number % len(originals)])
        else:
            self._write(draft, 1 if self.fixed_size else scale)
        return draft.rename(folder)

    def _write(self, folder: Path, scale: float) -> None:
        by_count = scale > 1 or self.files > _MANY_FILES  # otherwise the files shrink
        files = max(1, round(self.files * scale)) if by_count else self.files
        for number in range(files):
            rows = max(1, int(self.rows * scale) // files)
            pq.write_table(
                self.make(np.random.default_rng([0, number]), number * rows, rows),
                _part(folder, number),
                row_group_size=self.row_group_rows,
                compression=self.compression,
            )


NO_DATA = Dataset("none", lambda rng, first, rows: pa.table({}), rows=0, files=0, fixed_size=True)


def parquet_files(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("*.parquet")))


def _part(folder: Path, number: int) -> Path:
    return folder / f"part-{number:04}.parquet"


def skewed_ids(rng: np.random.Generator, count: int, vocabulary: int) -> np.ndarray:
    """Ids in [1, vocabulary), log-uniform, so that a few are very popular."""
    return np.exp(rng.uniform(0, np.log(vocabulary), count)).astype(np.int64)


def lists(lengths: np.ndarray, values: np.ndarray | pa.Array) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values)

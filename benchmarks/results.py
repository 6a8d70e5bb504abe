"""The results of a run, saved after each one so that an interrupted run loses nothing."""

import json
import platform
import re
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path

from benchmarks.cases import Result
from benchmarks.peers.by_hand import CORES

_PACKAGES = ("torch", "pyarrow", "numba", "daft", "ray", "datasets", "trl")
_PACKAGES += ("fbgemm-gpu-cpu", "tensorflow", "tensorflow-cpu")


@dataclass
class Results:
    machine: str
    scale: float
    rows: list[Result] = field(default_factory=list)

    @classmethod
    def load(cls, path: Path) -> "Results":
        return cls(**json.loads(path.read_text()))

    def save(self, path: Path) -> None:
        draft = path.with_name(f".{path.name}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps(asdict(self), indent=1) + "\n")
        draft.replace(path)

    def forget(self, section: str, case: str) -> None:
        self.rows = [row for row in self.rows if (row["section"], row["case"]) != (section, case)]

    def cases(self, section: str) -> dict[str, list[Result]]:
        cases: dict[str, list[Result]] = {}
        for row in self.rows:
            if row["section"] == section:
                cases.setdefault(row["case"], []).append(row)
        return cases


def fastest_peer(rows: list[Result]) -> float | None:
    return max(
        (row["rate"] for row in rows if "rate" in row and row["role"] == "peer"), default=None
    )


def describe_machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = {d.name.replace("_", "-"): d.version for d in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in _PACKAGES if name in installed)
    processor = models[0] if models else platform.machine()
    return f"{CORES} cores of {processor}; Python {platform.python_version()}, {versions}"

"""The three workloads beside every peer."""

from benchmarks.cases import Race, Section
from benchmarks.ours import NAME, OURS, chain, ours, read
from benchmarks.peers.by_hand import BY_HAND, DECODE_ONLY
from benchmarks.peers.engines import DAFT, HF_CACHED, HF_STREAMING, RAY
from benchmarks.workloads import WORKLOADS

_CONTENDERS = (
    OURS,
    ours(lambda job: chain(job, read(job).cache()), f"{NAME}, cached in RAM"),
    ours(lambda job: chain(job, read(job).cache(dir=job.scratch)), f"{NAME}, cached on disk"),
    BY_HAND,
    DAFT,
    RAY,
    HF_STREAMING,
    HF_CACHED,
    DECODE_ONLY,
)

SECTION = Section(
    "main",
    "From Parquet to shuffled batches",
    "The first batch counts everything after the imports, such as starting Ray or filling a cache. "
    "Peak memory is the resident size above the imports, mapped files included; "
    "Ray's worker processes are not counted. Ray Data runs with `use_datasource_v2=False`, and "
    "Hugging Face streaming without its 5 s sleep at the end of an epoch.",
    "contenders",
    [Race(d.name, d, task, _CONTENDERS, apart=True) for d, task in WORKLOADS.items()],
)

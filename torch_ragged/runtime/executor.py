"""One pass over a source whose rows the plan has dealt out.

    decode pool -> "windows" thread -> "runs" thread -> gather pool -> the consumer

The windows thread is a window ahead of the runs thread, which is a few runs ahead of the consumer.
"""

from collections.abc import Generator
from concurrent.futures import Future

from torch_ragged.io.source import Source
from torch_ragged.plan.groups import Groups
from torch_ragged.plan.planner import Work
from torch_ragged.runtime.builder import Builder
from torch_ragged.runtime.caches import Cache
from torch_ragged.runtime.crew import Crew, Pool
from torch_ragged.runtime.cutting import cut_runs
from torch_ragged.runtime.reading import Reader
from torch_ragged.runtime.run import Run
from torch_ragged.runtime.windows import Windows
from torch_ragged.world import default_threads


def execute(
    source: Source, groups: Groups, work: Work, builder: Builder
) -> Generator[Run, None, None]:
    threads = source.threads or min(default_threads(), builder.most_threads)
    crew = Crew(builder.in_use)
    reader = Reader(source, builder.recipe.reads, groups, crew, threads, builder.clocks)
    if isinstance(source, Cache):
        builder.borrow(source.spare)
    gather = Pool(crew, "gather", threads)
    try:
        windows = Windows(groups, builder, crew, gather).load(source, work.visits, reader)
        orders = cut_runs(windows, work.cuts, builder)
        started = map(lambda order: gather.submit(builder.start, *order), orders)  # noqa: C417
        futures = crew.ahead("runs", started, min(threads + 1, builder.most_runs_ahead))
        for built in map(Future.result, futures):  # a failed one in a local would make a cycle
            yield from builder.finish(*built)
    finally:
        if crew.close():
            reader.close()
        builder.close()

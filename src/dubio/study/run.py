"""Run a study's shards, here or on a cluster, and merge them in their order."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from os import PathLike
from typing import TypeAlias

import jax

from dubio.numerics.batching import core_count, devices, on_cpu
from dubio.study.config import Study
from dubio.study.folder import Folder
from dubio.study.plan import Plan
from dubio.study.results import StudyResults
from dubio.study.shards import Record, decoded, run_shard

# It takes the shards to run and about how many they are, and yields their files in any order.
Runner: TypeAlias = Callable[[Plan, Iterable[int], int], Generator[bytes, None, None]]
_THREADS_PER_ACCELERATOR = 3  # so that it works while the host tallies and encodes


def run_locally(plan: Plan, indices: Iterable[int], count: int) -> Generator[bytes, None, None]:
    """Use every core and device. Where the shards are few, each is split between cores."""
    threads = core_count() if on_cpu() else _THREADS_PER_ACCELERATOR * len(devices())
    cores = cores_per_shard(threads, count) if on_cpu() else 1
    pool = ThreadPoolExecutor(threads)
    chosen = jax.default_device.value  # a thread does not inherit it

    def one(index: int) -> bytes:
        with jax.default_device(chosen):
            return run_shard(plan, index, cores)

    waiting = (pool.submit(one, index) for index in indices)
    try:
        running = set(itertools.islice(waiting, threads + 1))
        while running:
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            running |= set(itertools.islice(waiting, len(finished)))
            yield from (future.result() for future in finished)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def cores_per_shard(cores: int, shards: int) -> int:
    return min(cores, -(-4 * cores // max(shards, 1)))


def run_study(
    study: Study,
    out: str | PathLike[str] | None = None,
    *,
    job: tuple[int, int] = (0, 1),
    runner: Runner = run_locally,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> StudyResults:
    """Run the shards that the folder `out` lacks. Of a `job` (I, N), take every Nth from the Ith.

    The results are those of this job's shards, and do not depend on what the folder held.
    """
    plan, folder = Plan.of(study), None
    if out is not None:
        folder = Folder.prepare(out, plan, is_size_free=study.shard_toys is None)
        plan = folder.plan
    mine = range(job[0] % job[1], plan.shard_count, job[1])

    def stored(index: int) -> Record | None:
        record = folder.read(index) if folder else None
        return record if record and record.toys == plan.shard(index).toys else None

    present = {i for i in folder.indices() if i in mine and stored(i)} if folder else set()

    def computed() -> Generator[Record, None, None]:
        # Another run may finish a shard before its turn comes here.
        missing = (i for i in mine if i not in present and not stored(i))
        progress(len(present), len(mine))
        if len(present) == len(mine):
            return
        with contextlib.closing(runner(plan, missing, len(mine) - len(present))) as files:
            for done, content in enumerate(files, len(present) + 1):
                record = decoded(content)
                assert record is not None
                if folder:
                    folder.write(record, content)
                progress(done, len(mine))
                yield record

    with contextlib.closing(computed()) as records:
        if folder is None:
            return StudyResults.merged(plan, _in_order(records, mine))
        # The folder may hold a longer version of a last shard, so those are kept here.
        last = {x.index: x for x in records if x.toys < plan.shard_toys}
    merged = StudyResults.merged(plan, filter(None, (last.get(i) or stored(i) for i in mine)))
    return dataclasses.replace(merged, strays=folder.strays())


def _in_order(records: Iterator[Record], indices: range) -> Iterator[Record]:
    early: dict[int, Record] = {}
    for index in indices:
        while index not in early:
            record = next(records)
            early[record.index] = record
        yield early.pop(index)

"""Run shards on dask.distributed. Workers send their files back, so they need no shared disk."""

import contextlib
import functools
import itertools
import json
import logging
import re
import tempfile
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any

import jax

from dubio.errors import InputError
from dubio.numerics.batching import core_count
from dubio.study.plan import Plan, usual_shard_toys
from dubio.study.run import Runner, cores_per_shard
from dubio.study.shards import run_shard

_LEAST_IN_FLIGHT = 64
_IN_FLIGHT_PER_THREAD = 4
_LEAST_TASKS = 50
_LARGEST_GROUP = 64
_CONNECT_SECONDS = 10


def dask_runner(workers: int = 1, scheduler: str | None = None) -> Runner:
    """Return a runner on the `scheduler` at an address, or else on so many local `workers`."""
    if scheduler is not None and not re.fullmatch(r"((tcp|tls)://)?[^/]+:[0-9]+", scheduler):
        raise InputError(f"the scheduler is {scheduler!r}; give HOST:PORT, after tcp:// or tls://")
    try:
        import distributed
    except ImportError:
        raise InputError('a cluster needs Dask; pip install "dubio[cluster]"') from None

    def run(plan: Plan, indices: Iterable[int], count: int) -> Generator[bytes, None, None]:
        threads = max(core_count() // workers, 1)
        cores = 1 if scheduler else cores_per_shard(threads, count // workers)
        try:
            with _client(workers, threads, scheduler) as client:
                yield from _submitted(client, plan, _groups(plan, indices, count), cores)
        except (distributed.KilledWorker, CancelledError, OSError) as problem:
            raise InputError(f"the cluster gave up, and a new run resumes: {problem}") from None

    return run


@contextlib.contextmanager
def _client(workers: int, threads: int, address: str | None) -> Iterator[Any]:
    from distributed import Client

    with contextlib.ExitStack() as stack:
        cluster = address or stack.enter_context(local_cluster(workers, threads))
        try:
            client = Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as problem:
            raise InputError(f"no Dask scheduler answers at {address}: {problem}") from None
        yield stack.enter_context(client)


@contextlib.contextmanager
def local_cluster(workers: int, threads: int) -> Iterator[Any]:
    """Start worker processes and their scheduler, all of which listen on loopback only."""
    from distributed import LocalCluster

    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # the workers share any GPU
    if cache := jax.config.values["jax_compilation_cache_dir"]:
        environment["JAX_COMPILATION_CACHE_DIR"] = cache
        environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            # Without this, the scheduler's HTTP server listens on every interface.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            local_directory=scratch,
            env=environment,
        ) as cluster,
    ):
        yield cluster


def _groups(plan: Plan, indices: Iterable[int], count: int) -> Iterator[list[int]]:
    """Join many tiny shards into tasks, as a task costs the scheduler milliseconds."""
    tiny = usual_shard_toys(plan.study, plan.model) // plan.shard_toys // 16
    size, rest = max(min(tiny, count // _LEAST_TASKS, _LARGEST_GROUP), 1), iter(indices)
    return iter(lambda: list(itertools.islice(rest, size)), [])


def _run_group(plan: Plan, indices: list[int], cores: int, run: Callable) -> list[bytes]:
    return [run(plan, index, cores) for index in indices]


def _submitted(client: Any, plan: Plan, groups: Iterable[list[int]], cores: int) -> Iterator[bytes]:
    """Keep only a few tasks for each thread in the scheduler, however many there are."""
    from distributed import as_completed

    run = uuid.uuid4().hex
    # As a task, and not as scattered data, the plan outlives the worker that holds it.
    shared = client.submit(_parsed, json.dumps(plan.contents), key=f"plan-{run}")
    task = functools.partial(_run_group, cores=cores, run=run_shard)
    waiting = (
        client.submit(task, shared, x, key=(f"shard-{run}", x[0]), priority=-x[0]) for x in groups
    )
    running = as_completed(loop=client.loop)
    batches = running.batches()
    while True:
        most = max(_LEAST_IN_FLIGHT, _IN_FLIGHT_PER_THREAD * sum(client.nthreads().values()))
        running.update(list(itertools.islice(waiting, max(most - running.count(), 0))))
        if running.is_empty():
            return
        yield from itertools.chain(*client.gather(next(batches)))


def _parsed(contents: str) -> Plan:
    return Plan.from_contents(json.loads(contents))

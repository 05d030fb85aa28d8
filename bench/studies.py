"""A study's rate beside the bare kernel's, its memory, and a folder of 100,000 shards.

python bench/studies.py [rate] [memory] [shards]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
from timing import design, print_header, print_row, warm_seconds

import dubio
from dubio.study import cluster
from dubio.study.config import Study, load_study
from dubio.study.plan import Plan
from dubio.study.run import run_study
from dubio.study.shards import run_shard, sealed


def rate() -> None:
    print_header("N", "ε", "toys", "study, millions a second", "bare kernel", "ratio")
    for size, epsilon, toys in ((10, 0.3, 2**24), (3, 0.5, 2**25)):
        model = design(size, epsilon)
        study = Study(errors=model.errors.tolist(), epsilon=epsilon, methods="wilks", toys=toys)

        def stored(study: Study = study) -> None:
            with tempfile.TemporaryDirectory() as folder:
                run_study(study, folder)

        bare = partial(dubio.toy_likelihood_ratios, 0, model, 0.0, toys)
        ours, other = warm_seconds({"study": stored, "bare": bare}, rounds=3).values()
        rates = (f"{toys / x / 1e6:.3g}" for x in (ours, other))
        print_row(size, epsilon, f"{toys:,}", *rates, f"{other / ours:.0%}")


def command(name: str, *arguments: object) -> None:
    """Print the time and the peak memory of the largest process of a command."""
    began = time.perf_counter()
    program = [sys.executable, "-m", "dubio", *map(str, arguments)]
    with subprocess.Popen(program, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print_row(name, f"{time.perf_counter() - began:.0f}", f"{usage.ru_maxrss / 1e3:.0f}")


def config(folder: str, **settings: int) -> Path:
    lines = ["errors = [1.0, 2.0, 4.0]", 'methods = "wilks"']
    file = Path(folder) / "study.toml"
    file.write_text("\n".join(lines + [f"{key} = {x}" for key, x in settings.items()]))
    return file


def memory() -> None:
    print_header("Wilks, N = 3", "seconds", "peak MB")
    for name, toys in (("to fill the cache", 10**7), ("1e7 toys", 10**7), ("1e9 toys", 10**9)):
        with tempfile.TemporaryDirectory() as folder:
            command(name, "study", config(folder, toys=toys), "--out", f"{folder}/out")


def shards() -> None:
    """The workers relabel one real shard, so that only the scheduler and the folder take time."""
    print_header("100,000 shards", "seconds", "peak MB")
    with tempfile.TemporaryDirectory() as folder:
        file, out = config(folder, toys=10**7, shard_toys=100, widths=0), f"{folder}/out"
        study = load_study(str(file))
        real = run_shard(Plan.of(study), 10_000, 1)

        def relabelled(plan: Plan, index: int, cores: int) -> bytes:
            return sealed(real.replace(b'"index": 10000', b'"index": %5d' % index))

        def progress(done: int, total: int) -> None:
            if done in (total // 10, total):
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
                elapsed = f"{time.perf_counter() - began:.0f}"
                print_row(f"{done:,} through two Dask workers", elapsed, f"{peak:.0f}")

        cluster.run_shard, began = relabelled, time.perf_counter()
        assert run_study(study, out, runner=cluster.dask_runner(2), progress=progress).is_finished
        command("summary", "summary", out)
        command("resumed, with nothing left", "study", file, "--out", out)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for part in (rate, memory, shards):
        if not sys.argv[1:] or part.__name__ in sys.argv[1:]:
            part()

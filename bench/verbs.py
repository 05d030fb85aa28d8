"""Every verb and command, each in a new process: cold, warm, its peak memory, and a baseline.

python bench/verbs.py [WORD ...]    runs the cases whose names hold one of the words
"""

import functools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import prosper_cases
import verb_cases
from command_cases import STARTS, Command, commands
from timing import print_header, print_row, seconds
from verb_cases import Baseline

CASES = verb_cases.CASES | prosper_cases.CASES
UNITS = [(1, "s"), (1e-3, "ms"), (1e-6, "µs")]


def in_units(time: float) -> str:
    unit, name = next(x for x in UNITS if time >= x[0] or x == UNITS[-1])
    return f"{time / unit:.3g} {name}"


def warm(call) -> float:
    """Return the median over half a second of calls."""
    times = [seconds(call)]
    while sum(times) < 0.5:
        times.append(seconds(call))
    return float(np.median(times))


def baseline_seconds(baseline: Baseline) -> float:
    call = baseline.make()
    seconds(call)
    return baseline.repeats * warm(call)


@functools.cache
def start_seconds(name: str) -> float:
    return warm(lambda: subprocess.check_call([sys.executable, "-c", STARTS[name]]))


def against_floor(command: Command, time: float) -> str:
    floor, label = start_seconds(command.start), f"the floor of starting {command.start}"
    if command.work is not None:
        work = command.work()
        floor, label = floor + baseline_seconds(work), f"starting {command.start} + {work.label}"
    return f"{floor / time:.3g}× {label}"


def measure(name: str) -> list[str]:
    call, baseline = CASES[name]()
    first, again = seconds(call), warm(call)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # Linux counts kilobytes
    ratio = f"{baseline_seconds(baseline) / again:.3g}× {baseline.label}"
    return [in_units(first), in_units(again), f"{peak:.0f}", ratio]


def run(arguments: list[object], environment: dict[str, str]) -> tuple[float, float]:
    """Return a command's seconds and its peak memory in MB."""
    began, program = time.perf_counter(), [sys.executable, "-m", "dubio", *map(str, arguments)]
    with subprocess.Popen(program, env=environment, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, program
    return time.perf_counter() - began, usage.ru_maxrss / 1e3


def main(words: list[str]) -> None:
    def chosen(names) -> list[str]:
        return [name for name in names if not words or any(word in name for word in words)]

    print_header("verb", "first call", "warm", "peak MB", "speed over the baseline")
    for name in chosen(CASES):
        print_row(name, *json.loads(subprocess.check_output([sys.executable, __file__, "-", name])))
    print_header("command", "first run", "warm", "peak MB", "warm speed over the baseline")
    with tempfile.TemporaryDirectory() as folder:
        known = commands(Path(folder))
        results = {}
        for index, name in enumerate(chosen(known)):
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache-{index}"}
            results[name] = [run(known[name].arguments, environment) for _ in range(2)]
        # The baselines come last, since a child's peak memory starts from its parent's.
        for name, ((first, peak), (again, _)) in results.items():
            ratio = against_floor(known[name], again)
            print_row(name, in_units(first), in_units(again), f"{peak:.0f}", ratio)


if __name__ == "__main__":
    if sys.argv[1:2] == ["-"]:
        print(json.dumps(measure(sys.argv[2])))
    else:
        main(sys.argv[1:])

"""Warm times of each verb from Python and inside jit, and of the command line.

python bench/verbs.py [--no-cli]
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
from timing import design, print_header, print_row, seconds, warm_seconds

import dubio

UNITS = [(1, "s"), (1e-3, "ms"), (1e-6, "µs")]
VERBS = {  # each with the size of its batch
    "fit": (dubio.fit, 100_000),
    "pdg_average": (lambda x: dubio.pdg_average(x.values, x.errors), 100_000),
    "posterior": (dubio.posterior, 5000),
    "interval, Bartlett": (partial(dubio.interval, method="bartlett"), 5000),
    "interval, toys": (dubio.interval, 16),
}


def time_verbs() -> None:
    print_header(
        "ε = 0.5", "one, N = 10", "inside jit", "a row of a batch", "inside jit", "one, N = 200"
    )
    small, large = (dubio.simulate(1, design(size, 0.5), 0.0, 1) for size in (10, 200))
    for name, (verb, rows) in VERBS.items():
        batch, inside = dubio.simulate(1, design(10, 0.5), 0.0, rows), jax.jit(verb)
        cells = []
        for call, model in (
            (verb, small),
            (inside, small),
            (verb, batch),
            (inside, batch),
            (verb, large),
        ):
            time = warm_seconds(
                {name: partial(call, model)},
                rounds=1 if name == "interval, toys" and model is large else 3,
            )[name] / len(model.values)
            unit, name_of_unit = next(x for x in UNITS if time >= x[0] or x == UNITS[-1])
            cells.append(f"{time / unit:.3g} {name_of_unit}")
        print_row(name, *cells)


def time_commands(folder: Path) -> None:
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}

    def command(*arguments: object) -> float:
        program = [sys.executable, "-m", "dubio", *map(str, arguments)]
        return seconds(
            lambda: subprocess.run(program, env=environment, capture_output=True, check=True)
        )

    print_header("Command", "first run", "warm: median", "warm: slowest")
    helps = [command("--help") for _ in range(6)]
    rows = [("--help", helps)]
    for size, files in ((10, 11), (50, 4), (200, 2)):
        toys = dubio.simulate(2, design(size, 0.5), 0.0, files, "dagostini")
        times = []
        for values, errors in zip(toys.values, toys.errors, strict=True):
            table = np.column_stack([values, errors])
            np.savetxt(folder / "data.csv", table, delimiter=",", header="value,error", comments="")
            times.append(command("combine", folder / "data.csv"))
        rows.append((f"combine, N = {size}, new data each time", times))
    for name, times in rows:
        print_row(name, *(f"{x:.2f} s" for x in (times[0], np.median(times[1:]), max(times[1:]))))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    time_verbs()
    if "--no-cli" not in sys.argv:
        with tempfile.TemporaryDirectory() as scratch:
            time_commands(Path(scratch))

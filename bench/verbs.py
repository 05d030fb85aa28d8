"""Warm times of each verb from Python and inside jit, and of the command line.

python bench/verbs.py [--no-cli | --only-cli]
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
from timing import design, many_sources, print_header, print_row, seconds, warm_seconds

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
    for name, file in large_files(folder).items():
        first, again = (command("combine", file) for _ in range(2))
        print_row(f"combine, {name}", f"{first:.2f} s", f"{again:.2f} s", "")


def large_files(folder: Path) -> dict[str, object]:
    rng, model = np.random.default_rng(3), many_sources(50, 100)
    stat, syst = rng.uniform(0.5, 2, (2, 200))
    table = np.column_stack([rng.normal(0, stat) + syst * rng.standard_t(2, 200), stat, syst])
    np.savetxt(folder / "parts.csv", table, delimiter=",", header="value,stat,syst", comments="")
    entries = [f"[[measurement]]\nvalue = {value}\nstat = 0.5\n" for value in model.values] + [
        f"[[source]]\nname = '{x.name}'\nshifts = {x.shifts.tolist()}\n"
        f"correlation = {np.triu(x.correlation, 1).max()}\n"
        for x in model.sources
    ]
    (folder / "sources.toml").write_text("".join(entries))
    return {
        "W mass": "example:w-mass",
        "neutron lifetime": "example:neutron-lifetime",
        "top mass": "example:top-mass",
        "N = 200, stat + syst": folder / "parts.csv",
        "N = 50, 100 sources": folder / "sources.toml",
    }


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    if "--only-cli" not in sys.argv:
        time_verbs()
    if "--no-cli" not in sys.argv:
        with tempfile.TemporaryDirectory() as scratch:
            time_commands(Path(scratch))

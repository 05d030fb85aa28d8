"""The commands of verbs.py. None has a peer, so each stands beside the least that it needs."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from timing import design, many_sources
from verb_cases import END_TOYS, Baseline, numba_toys, numpy_scan

import dubio

STARTS = {
    "Python": "pass",
    "JAX": "import jax; jax.devices()",
    "PyArrow": "import pyarrow.parquet",
}


class Command(NamedTuple):
    arguments: list[object]
    start: str = "JAX"  # the floor: a new process that does only this
    work: Callable[[], Baseline] | None = None  # the main work, compiled and warm, on top of it


def combine(source: object, *options: object) -> Command:
    return Command(
        ["combine", source, *options], work=lambda: numba_toys(dubio.read(source), END_TOYS)
    )


def commands(folder: Path) -> dict[str, Command]:
    """Write the inputs, and return the commands."""
    rng, model = np.random.default_rng(3), many_sources(50, 100)
    stat, syst = rng.uniform(0.5, 2, (2, 200))
    table = np.column_stack([rng.normal(0, stat) + syst * rng.standard_t(2, 200), stat, syst])
    np.savetxt(folder / "parts.csv", table, delimiter=",", header="value,stat,syst", comments="")
    np.savetxt(
        folder / "whole.csv", table[:, ::2], delimiter=",", header="value,error", comments=""
    )
    entries = [f"[[measurement]]\nvalue = {value}\nstat = 0.5\n" for value in model.values] + [
        f"[[source]]\nname = '{x.name}'\nshifts = {x.shifts.tolist()}\n"
        f"correlation = {np.triu(x.correlation, 1).max()}\n"
        for x in model.sources
    ]
    (folder / "sources.toml").write_text("".join(entries))
    study = folder / "study.toml"
    study.write_text("errors = [1, 2, 3]\nepsilon = 0.3\nmethods = ['wilks']\ntoys = 10_000_000\n")
    kaon, shards = "example:kaon-mass", folder / "shards"
    return {
        "dubio --help": Command(["--help"], "Python"),
        "dubio examples": Command(["examples"], "Python"),
        "dubio combine, kaon mass": combine(kaon),
        "dubio combine --report, kaon mass": combine(kaon, "--report", folder / "page.html"),
        "dubio combine, neutron lifetime": combine("example:neutron-lifetime"),
        "dubio combine, top mass": combine("example:top-mass"),
        "dubio combine, N = 200": combine(folder / "whole.csv"),
        "dubio combine, N = 200, stat + syst": combine(folder / "parts.csv"),
        "dubio combine, N = 50, 100 sources": combine(folder / "sources.toml"),
        "dubio scan": Command(["scan", kaon], work=lambda: numpy_scan(dubio.read(kaon))),
        "dubio averages pdg": Command(["averages", "pdg"]),
        "dubio densities": Command(["densities", "--plot", folder / "densities.png"]),
        "dubio study, 10⁷ toys": Command(
            ["study", study], work=lambda: numba_toys(design(3, 0.3, 3), 10**7)
        ),
        "dubio study --out, 10⁷ toys, then resumed": Command(["study", study, "--out", shards]),
        "dubio summary of that study": Command(["summary", shards], "PyArrow"),
        "dubio replay": Command(["replay", study, 7]),
        "dubio poisson": Command(["poisson", 6, "--background", 3]),
        "dubio solar": Command(["solar"]),
    }

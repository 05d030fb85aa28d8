"""Coverage in percent for whole errors, over N, ε, their spread, a misjudged ε and the ensemble."""

import numpy as np
from timing import print_header, print_row

import dubio
from dubio.study import run
from dubio.study.config import Study

LEVELS, EPSILONS, SIZES = [0.6827, 0.9545], [0.2, 0.5, 1.0], [2, 5, 10]


def by_study(method: str, toys: int, widest: float = 2, sizes=SIZES, **settings) -> None:
    print(f"\n{method}, errors from 1 to {widest}, {settings}, {toys:,} experiments")
    print_header("N", *(f"ε = {x:g}" for x in EPSILONS), "failed")
    for size in sizes:
        errors = np.linspace(1, widest, size).tolist()
        common = {"epsilon": EPSILONS, "cl": LEVELS, "toys": toys, "widths": 0, "seed": size}
        rows = run.run_study(Study(errors=errors, methods=[method], **common, **settings)).results
        coverages = np.reshape([100 * row["coverage"] for row in rows], (-1, 2))
        print_row(
            size, *(f"{x:.1f} / {y:.1f}" for x, y in coverages), sum(row["failed"] for row in rows)
        )


def by_whole_intervals(count: int) -> None:
    """A study only tests the true value. This builds each experiment's whole interval."""
    print(f"\n`interval` itself at 68.27, ε = 0.5, precision 0.05, {count:,} experiments")
    print_header("N", "coverage")
    law = dubio.ErrorOnError.from_epsilon(0.5)
    for size in SIZES:
        toys = dubio.simulate(
            size, dubio.independent(np.zeros(size), np.linspace(1, 2, size), law), 0.0, count
        )
        covered = 0
        for first in range(0, count, 20):
            part = dubio.independent(
                toys.values[first : first + 20], toys.errors[first : first + 20], law
            )
            pieces = dubio.interval(part, key=100 + first, precision=0.05).pieces
            covered += np.sum((pieces[..., 0] <= 0) & (pieces[..., 1] >= 0))
        print_row(size, f"{100 * covered / count:.1f} ± {46.5 / count**0.5:.1f}")


if __name__ == "__main__":
    by_study("toys", 40_000)
    by_study("toys", 40_000, widest=100, sizes=[5])
    by_study("toys", 8000, sizes=[30])
    by_study("toys", 40_000, sizes=[5], assumed_epsilon=0.5)
    by_study("toys", 40_000, sizes=[5], ensemble="dagostini")
    by_study("posterior", 50_000, ensemble="dagostini")
    by_whole_intervals(8000)

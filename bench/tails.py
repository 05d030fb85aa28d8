"""Importance sampling against exact results and plain toys, and the honesty of its error.

python bench/tails.py [exact] [plain] [scatter]
"""

import sys

import numpy as np
from scipy import stats
from timing import design, print_header, print_row

import dubio
from dubio.inference.tail import tail_probability

FOUR, FIVE = 2 * stats.norm.sf([4, 5])
PLAIN_NEEDS = 1 / (0.05**2 * FIVE)
GRID = np.geomspace(10, 130, 60)


def threshold(model, p_value: float, ensemble: str, toys: int = 200_000) -> float:
    """Return about the q of a tail probability, from toys of their own."""
    logarithms = np.nan_to_num(
        np.log(tail_probability(999, model, GRID, toys, ensemble).p_value), nan=-99
    )
    return round(float(np.interp(-np.log(p_value), -logarithms, GRID)), 1)


def shown(value: float, error: float) -> str:
    return f"{value:.3e} ± {error / value:.1%}"


def saving(found, toys: int) -> str:
    needed = toys * (found.p_value_error / found.p_value / 0.05) ** 2
    return f"{needed:,.0f} | {PLAIN_NEEDS / needed:,.0f}×"


def exact() -> None:
    print_header(
        "one measurement, ε", "q", f"1e6 toys; exactly {FIVE:.3e}", "toys for 5%", "saving"
    )
    for epsilon in (0.2, 0.5, 1.0):
        freedom = 0.5 / epsilon**2
        q = (freedom + 1) * np.log1p(stats.t.isf(FIVE / 2, freedom) ** 2 / freedom)
        found = tail_probability(1, design(1, epsilon), q)
        print_row(
            epsilon, f"{q:.2f}", shown(found.p_value, found.p_value_error), saving(found, 10**6)
        )


def cases() -> dict:
    known = dubio.independent(np.zeros(3), 1, dubio.ErrorOnError(1, 1), stat=0.5)
    return {  # the model, its ensemble, and the number of plain toys
        "N = 3, ε = 0.5": (design(3, 0.5), "cowan", 10**8),
        "N = 10, ε = 0.3": (design(10, 0.3), "cowan", 5 * 10**7),
        "N = 3, ε = 0.5, D'Agostini's": (design(3, 0.5), "dagostini", 10**8),
        "N = 3, stat + syst": (known, "cowan", 2 * 10**7),
        "top mass": (dubio.read("example:top-mass"), "cowan", 10**6),
    }


def plain() -> None:
    print_header("about 4σ", "q", "weighted toys", "p", "plain toys", "p", "pull")
    for name, (model, ensemble, toys) in cases().items():
        weighted = min(toys // 5, 10**6)
        q, step = threshold(model, FOUR, ensemble, weighted // 5), min(toys, 10**7)
        found = tail_probability(1, model, q, weighted, ensemble)
        hits = sum(
            (dubio.toy_likelihood_ratios(1, model, 0.0, step, ensemble, first=first) >= q).sum()
            for first in range(0, toys, step)
        )
        counted = hits / toys, hits**0.5 / toys
        pull = (found.p_value - counted[0]) / np.hypot(found.p_value_error, counted[1])
        ours = shown(found.p_value, found.p_value_error)
        print_row(name, q, f"{weighted:.0e}", ours, f"{toys:.0e}", shown(*counted), f"{pull:+.1f}")


def scatter(seeds: int = 30, toys: int = 400_000) -> None:
    titles = "converged", "stated error", "scatter", "toys for 5%", "saving"
    print_header(f"5σ, {seeds} seeds of {toys:,} toys", "q", *titles)
    hard = {"N = 10, ε = 0.5, D'Agostini's": (design(10, 0.5), "dagostini", 0)}
    for name, (model, ensemble, _) in (cases() | hard).items():
        if name == "top mass":
            continue
        q = threshold(model, FIVE, ensemble)
        found = [tail_probability(key, model, q, toys, ensemble) for key in range(seeds)]
        values, errors = np.array([(x.p_value, x.p_value_error) for x in found]).T
        stated, spread = np.array([np.mean(errors**2) ** 0.5, values.std(ddof=1)]) / values.mean()
        needed = toys * (stated / 0.05) ** 2
        cells = f"{stated:.1%}", f"{spread:.1%}", f"{needed:,.0f}", f"{PLAIN_NEEDS / needed:,.0f}×"
        print_row(name, q, sum(x.converged for x in found), *cells)


if __name__ == "__main__":
    for part in (exact, plain, scatter):
        if not sys.argv[1:] or part.__name__ in sys.argv[1:]:
            part()

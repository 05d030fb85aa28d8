"""How often the tuned toy fit, and `fit`, miss the maximum that brute force finds."""

import numba
import numpy as np
from baselines import climb
from timing import design, print_header, print_row

import dubio

STARTS_PER_GAP = 12


@numba.njit
def deviance(y, tightness, mu):
    total = 0.0
    for i in range(y.size):
        total += np.log1p(tightness[i] * (y[i] - mu) ** 2)
    return total


@numba.njit(parallel=True)
def brute_force_ratios(values, errors, epsilon):
    """Return q(0), climbing from every measurement and from a grid in every gap between two."""
    ratios = np.empty(len(values))
    for toy in numba.prange(len(values)):
        y, tightness = values[toy], 2 * epsilon**2 / errors[toy] ** 2
        ordered = np.sort(y)
        least = deviance(y, tightness, climb(y, tightness, ordered[-1]))
        for i in range(y.size - 1):
            for step in range(STARTS_PER_GAP):
                start = ordered[i] + (ordered[i + 1] - ordered[i]) * step / STARTS_PER_GAP
                least = min(least, deviance(y, tightness, climb(y, tightness, start)))
        ratios[toy] = (1 + 0.5 / epsilon**2) * (deviance(y, tightness, 0.0) - least)
    return ratios


def main() -> None:
    epsilons = (0.3, 0.5, 0.7, 1.0)
    print("Tuned-path misses by Δq > 0.001, per 100,000 toys: Cowan's / D'Agostini's ensemble.")
    print_header(
        "N",
        "errors",
        "toys a cell",
        *(f"ε = {x:g}" for x in epsilons),
        "misses of `fit`",
        "q < 0 or NaN",
    )
    for size, widest, count in [
        (2, 2, 200_000),
        (3, 1, 200_000),
        (5, 2, 200_000),
        (10, 1, 200_000),
        (10, 4, 200_000),
        (30, 4, 50_000),
        (60, 4, 20_000),
    ]:
        cells, fit_misses, invalid = [], 0, 0
        for epsilon in epsilons:
            rates = []
            for ensemble in ("cowan", "dagostini"):
                arguments = (size, design(size, epsilon, widest), 0.0, count, ensemble)
                toys, tuned = dubio.simulate(*arguments), dubio.toy_likelihood_ratios(*arguments)
                exact = brute_force_ratios(
                    *map(np.ascontiguousarray, (toys.values, toys.errors)), epsilon
                )
                rates.append(f"{1e5 * np.mean(~(exact - tuned <= 1e-3)):g}")
                fit_misses += np.sum(~(exact - dubio.likelihood_ratio(toys, 0.0) <= 1e-3))
                invalid += np.sum(~(tuned >= 0))
            cells.append(" / ".join(rates))
        print_row(size, f"1 to {widest}", f"{count:,}", *cells, fit_misses, invalid)


if __name__ == "__main__":
    main()

"""The real Monte Carlo error of the default interval, from its spread over keys."""

import numpy as np
from timing import design, print_header, print_row

import dubio

DATASETS, KEYS = 6, 16


def main() -> None:
    print(f"In percent of the half-width, over {DATASETS} datasets and {KEYS} keys each.")
    print_header("N", "ε", "level", "rms spread of an end", "largest stated error", "imprecise")
    for size, epsilon, cl in [
        (2, 0.5, 0.6827),
        (5, 0.2, 0.6827),
        (5, 0.5, 0.9545),
        (5, 1.0, 0.6827),
        (10, 0.5, 0.6827),
        (30, 0.5, 0.6827),
    ]:
        data = dubio.simulate(3, design(size, epsilon, 2), 0.0, DATASETS)
        found = [dubio.interval(data, cl, key=key) for key in range(KEYS)]
        half_widths = np.mean([np.nansum(np.diff(x.pieces), (-1, -2)) for x in found], 0) / 2
        spreads = np.std([(x.lower, x.upper) for x in found], 0, ddof=1) / half_widths
        stated = np.max([x.monte_carlo_error for x in found] / half_widths)
        imprecise = sum(np.sum(~x.converged) for x in found)
        print_row(
            size,
            epsilon,
            cl,
            f"{100 * np.sqrt(np.mean(spreads**2)):.2f}",
            f"{100 * stated:.2f}",
            imprecise,
        )


if __name__ == "__main__":
    main()

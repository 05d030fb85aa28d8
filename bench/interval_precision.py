"""The real Monte Carlo error of the default interval, from its spread over keys."""

import numpy as np
from timing import design, general_designs, print_header, print_row

import dubio

DATASETS, KEYS = 4, 12


def main() -> None:
    print(f"In percent of the half-width, over {DATASETS} datasets and {KEYS} keys each.")
    print_header("model", "ε", "level", "rms spread of an end", "largest stated error", "imprecise")
    whole = {f"N = {size}": design(size, 0.5, 2) for size in (2, 5, 10, 30)}
    designs = whole | general_designs()
    for name, epsilon, cl in [
        ("N = 2", 0.5, 0.6827),
        ("N = 5", 0.2, 0.6827),
        ("N = 5", 0.5, 0.9545),
        ("N = 5", 1.0, 0.6827),
        ("N = 10", 0.5, 0.6827),
        ("N = 30", 0.5, 0.6827),
        ("stat 0.3, syst 1, N = 3", 0.5, 0.6827),
        ("stat 1, syst 0.1 to 4, N = 10", 0.5, 0.9545),
        ("top mass, eight sources", 0.3, 0.6827),
    ]:
        data = dubio.simulate(3, dubio.with_epsilon(designs[name], epsilon), 0.0, DATASETS)
        found = [dubio.interval(data, cl, key=key) for key in range(KEYS)]
        half_widths = np.mean([np.nansum(np.diff(x.pieces), (-1, -2)) for x in found], 0) / 2
        spreads = np.std([(x.lower, x.upper) for x in found], 0, ddof=1) / half_widths
        stated = np.max([x.monte_carlo_error for x in found] / half_widths)
        imprecise = sum(np.sum(~x.converged) for x in found)
        print_row(
            name,
            epsilon,
            cl,
            f"{100 * np.sqrt(np.mean(spreads**2)):.2f}",
            f"{100 * stated:.2f}",
            imprecise,
        )


if __name__ == "__main__":
    main()

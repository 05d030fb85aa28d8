"""How often intervals and contours hold the truth, and the test of fit accepts it, in percent.

python bench/region_coverage.py [WORD ...]
"""

import sys

import numpy as np
from matplotlib.path import Path
from timing import general_designs, print_header, print_row

import dubio


def in_interval(toys, cl):
    found = dubio.interval(toys, cl, precision=0.2)
    is_inside = ((found.pieces[..., 0] <= 0) & (found.pieces[..., 1] >= 0)).any(-1)
    return is_inside, np.isnan(found.lower)


def in_contour(toys, cl):
    pieces = dubio.contour(toys, cl, points=24, precision=0.2).pieces
    is_drawn = np.isfinite(pieces).all((2, 3))
    is_inside = [
        any(Path(outline).contains_point((0, 0)) for outline in outlines[kept])
        for outlines, kept in zip(pieces, is_drawn, strict=True)
    ]
    return np.array(is_inside), ~is_drawn.any(1)


def fits(toys, cl):
    p_value = dubio.goodness_of_fit(toys, toys=400).p_value
    return p_value > 1 - cl, np.isnan(p_value)


CASES = [  # the design, its ε, the level, and the number of experiments
    (in_interval, "stat 1, one source with ρ = 0.5, N = 10", 1.0, 0.6827, 1000),
    (in_contour, "a line, whole errors, N = 10", 0.5, 0.6827, 1000),
    *(
        (fits, name, epsilon, 0.95, 2000)
        for name in (
            "stat 0.3, syst 1, N = 10",
            "stat 1, one source with ρ = 0.5, N = 10",
            "a line, whole errors, N = 10",
        )
        for epsilon in (0.5, 1.0)
    ),
]

if __name__ == "__main__":
    designs = general_designs()
    print_header("result", "design", "ε", "level", "experiments", "found", "failed")
    for check, name, epsilon, cl, count in CASES:
        if sys.argv[1:] and not any(word in check.__name__ + name for word in sys.argv[1:]):
            continue
        truth = dubio.with_epsilon(designs[name], epsilon)
        toys = dubio.simulate(1, truth, np.zeros(truth.parameter_shape), count)
        is_held, has_failed = check(toys, cl)
        found = f"{100 * is_held.mean():.1f} ± {100 * (cl * (1 - cl) / count) ** 0.5:.1f}"
        print_row(check.__name__, name, epsilon, 100 * cl, count, found, has_failed.sum())

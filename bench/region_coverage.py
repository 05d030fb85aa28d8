"""How often contours hold the truth, and the test of fit accepts it, in percent.

python bench/region_coverage.py [WORD ...]
"""

import sys

import jax.numpy as jnp
import numpy as np
from timing import general_designs, print_header, print_row

import dubio
from dubio.inference.dataset import analyse
from dubio.inference.laws import toy_threshold
from dubio.model.datasets import data_of, over_datasets
from dubio.toys.budgets import budget_of


def surplus_at_zero(data, cl, words, budget):
    dataset = analyse(data, 2)
    point = jnp.linalg.solve(dataset.basis, -dataset.offset)
    threshold = toy_threshold(dataset, point, words, cl, 0 * cl, 1 + 0 * cl, 2, budget)[0]
    return dataset.profile.at(point[:, None])[0] - threshold


def in_contour(toys, cl):
    """Calibrate the true point as a contour does its own, from one block of toys."""
    (count,) = toys.batch_shape
    settings = np.full(count, cl), np.arange(2 * count, dtype=np.uint32).reshape(-1, 2)
    data, budget = data_of(toys, (0, 1))[0], budget_of(toys)
    surplus = over_datasets(surplus_at_zero, data, (count,), settings, budget=budget)
    return surplus <= 0, np.isnan(surplus)


def fits(toys, cl):
    p_value = dubio.goodness_of_fit(toys, toys=400).p_value
    return p_value > 1 - cl, np.isnan(p_value)


CASES = [  # the design, its ε, the level, and the number of experiments
    *((in_contour, "a line, whole errors, N = 10", x, 0.6827, 4000) for x in (0.5, 1.0)),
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

"""Coverage of the hierarchical models' calibrated intervals, where the quoted errors are fixed.

The threshold then depends on no value, so one interval's end gives it for all experiments.
"""

import numpy as np
from timing import design, print_header, print_row

import dubio

EXPERIMENTS, LEVELS = 20_000, np.array([0.6827, 0.9545])


def coverage(extended, model, values):
    ends = dubio.interval(extended(model), LEVELS).upper
    thresholds = dubio.likelihood_ratio(extended(model), ends)
    ratios = dubio.likelihood_ratio(extended(dubio.independent(values, model.errors, model.eoe)), 0)
    return " / ".join(f"{100 * np.mean(ratios <= x):.1f}" for x in thresholds)


print_header("N", "true ε", "ε profiled", "true τ", "variance profiled")
for size in (5, 10):
    for epsilon, added in ((0, 0), (0.2, 1), (0.5, 3), (0.85, 30)):
        model = design(size, epsilon)
        scaled = dubio.simulate(5, model, 0.0, EXPERIMENTS, "dagostini").values
        offset = np.random.default_rng(5).normal(0, np.hypot(model.errors, added), scaled.shape)
        by_law = coverage(dubio.with_hyperprior, model, scaled)
        print_row(size, epsilon, by_law, added, coverage(dubio.with_added_variance, model, offset))

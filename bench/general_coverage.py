"""Coverage in percent of the default interval and Bartlett's, with known errors and sources.

python bench/general_coverage.py [DESIGN ...]
"""

import sys

import numpy as np
from timing import general_designs, print_header, print_row

import dubio
from dubio.study.experiments import Experiments
from dubio.study.methods import METHODS

LEVELS = np.array([0.6827, 0.9545])
CASES = [  # the design, its ε, and the number of experiments
    ("stat 0.3, syst 1, N = 3", 0.5, 40_000),
    ("stat 0.3, syst 1, N = 3", 1.0, 20_000),
    ("stat 0.3, syst 1, N = 10", 0.5, 8000),
    ("stat 0.3, syst 1, N = 10", 1.0, 8000),
    ("stat 1, syst 0.1 to 4, N = 10", 1.0, 8000),
    ("stat 1, one source with ρ = 0.5, N = 10", 0.5, 16_000),
    ("stat 1, one source with ρ = 0.5, N = 10", 0.7, 4000),
    ("stat 1, one source with ρ = 0.5, N = 10", 1.0, 4000),
    ("stat 3, one source with ρ = 0.5, N = 10", 0.5, 4000),
    ("stat 3, one source with ρ = 0.5, N = 10", 1.0, 4000),
    ("top mass, eight sources", 0.3, 8000),
    ("top mass, eight sources", 0.5, 8000),
    ("4 sources, N = 6", 0.5, 4000),
    ("4 sources, N = 6", 1.0, 4000),
    ("a line, whole errors, N = 10", 0.5, 4000),
    ("a line, whole errors, N = 10", 1.0, 2000),
]

if __name__ == "__main__":
    designs = general_designs()
    print_header("design", "ε", "experiments", "toys", "Bartlett", "failed")
    for name, epsilon, count in CASES:
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        truth = dubio.with_epsilon(designs[name], epsilon)
        experiments = Experiments(truth, 0, None, "cowan", 1, LEVELS, 0, count)
        outcomes = [METHODS[method].outcome(experiments, 0.0) for method in ("toys", "bartlett")]
        cells = (
            " / ".join(f"{100 * x:.1f}" for x in np.nansum(each.covered, 1) / count)
            for each in outcomes
        )
        print_row(name, epsilon, f"{count:,}", *cells, np.isnan(outcomes[0].estimates).sum())

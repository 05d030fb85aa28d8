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


def beside_stat(size, stat, correlation=None):
    """Return values with a doubted error of 1: their own, or a source with this correlation."""
    law, zeros = dubio.ErrorOnError.from_epsilon(0.5), np.zeros(size)
    if correlation is None:
        return f"stat {stat}, syst 1, N = {size}", dubio.independent(zeros, 1, law, stat=stat)
    source = dubio.Source("shared", np.ones(size), correlation, law)
    name = f"stat {stat}, one source with ρ = {correlation}, N = {size}"
    return name, dubio.correlated(zeros, stat**2 * np.eye(size), [source])


def cases():
    """Yield each design's name and model, its values of ε, and the number of experiments."""
    designs, both, three = general_designs(), (0.5, 1.0), (0.5, 0.7, 1.0)

    def named(name):
        return name, designs[name]

    yield *beside_stat(1, 0.3), three, 40_000
    yield *beside_stat(3, 0.3), three, 20_000
    yield *beside_stat(10, 0.5), three, 10_000
    yield *named("stat 1, syst 0.1 to 4, N = 10"), both, 10_000
    yield *beside_stat(2, 0.6, 1), three, 16_000
    yield *beside_stat(10, 1, 0.5), three, 16_000
    yield *beside_stat(10, 3, 0.5), both, 4000
    yield *beside_stat(10, 0.8, 0.9), both, 4000
    yield *named("top mass, eight sources"), (0.3, 0.5, 1.0), 4000
    yield *named("4 sources, N = 6"), both, 4000
    yield *named("a line, whole errors, N = 10"), both, 4000


if __name__ == "__main__":
    print_header("design", "ε", "experiments", "toys", "Bartlett", "failed")
    rows = [(name, model, x, count) for name, model, epsilons, count in cases() for x in epsilons]
    for name, model, epsilon, count in rows:
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        truth = dubio.with_epsilon(model, epsilon)
        experiments = Experiments(truth, 0, None, "cowan", 1, LEVELS, 0, count)
        outcomes = [METHODS[method].outcome(experiments, 0.0) for method in ("toys", "bartlett")]
        cells = (
            " / ".join(f"{100 * x:.1f}" for x in np.nansum(each.covered, 1) / count)
            for each in outcomes
        )
        print_row(name, epsilon, f"{count:,}", *cells, np.isnan(outcomes[0].estimates).sum())

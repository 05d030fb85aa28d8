"""`dubio.sample` against `dubio.posterior`, seed by seed.

Each seed gives the share of its draws below four of the posterior's quantiles. A pull is a share's
error over its Monte Carlo error, from the effective sample size of that indicator.
"""

import sys

import numpy as np
from numpyro.diagnostics import effective_sample_size
from timing import print_header, print_row

import dubio

LEVELS = np.array([0.025, 0.158655, 0.5, 0.841345])


def models() -> dict:
    law, groups = dubio.ErrorOnError.from_epsilon(0.5), [0, 0.1, -0.1, 10, 10.1, 9.9]
    sources = [
        dubio.Source("own", 1, "none", law),
        dubio.Source("all", [2, 1, 1.5, 1], "full", law),
    ]
    return {
        "two equal modes": dubio.independent(groups, 1, law),
        "two equal modes, stat + syst": dubio.independent(groups, 1, law, stat=0.1),
        "unequal modes 100 errors apart": dubio.independent([0, 0.1, -0.1, 99, 100, 102], 1, law),
        "one measurement, ε = 1": dubio.independent(
            groups, 1, dubio.ErrorOnError.from_epsilon(1.0), mask=[1, 0, 0, 0, 0, 0]
        ),
        "two sources, two modes": dubio.correlated([4, -5, -1, -3], np.eye(4) / 4, sources),
        "top mass, eight sources": dubio.read("example:top-mass"),
    }


def pulls(samples: dubio.Samples, quantiles: np.ndarray) -> np.ndarray:
    is_below = (samples.by_chain["mu"][..., None] < quantiles) * 1.0
    errors = np.sqrt(LEVELS * (1 - LEVELS) / effective_sample_size(is_below))
    return (is_below.mean((0, 1)) - LEVELS) / errors


def main(seeds: int = 100) -> None:
    print_header("Model", "Seeds", "Converged", "Mean pull, worst level", "RMS", "Largest")
    for name, model in models().items():
        posterior = dubio.posterior(model, draws=2**20 if hasattr(model, "sources") else None)
        quantiles = np.array([posterior.quantile(level) for level in LEVELS])
        runs = [dubio.sample(seed, model) for seed in range(seeds)]
        found = np.array([pulls(run, quantiles) for run in runs])
        figures = np.abs(found.mean(0)).max(), np.sqrt(np.mean(found**2)), np.abs(found).max()
        print_row(name, seeds, sum(run.converged for run in runs), *(f"{x:.2f}" for x in figures))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Which methods move when some measurements are averaged first, and then enter as one number?

Run it as `python examples/subsampling.py [EXPERIMENTS]`.
"""

import sys

import numpy as np

import dubio

# The charged kaon mass in MeV (PDG). The first four are the X-ray lines of Gall et al., 1988.
VALUES = np.array([493.631, 493.675, 493.709, 493.806, 493.691, 493.657, 493.670, 493.640, 493.696])
ERRORS = np.array([0.007, 0.026, 0.073, 0.095, 0.040, 0.020, 0.029, 0.054, 0.007])
SUBSET = np.arange(9) < 4


def model(values, errors, mask, law=None):
    return dubio.independent(values, errors, law or dubio.ErrorOnError.from_epsilon(0.5), mask=mask)


def plain(values, errors, mask):
    found = dubio.weighted_mean(values, errors, mask=mask)
    return found.mean, found.error


def pdg(values, errors, mask):
    found = dubio.pdg_average(values, errors, mask=mask)
    return found.mean, found.upper_error


def profiled(model):
    found = dubio.interval(model, method="wilks")
    return found.mu, (found.upper - found.lower) / 2


def bayesian(model):
    found = dubio.posterior(model)
    return found.mean, found.std


METHODS = {
    "weighted mean": plain,
    "PDG": pdg,
    "Cowan's fit": lambda *data: profiled(model(*data)),
    "posterior": lambda *data: bayesian(model(*data)),
    "D'Agostini's posterior": lambda *data: bayesian(model(*data, dubio.ErrorOnError.dagostini())),
    "ε profiled": lambda *data: profiled(dubio.with_hyperprior(model(*data))),
    "ε with a hyperprior": lambda *data: bayesian(dubio.with_hyperprior(model(*data))),
    "added variance, profiled": lambda *data: profiled(dubio.with_added_variance(model(*data))),
    "added variance, posterior": lambda *data: bayesian(dubio.with_added_variance(model(*data))),
}


def shifts(method, values, errors):
    """Return the move of each experiment's result, in units of its error."""
    whole, width = method(values, errors, np.ones(9, bool))
    mean, error = method(values, errors, SUBSET)
    is_first = np.arange(9) == 0  # its row now stands for the subset
    values, errors = (
        np.where(is_first, x[:, None], y) for x, y in ((mean, values), (error, errors))
    )
    return (method(values, errors, is_first | ~SUBSET)[0] - whole) / width


def main(count=1000, methods=tuple(METHODS)):
    toys = dubio.simulate(1, model(VALUES, ERRORS, None), 493.67, count, "dagostini")
    values, errors = np.vstack([VALUES, toys.values]), np.vstack([ERRORS, toys.errors])
    print("| method | kaon | median of toys | 90% of toys below | over one error |")
    print("|---|---|---|---|---|")
    for name in methods:
        kaon, *others = shifts(METHODS[name], values, errors)
        sizes = np.abs(others)
        median, most = np.quantile(sizes, [0.5, 0.9])
        print(f"| {name} | {kaon:+z.2f} | {median:.2f} | {most:.2f} | {np.mean(sizes > 1):.1%} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))

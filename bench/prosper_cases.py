"""The verbs of `dubio.counting` and `dubio.solar`, for verbs.py."""

from functools import partial
from importlib import import_module

import numpy as np
from verb_cases import LAW, peer, plain

import dubio

COUNTS = np.arange(10**4)
MEANS = np.linspace(1, 50, 1000)


def experiment():
    doubts = {"background": LAW(0.3)}
    return dubio.counting.experiment(12, background=3, background_error=1, eoe=doubts)


def iminuit_signals(count):
    return peer("iminuit, with no toys", "peers.iminuit_signal", 12, 3, 1, 0.3, repeats=count)


def poisson_intervals():
    arguments = np.array([COUNTS, COUNTS + 1]), np.array([[0.05], [0.95]])
    baseline = peer("SciPy's central intervals", "scipy.special.gammaincinv", *arguments)
    return partial(dubio.counting.poisson_interval, COUNTS), baseline


def poisson_quantiles():
    baseline = peer("SciPy", "scipy.special.gammaincinv", COUNTS + 0.5, 0.9)
    return lambda: dubio.counting.poisson_posterior(COUNTS).quantile(0.9), baseline


def belts(name):
    return getattr(import_module("belts"), f"our_{name}"), peer("SciPy", f"belts.scipy_{name}")


def own_belt():
    bench, poisson = import_module("belts"), import_module("jax.scipy.stats").poisson

    def chance(signal, count):
        return poisson.logpmf(count, signal + 3)

    call = partial(dubio.counting.belt, chance, bench.SIGNALS, bench.COUNTS, bounds=(0, np.inf))
    return call, peer("SciPy", "belts.scipy_belt", 3.0)


def own_rule():
    def draw(_, truth, toys):
        return np.random.default_rng(0).normal(truth, size=toys)

    def by_numpy():
        return [np.mean(np.abs(draw(0, x, 10**4) - x) < 1) for x in MEANS[:100]]

    call = partial(dubio.counting.simulated_coverage, lambda x: (x - 1, x + 1), draw, MEANS[:100])
    return call, plain("NumPy", by_numpy)


def jeffreys():
    poisson, counts = import_module("jax.scipy.stats").poisson, np.arange(512)[:, None]
    prior = dubio.counting.jeffreys_prior(
        lambda mu, n: poisson.logpmf(n, mu), "counts", location=lambda mu: (mu, mu**0.5)
    )

    def by_scipy():
        masses = import_module("scipy.stats").poisson.pmf(counts, 4.0)
        return np.log(np.sum(masses * (counts / 4.0 - 1) ** 2)) / 2

    return partial(prior.log_density, 4.0), plain("SciPy, given the score", by_scipy)


def solar_rates(count):
    """Return one product with a ready response, which is the least that a rate can cost."""
    inputs = dubio.solar.read_inputs()
    shape = len(inputs.sources) * 13, len(inputs.values)
    return inputs, partial(np.dot, np.ones((count, shape[0])), np.ones(shape))


def solar_predictions():
    inputs, product = solar_rates(10**4)
    call = partial(dubio.solar.predict, inputs, np.full((10**4, 12), 0.1))
    return call, plain("the floor of one matrix product", product)


def solar_draws():
    inputs, product = solar_rates(10**4)
    call = partial(dubio.solar.sample, 0, inputs, conversion="active")
    return call, plain("the floor of a million rates", product, 100)


CASES = {
    "counting.interval": lambda: (
        partial(dubio.counting.interval, experiment()),
        iminuit_signals(1),
    ),
    "counting.coverage, 2000 experiments": lambda: (
        partial(dubio.counting.coverage, experiment(), 5.0),
        iminuit_signals(2000),
    ),
    "counting.poisson_interval, 10⁴": poisson_intervals,
    "counting.poisson_posterior, 10⁴ quantiles": poisson_quantiles,
    "counting.poisson_belt, 11 × 10⁴": partial(belts, "belts"),
    "counting.exact_coverage, 11 × 10⁴": partial(belts, "map"),
    "counting.belt, 10⁴ × 100": own_belt,
    "counting.simulated_coverage, 100 × 10⁴": own_rule,
    "counting.jeffreys_prior, one point": jeffreys,
    "solar.predict, 10⁴": solar_predictions,
    "solar.sample": solar_draws,
}

"""The verbs of verbs.py. A case gives dubio's call and its baseline."""

import tomllib
from collections.abc import Callable
from functools import partial
from importlib import import_module, resources
from typing import NamedTuple

import jax
import numpy as np
from timing import source_arrays

import dubio

LAW = dubio.ErrorOnError.from_epsilon
END_TOYS = 60_000  # an end needs 10,000 toys at each of three points, if one knows where to look
SCANNED = np.geomspace(0.3, 30, 64)


class Baseline(NamedTuple):
    """Its call is made only after dubio's memory has been read, since that imports the peer."""

    label: str
    make: Callable[[], Callable[[], object]]
    repeats: float = 1  # how many such calls do the whole job


def peer(label, name, *arguments, repeats=1):
    module, function = name.rsplit(".", 1)
    make = lambda: partial(getattr(import_module(module), function), *arguments)  # noqa: E731
    return Baseline(label, make, repeats)


def plain(label, call, repeats=1):
    return Baseline(label, lambda: call, repeats)


def data(size, rows=None, epsilon=0.5, is_ragged=False, stat=None):
    """Return seeded data with heavy tails, whose errors span a factor of ten."""
    rng, shape = np.random.default_rng(size), (size,) if rows is None else (rows, size)
    errors = 10 ** rng.random(shape)
    if epsilon is None:
        epsilon = rng.uniform(0.01, 2, (rows, 1))
    mask = np.arange(size) < rng.integers(1, size + 1, (rows, 1)) if is_ragged else None
    values = 100 + errors * rng.standard_t(3, shape)
    return dubio.independent(values, errors, LAW(epsilon), mask=mask, stat=stat)


def numba_toys(model, count, label=None):
    """Time some of the toys. Shared sources get one start, which is the faster baseline."""
    if isinstance(model, dubio.Correlated):
        name, arguments = "numba_correlated_ratios", (*source_arrays(model), 0)
    else:
        name = "numba_ratios" if model.stat is None else "numba_known_ratios"
        errors = [np.array(x) for x in (model.stat, model.errors) if x is not None]
        arguments = *errors, model.eoe.epsilon.max()
    budget = 4 * 10**7 if name == "numba_ratios" else 2 * 10**6
    timed = min(count, max(budget // model.size**2, 64))
    label = label or f"Numba's {count:,} toys"
    return peer(label, f"baselines.{name}", *arguments, timed, repeats=count / timed)


def fits(*arguments, verb=None, **options):
    model = data(*arguments, **options)
    arrays = np.broadcast_arrays(model.values, model.errors, model.eoe.epsilon, model.mask)
    arrays = (np.array(x, ndmin=2, order="C") for x in arrays)
    return partial(verb or dubio.fit, model), peer("Numba", "baselines.numba_fits", *arrays)


def fits_inside_jit(*arguments):
    jax.config.update("jax_enable_x64", True)
    return fits(*arguments, verb=jax.jit(dubio.fit))


def known_fits(*arguments):
    model = data(*arguments, stat=2)
    arrays = map(np.array, (model.values, model.stat, model.errors))
    return partial(dubio.fit, model), peer("Numba", "baselines.numba_known_fits", *arrays, 0.5)


def curve_fit():
    def decay(p, exp=jax.numpy.exp):
        return p[0] * exp(-p[1] * np.arange(12.0))

    model, start = data(12), np.array([90.0, 0.01])
    arguments = model.values, model.errors, 0.5, partial(decay, exp=np.exp), start
    curve = dubio.custom_model(decay, start, model)
    return partial(dubio.fit, curve), peer("iminuit", "peers.migrad", *arguments)


def averages(verb):
    model = data(5, 10**6)
    mean = plain("NumPy's weighted mean", lambda: np.average(model.values, -1, model.errors**-2))
    return partial(verb, model.values, model.errors), mean


def likelihoods(verb):
    model, grid = data(10), np.linspace(50, 150, 10**6)[:, None]
    logs = plain("NumPy", lambda: np.log1p(((model.values - grid) / model.errors) ** 2).sum(1))
    return partial(verb, model, grid[:, 0]), logs


def posteriors(*arguments, varied=None, laws=1):
    model = data(*arguments)
    arguments = "peers.numpy_posteriors", model.values, model.errors, 0.5
    baseline = peer("a NumPy grid", *arguments, repeats=laws)
    return partial(dubio.posterior, varied(model) if varied else model), baseline


def added_variance():
    model = data(10)
    baseline = peer("a NumPy grid", "peers.numpy_added_variance", model.values, model.errors)
    return partial(dubio.posterior, dubio.with_added_variance(model)), baseline


def numpyro_draws(model, count):
    def make():
        jax.config.update("jax_enable_x64", True)
        bench = import_module("sampling_speed")
        is_correlated = isinstance(model, dubio.Correlated)
        explicit = bench.plain_correlated if is_correlated else bench.plain_independent
        return partial(bench.nuts(explicit(model), jax.lax.map), 0)

    return Baseline(f"NumPyro's {count:,} draws", make, count / 8000)


def analytic(*arguments, method="wilks"):
    model = data(*arguments)
    values, errors = np.atleast_2d(model.values, model.errors)
    first = values[:50], errors[:50], [0.5] * 50

    def make():
        interval = import_module("peers").iminuit_interval
        return lambda: list(map(interval, *first))

    baseline = Baseline("iminuit", make, len(values) / len(first[0]))
    return partial(dubio.interval, model, method=method), baseline


def calibrated(size, **options):
    model = data(size, **options)
    return partial(dubio.interval, model), numba_toys(model, END_TOYS)


def contour(method, label):
    model, design = data(12), np.vander(np.arange(12.0), 2)
    line = dubio.independent(model.values, model.errors, model.eoe, design=design)
    baseline = peer(label, "peers.iminuit_contour", model.values, model.errors, 0.5, design)
    return partial(dubio.contour, line, method=method), baseline


def significance(verb, **options):
    """Plain toys would need 400 (1 − p)/p for the same precision of 5%."""
    call = partial(verb, data(10), **options)

    def make():
        p_value = call().p_value
        return numba_toys(data(10), int(400 * (1 - p_value) / p_value) + 1).make()

    return call, Baseline("Numba's toys for 5%", make)


def toys(size, count, epsilon):
    model = data(size, epsilon=epsilon)
    call = partial(dubio.toy_likelihood_ratios, 1, model, 0.0, count)
    return call, numba_toys(model, count, "Numba")


def simulated():
    model, rng, shape = data(10), np.random.default_rng(0), (10**6, 10)
    draw = plain("NumPy", lambda: (rng.normal(0, model.errors, shape), rng.gamma(1.1, 1, shape)))
    return partial(dubio.simulate, 1, model, 0.0, 10**6), draw


def repetitions():
    model, rng = data(10), np.random.default_rng(0)

    def draw():
        repeated = rng.normal(0, model.errors, (3, 10**5, 10))
        return repeated.mean(0), repeated.std(0, ddof=1)

    return partial(dubio.simulate_repetitions, 1, model, 0.0, 10**5), plain("NumPy", draw)


def numpy_scan(model):
    return peer("NumPy", "scan.by_numpy", model.values, model.total_errors, 512, SCANNED, SCANNED)


def unequal_sides():
    model = data(10)
    call = partial(
        dubio.at_fitted_errors,
        model,
        dubio.independent(model.values, 0.7 * model.errors, model.eoe),
    )
    return call, fits(10)[1]._replace(label="one fit by Numba")


def reading():
    text = resources.files("dubio.examples").joinpath("top-mass.toml").read_text("utf-8")
    return top, plain("tomllib alone", partial(tomllib.loads, text))


ten, top = partial(data, 10), lambda: dubio.read("example:top-mass")
CASES = {
    "fit, N = 1": partial(fits, 1),
    "fit, N = 10": partial(fits, 10),
    "fit, N = 10, inside jit": partial(fits_inside_jit, 10),
    "fit, N = 2000": partial(fits, 2000),
    "fit, 10³ × 10": partial(fits, 10, 10**3),
    "fit, 10⁵ × 10": partial(fits, 10, 10**5),
    "fit, 10⁶ × 10, ε = 0.01": partial(fits, 10, 10**6, 0.01),
    "fit, 10⁵ × 10, inside jit": partial(fits_inside_jit, 10, 10**5),
    "fit, 10⁷ × 3": partial(fits, 3, 10**7),
    "fit, 10⁵ ragged to 20, each its ε": partial(fits, 20, 10**5, None, True),
    "fit, 10⁴ × 10, stat + syst": partial(known_fits, 10, 10**4),
    "fit, your own curve, N = 12": curve_fit,
    "at_fitted_errors, N = 10": unequal_sides,
    "log_likelihood, 10⁶ points": lambda: likelihoods(dubio.log_likelihood),
    "likelihood_ratio, 10⁶ points": lambda: likelihoods(dubio.likelihood_ratio),
    "weighted_mean, 10⁶ × 5": lambda: averages(dubio.weighted_mean),
    "pdg_average, 10⁶ × 5": lambda: averages(dubio.pdg_average),
    "posterior, N = 10": partial(posteriors, 10),
    "posterior, N = 2000": partial(posteriors, 2000),
    "posterior, 10⁴ × 10": partial(posteriors, 10, 10**4),
    "posterior, top mass": lambda: (partial(dubio.posterior, top()), numpyro_draws(top(), 8000)),
    "posterior, hyperprior": lambda: posteriors(10, varied=dubio.with_hyperprior, laws=11),
    "posterior, added variance": added_variance,
    "interval, Wilks, N = 10": partial(analytic, 10),
    "interval, Wilks, N = 2000": partial(analytic, 2000),
    "interval, Bartlett, 10⁴ × 10": partial(analytic, 10, 10**4, method="bartlett"),
    "interval, N = 10": partial(calibrated, 10),
    "interval, N = 10, ε = 2": partial(calibrated, 10, epsilon=2.0),
    "interval, N = 100": partial(calibrated, 100),
    "interval, N = 10, stat + syst": partial(calibrated, 10, stat=2),
    "contour, Wilks, a line, N = 12": partial(contour, "wilks", "iminuit"),
    "contour, a line, N = 12": partial(contour, "toys", "iminuit, with no toys"),
    "toys, 10⁷ × 1": partial(toys, 1, 10**7, 0.5),
    "toys, 10⁶ × 12, ε = 2": partial(toys, 12, 10**6, 2.0),
    "toys, 100 × 2000, ε = 0.3": partial(toys, 2000, 100, 0.3),
    "simulate, 10⁶ × 10": simulated,
    "simulate_repetitions, 10⁵ × 10": repetitions,
    "expectation, 10⁵ × 10": lambda: (
        partial(dubio.expectation, 1, lambda toy: dubio.fit(toy).mu ** 2, ten(), 0.0, 10**5),
        numba_toys(ten(), 10**5, "Numba"),
    ),
    "tail_probability, N = 10": lambda: (
        partial(dubio.tail_probability, 1, ten(), 40.0),
        numba_toys(ten(), 10**6, "Numba, as many plain toys"),
    ),
    "scan, 64 × 64": lambda: (
        partial(dubio.scan, ten().values, ten().errors, SCANNED, SCANNED),
        numpy_scan(ten()),
    ),
    "sample, N = 10": lambda: (partial(dubio.sample, 1, ten()), numpyro_draws(ten(), 16_000)),
    "goodness_of_fit, N = 10": lambda: significance(dubio.goodness_of_fit),
    "tension, N = 10": lambda: significance(dubio.tension, prediction=102.0),
    "breakdown, top mass": lambda: (
        partial(dubio.breakdown, top()),
        Baseline("a fit by gvm-combinations", lambda: import_module("gvm").gvm_top_mass().minimize),
    ),
    "read, top mass": reading,
}

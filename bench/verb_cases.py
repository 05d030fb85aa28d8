"""The inputs of verbs.py. A case gives a call, and perhaps a maker of a named baseline."""

from functools import partial
from importlib import import_module
from pathlib import Path

import jax
import numpy as np
from timing import many_sources

import dubio

LAW = dubio.ErrorOnError.from_epsilon


def data(size, rows=None, epsilon=0.5, is_ragged=False, stat=None):
    """Return seeded data with heavy tails, whose errors span a factor of ten."""
    rng, shape = np.random.default_rng(size), (size,) if rows is None else (rows, size)
    errors = 10 ** rng.random(shape)
    if epsilon is None:
        epsilon = rng.uniform(0.01, 2, (rows, 1))
    mask = np.arange(size) < rng.integers(1, size + 1, (rows, 1)) if is_ragged else None
    values = 100 + errors * rng.standard_t(3, shape)
    return dubio.independent(values, errors, LAW(epsilon), mask=mask, stat=stat)


def peer(label, function, *arguments):
    """Numba is imported only after dubio's memory has been read."""
    return lambda: (label, partial(getattr(import_module("baselines"), function), *arguments))


def fits(*arguments, verb=None, **options):
    model = data(*arguments, **options)
    arrays = np.broadcast_arrays(model.values, model.errors, model.eoe.epsilon, model.mask)
    arrays = (np.array(x, ndmin=2, order="C") for x in arrays)
    return partial(verb or dubio.fit, model), peer("Numba", "numba_fits", *arrays)


def fits_inside_jit(*arguments):
    jax.config.update("jax_enable_x64", True)
    return fits(*arguments, verb=jax.jit(dubio.fit))


def averages(verb):
    model = data(5, 10**6)
    plain = lambda: np.average(model.values, -1, model.errors**-2)  # noqa: E731
    return partial(verb, model.values, model.errors), lambda: ("NumPy's weighted mean", plain)


def likelihoods(verb):
    model, grid = data(10), np.linspace(50, 150, 10**6)
    plain = lambda: np.log1p(((model.values - grid[:, None]) / model.errors) ** 2).sum(1)  # noqa: E731
    return partial(verb, model, grid), lambda: ("NumPy", plain)


def posteriors(*arguments):
    model = data(*arguments)
    baseline = peer("a NumPy grid", "numpy_posteriors", model.values, model.errors, 0.5)
    return partial(dubio.posterior, model), baseline


def wilks(size):
    model = data(size)
    baseline = peer("iminuit", "iminuit_interval", model.values, model.errors, 0.5)
    return partial(dubio.interval, model, method="wilks"), baseline


def calibrated(size, epsilon=0.5):
    """An end needs 10,000 toys at each of three points, even if one knows where to look."""
    model = data(size, epsilon=epsilon)
    baseline = peer("Numba's 60,000 toys", "numba_ratios", np.array(model.errors), epsilon, 60_000)
    return partial(dubio.interval, model), baseline


def toys(size, count, epsilon):
    model = data(size, epsilon=epsilon)
    baseline = peer("Numba", "numba_ratios", np.array(model.errors), epsilon, count)
    return partial(dubio.toy_likelihood_ratios, 1, model, 0.0, count), baseline


def simulated():
    model, rng, shape = data(10), np.random.default_rng(0), (10**6, 10)
    plain = lambda: (rng.normal(0, model.errors, shape), rng.gamma(1.1, 1, shape) ** 0.5)  # noqa: E731
    return partial(dubio.simulate, 1, model, 0.0, 10**6), lambda: ("NumPy", plain)


def line():
    model = data(12)
    design = np.vander(np.arange(12.0), 2)
    return dubio.independent(model.values, model.errors, model.eoe, design=design)


def curve():
    def decay(p):
        return p[0] * jax.numpy.exp(-p[1] * np.arange(12.0))

    return dubio.custom_model(decay, np.array([90.0, 0.01]), data(12))


def alone(verb, *makers, **options):
    """Return the case for a verb with no baseline. Callable arguments are called first."""

    def case():
        function = dubio
        for name in verb.split("."):
            function = getattr(function, name)
        return partial(function, *(x() if callable(x) else x for x in makers), **options), None

    return case


def counted():
    doubts = {"background": LAW(0.3)}
    return dubio.counting.experiment(12, background=3, background_error=1, eoe=doubts)


ten, grid = partial(data, 10), np.geomspace(0.3, 30, 64)
top = lambda: dubio.read("example:top-mass")  # noqa: E731
CASES = {
    "fit, N = 1": partial(fits, 1),
    "fit, N = 10": partial(fits, 10),
    "fit, N = 10, inside jit": partial(fits_inside_jit, 10),
    "fit, N = 2000": partial(fits, 2000),
    "fit, 10³ × 10": partial(fits, 10, 10**3),
    "fit, 10⁶ × 10, ε = 0.01": partial(fits, 10, 10**6, 0.01),
    "fit, 10⁵ × 10, inside jit": partial(fits_inside_jit, 10, 10**5),
    "fit, 10⁷ × 3": partial(fits, 3, 10**7),
    "fit, 10⁵ ragged to 20, each its ε": partial(fits, 20, 10**5, None, True),
    "fit, 10⁴ × 10, stat + syst": alone("fit", partial(data, 10, 10**4, stat=2)),
    "log_likelihood, 10⁶ points": lambda: likelihoods(dubio.log_likelihood),
    "likelihood_ratio, 10⁶ points": lambda: likelihoods(dubio.likelihood_ratio),
    "weighted_mean, 10⁶ × 5": lambda: averages(dubio.weighted_mean),
    "pdg_average, 10⁶ × 5": lambda: averages(dubio.pdg_average),
    "posterior, N = 10": partial(posteriors, 10),
    "posterior, N = 2000": partial(posteriors, 2000),
    "posterior, 10⁴ × 10": partial(posteriors, 10, 10**4),
    "posterior, top mass": alone("posterior", top),
    "interval, Wilks, N = 10": partial(wilks, 10),
    "interval, Wilks, N = 2000": partial(wilks, 2000),
    "interval, Bartlett, 10⁴ × 10": alone("interval", partial(data, 10, 10**4), method="bartlett"),
    "interval, N = 10": partial(calibrated, 10),
    "interval, N = 10, ε = 2": partial(calibrated, 10, 2.0),
    "interval, N = 100": partial(calibrated, 100),
    "interval, N = 10, stat + syst": alone("interval", partial(data, 10, stat=2)),
    "toys, 10⁷ × 1": partial(toys, 1, 10**7, 0.5),
    "toys, 10⁶ × 12, ε = 2": partial(toys, 12, 10**6, 2.0),
    "toys, 100 × 2000, ε = 0.3": partial(toys, 2000, 100, 0.3),
    "simulate, 10⁶ × 10": simulated,
    "simulate_repetitions, 10⁵ × 10": alone("simulate_repetitions", 1, ten, 0.0, 10**5),
    "expectation, 10⁵ × 10": alone(
        "expectation", 1, lambda: lambda toy: dubio.fit(toy).mu ** 2, ten, 0.0, 10**5
    ),
    "tail_probability, N = 10": alone("tail_probability", 1, ten, 40.0),
    "scan, 64 × 64": alone("scan", lambda: ten().values, lambda: ten().errors, grid, grid),
    "sample, N = 10": alone("sample", 1, ten),
    "goodness_of_fit, N = 10": alone("goodness_of_fit", ten),
    "tension, N = 10": alone("tension", ten, prediction=102.0),
    "breakdown, top mass": alone("breakdown", top),
    "contour, a line, N = 12": alone("contour", line),
    "fit, your own curve, N = 12": alone("fit", curve),
    "posterior, hyperprior": alone("posterior", lambda: dubio.with_hyperprior(ten())),
    "posterior, added variance": alone("posterior", lambda: dubio.with_added_variance(ten())),
    "read, top mass": alone("read", "example:top-mass"),
    "counting.interval": alone("counting.interval", counted),
    "counting.poisson_interval, 10⁴": alone("counting.poisson_interval", np.arange(10**4)),
}


def commands(folder: Path) -> dict[str, list[object]]:
    """Write the inputs, and return each command's arguments."""
    rng, model = np.random.default_rng(3), many_sources(50, 100)
    stat, syst = rng.uniform(0.5, 2, (2, 200))
    table = np.column_stack([rng.normal(0, stat) + syst * rng.standard_t(2, 200), stat, syst])
    np.savetxt(folder / "parts.csv", table, delimiter=",", header="value,stat,syst", comments="")
    np.savetxt(
        folder / "whole.csv", table[:, ::2], delimiter=",", header="value,error", comments=""
    )
    entries = [f"[[measurement]]\nvalue = {value}\nstat = 0.5\n" for value in model.values] + [
        f"[[source]]\nname = '{x.name}'\nshifts = {x.shifts.tolist()}\n"
        f"correlation = {np.triu(x.correlation, 1).max()}\n"
        for x in model.sources
    ]
    (folder / "sources.toml").write_text("".join(entries))
    study = folder / "study.toml"
    study.write_text("errors = [1, 2, 3]\nepsilon = 0.3\nmethods = ['wilks']\ntoys = 10_000_000\n")
    kaon = "example:kaon-mass"
    return {
        "dubio --help": ["--help"],
        "dubio examples": ["examples"],
        "dubio combine, kaon mass": ["combine", kaon],
        "dubio combine --report, kaon mass": ["combine", kaon, "--report", folder / "page.html"],
        "dubio combine, neutron lifetime": ["combine", "example:neutron-lifetime"],
        "dubio combine, top mass": ["combine", "example:top-mass"],
        "dubio combine, N = 200": ["combine", folder / "whole.csv"],
        "dubio combine, N = 200, stat + syst": ["combine", folder / "parts.csv"],
        "dubio combine, N = 50, 100 sources": ["combine", folder / "sources.toml"],
        "dubio scan": ["scan", kaon],
        "dubio averages pdg": ["averages", "pdg"],
        "dubio densities": ["densities", "--plot", folder / "densities.png"],
        "dubio study --out, 10⁷ toys, then resumed": ["study", study, "--out", folder / "shards"],
        "dubio summary": ["summary", folder / "shards"],
        "dubio replay": ["replay", study, 7],
        "dubio poisson": ["poisson", 6, "--background", 3],
        "dubio solar": ["solar"],
    }

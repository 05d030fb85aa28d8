"""A 256 × 256 scan at N = 10, beside SciPy's quad and vectorised NumPy, in one run."""

import itertools

import jax
import numpy as np
from scipy import integrate
from timing import print_header, print_row, warm_seconds

import dubio

SHAPES, RATES = np.geomspace(0.25, 25, 256), np.geomspace(0.1, 25, 256)
ACCURACY = 1e-6  # of the posterior's width


def by_quad(values, errors, shape, rate):
    """Integrate three moments, on both tails and across the data, with a break at each value."""

    def log_density(mu):
        return -(shape + 0.5) * np.log1p(((values - mu) / errors) ** 2 / (2 * rate)).sum()

    centre = max(values, key=log_density)
    top, spans = log_density(centre), (-np.inf, values.min(), values.max(), np.inf)
    sums = [
        sum(
            integrate.quad(
                lambda mu, order=order: (mu - centre) ** order * np.exp(log_density(mu) - top),
                *ends,
                points=values if np.isfinite(ends).all() else None,
                epsabs=0,
                epsrel=1e-8,
                limit=200,
                full_output=1,
            )[0]
            for ends in itertools.pairwise(spans)
        )
        for order in range(3)
    ]
    mean = sums[1] / sums[0]
    return centre + mean, np.sqrt(sums[2] / sums[0] - mean**2)


def by_numpy(values, errors, nodes, shapes=SHAPES, rates=RATES):
    """Separate k from λ as dubio does, with the trapezoid rule in a sinh coordinate."""
    centre, width = np.median(values), np.ptp(values) / 4
    reach = np.arcsinh(30 * errors.max() / width)
    t = np.linspace(-reach, reach, nodes)
    x = width * np.sinh(t)
    squares = ((values[:, None] - centre - x) / errors[:, None]) ** 2 / 2
    rules, sums = np.cosh(t)[:, None] * x[:, None] ** np.arange(3), []
    for rate in rates:
        total = np.log1p(squares / rate).sum(0)
        sums.append(np.exp(np.multiply.outer(-(shapes + 0.5), total - total.min())) @ rules)
    mass, first, second = np.transpose(sums)
    return centre + first / mass, np.sqrt(second / mass - (first / mass) ** 2)


def error_of(found, expected):
    return np.max(np.abs(np.subtract(found, expected)) / expected[1])


def compare(name, values, errors):
    points = np.random.default_rng(0).integers(256, size=(2, 40))

    def quad():
        return np.transpose([by_quad(values, errors, SHAPES[i], RATES[j]) for i, j in points.T])

    found = dubio.scan(values, errors, SHAPES, RATES)
    ours = np.array([found.mean, found.std])
    counts = (int(64 * 2 ** (i / 2)) for i in range(20))
    nodes = next(n for n in counts if error_of(by_numpy(values, errors, n), ours) < ACCURACY)
    inside = jax.jit(lambda *data: dubio.scan(*data, SHAPES, RATES).std)
    times = warm_seconds(
        {
            "dubio": lambda: dubio.scan(values, errors, SHAPES, RATES),
            "jit": lambda: inside(values, errors),
            "numpy": lambda: by_numpy(values, errors, nodes),
            "quad": quad,
        },
        rounds=3,
    )
    each = {x: 1e6 * t / (points.shape[1] if x == "quad" else 256**2) for x, t in times.items()}
    print_row(
        name,
        f"{each['dubio']:.2f}",
        f"{each['jit']:.2f}",
        f"{each['quad']:.0f} ({each['quad'] / each['dubio']:.0f}×)",
        f"{each['numpy']:.2f} ({each['numpy'] / each['dubio']:.1f}×), {nodes} nodes",
        f"{error_of(ours[:, *points], quad()):.0e}",
    )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print_header("data, µs a point", "dubio", "inside jit", "quad", "NumPy", "error / width")
    for widest in (4, 30):
        rng, errors = np.random.default_rng(widest), np.geomspace(1, widest, 10)
        compare(f"errors from 1 to {widest}", errors * rng.standard_t(2, 10), errors)

"""Posteriors along μ by SciPy's quadrature, from SciPy's densities."""

import itertools

import numpy as np
from scipy import integrate, optimize, stats

VALUES, ERRORS = np.array([17.0, 19.0, 15.0, 3.0]), np.array([1.5, 1.0, 2.0, 0.5])
BREAKS = (-100, 0, 3, 8, 15, 17, 19, 30, 100)


def student(mu, shape, rate, values=VALUES, errors=ERRORS):
    """Return Eq. (30). The laws broadcast."""
    shape, rate = np.asarray(shape)[..., None], np.asarray(rate)[..., None]
    return stats.t.pdf(values, 2 * shape, mu, errors * np.sqrt(rate / shape)).prod(-1)


class Integrated:
    def __init__(self, density, lower=-np.inf, upper=np.inf, breaks=BREAKS):
        self.density, self.lower, self.upper, self.breaks = density, lower, upper, breaks
        self.mass = self.integral(lambda mu: 1)

    def integral(self, factor, upto=np.inf):
        upper = min(upto, self.upper)
        edges = [self.lower, *(x for x in sorted(self.breaks) if self.lower < x < upper), upper]
        return sum(
            integrate.quad(
                lambda mu: factor(mu) * self.density(mu), *ends, epsabs=1e-60, full_output=1
            )[0]
            for ends in itertools.pairwise(edges)
        )

    def moments(self):
        """Return the mean, the width and the log evidence."""
        mean = self.integral(lambda mu: mu) / self.mass
        return (
            mean,
            np.sqrt(self.integral(lambda mu: (mu - mean) ** 2) / self.mass),
            np.log(self.mass),
        )

    def below(self, mu):
        return self.integral(lambda mu: 1, mu) / self.mass


def assert_agrees(found, expected, tolerance=1e-7):
    np.testing.assert_allclose(
        [found.mean, found.std, found.log_evidence], expected.moments(), atol=tolerance, rtol=0
    )
    levels = [expected.below(x) for x in (found.median, *found.interval(0.9))]
    np.testing.assert_allclose(levels, [0.5, 0.05, 0.95], atol=tolerance, rtol=0)


def highest(function, grid):
    """Return the place and the value of the maximum near the grid's best point."""
    index = np.argmax([function(x) for x in grid])
    bounds = grid[max(index - 1, 0)], grid[min(index + 1, len(grid) - 1)]
    found = optimize.minimize_scalar(
        lambda x: -function(x), bounds=bounds, options={"xatol": 1e-10}
    )
    return found.x, -found.fun

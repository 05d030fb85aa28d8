"""The solar posterior written out plainly, with a random walk that shares no code with dubio's."""

import numpy as np

from dubio.solar.forward import response

GRID = np.concatenate([np.linspace(0, 2, 201), np.linspace(2.1, 15, 130)])


def terms(energies):
    energies = np.asarray(energies, float)[:, None]
    fast = np.cos(np.arange(8) * np.pi * energies) / (1 + np.exp((energies - 1) / 0.1))
    return np.hstack([fast, np.cos(np.arange(4) * np.pi * energies / 15)])


class Reference:
    """Each row of `points` has 12 coefficients, then ln τ of the fluxes and of each error."""

    def __init__(self, inputs, conversion, epsilon):
        self.inputs, self.epsilon, self.rates = inputs, epsilon, response(inputs, conversion)
        errors = inputs.systematics.values()
        self.matrices = [np.outer(x, x) if kind == "full" else np.diag(x**2) for x, kind in errors]

    def parts(self, points):
        """Return the residuals, their slopes by the fluxes' normals, and the data's covariance."""
        inputs, rates, scales = self.inputs, self.rates, np.exp(points[:, 12:])
        by_source = np.tensordot(points[:, :12], rates[..., :12], (1, 2)) + rates[..., 12]
        slopes = by_source @ inputs.flux_factor * np.sqrt(scales[:, :1, None])
        covariance = np.diag(inputs.stat**2) + np.tensordot(scales[:, 1:], self.matrices, 1)
        return (inputs.values - by_source.sum(2))[..., None], slopes, covariance

    def log_density(self, points):
        residuals, slopes, covariance = self.parts(points)
        covariance += slopes @ slopes.mT
        squares = (residuals * np.linalg.solve(covariance, residuals)).sum((1, 2))
        prior = -(points[:, 12:] + np.exp(-points[:, 12:])).sum(1) / (4 * self.epsilon**2)
        return prior - (squares + np.linalg.slogdet(covariance)[1]) / 2

    def fluxes(self, points, rng):
        residuals, slopes, covariance = self.parts(points)
        weighted = np.linalg.solve(covariance, slopes).mT
        spread = np.linalg.inv(np.eye(8) + weighted @ slopes)
        noise = np.linalg.cholesky(spread) @ rng.normal(size=(len(points), 8, 1))
        normals = (spread @ weighted @ residuals + noise)[..., 0] * np.exp(points[:, 12:13] / 2)
        return 1 + normals @ self.inputs.flux_factor.T


def random_walk(density, size, steps, chains=128):
    """Return thinned draws of the second half of the steps, bounded on the grid."""
    rng, bounded = np.random.default_rng(1), terms(GRID).T
    points = 0.005 * rng.normal(size=(chains, size)) + 0.4 * np.eye(size)[8]
    heights, factor, kept = density(points), 0.003 * np.eye(size), []
    for step in range(steps):
        tried = points + rng.normal(size=points.shape) @ factor.T * rng.uniform(0, 2, (chains, 1))
        is_inside, found = (np.abs(tried[:, :12] @ bounded - 0.5) <= 0.5).all(1), heights - np.inf
        if is_inside.any():
            found[is_inside] = density(tried[is_inside])
        is_taken = found - heights > -rng.exponential(size=chains)
        points, heights = (
            np.where(is_taken[:, None], tried, points),
            np.where(is_taken, found, heights),
        )
        if step % 50 == 49:
            kept.append(points)
            if step < steps // 2:
                factor = np.linalg.cholesky(np.cov(np.vstack(kept[-5:]).T) * 2 / size)
    return np.vstack(kept[len(kept) // 2 :])

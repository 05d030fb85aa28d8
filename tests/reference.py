"""Data, and slow answers that share no code with dubio."""

import numpy as np
from scipy import integrate, optimize, stats

import dubio

KAON = (
    np.array([493.691, 493.657, 493.670, 493.640, 493.636, 493.696]),
    np.array([0.040, 0.020, 0.029, 0.054, 0.011, 0.007]),
)
ONE_SIGMA = 0.682689492137


def model(values, errors, epsilon, **options):
    return dubio.independent(values, errors, dubio.ErrorOnError.from_epsilon(epsilon), **options)


def padded(values, errors, epsilon):
    """Return the model with masked rows up to N = 6, which most tests share, to compile less."""
    extra = (0, 6 - len(values))
    errors = np.broadcast_to(errors, len(values))
    mask = np.arange(6) < len(values)
    return model(np.pad(values, extra), np.pad(errors, extra), epsilon, mask=mask)


def log_likelihood(values, errors, epsilon, mu):
    freedom = 0.5 / np.square(epsilon)
    return stats.t.logpdf(values, freedom, np.asarray(mu)[..., None], errors).sum(-1)


def dense_grid(values, errors, reach=1e3, nodes=1500):
    """Return points that crowd towards each measurement, and fill the range evenly too."""
    span = np.ptp(values) + np.max(errors)
    around = [
        y + s * np.sinh(np.linspace(-1, 1, nodes) * np.arcsinh(reach * span / s))
        for y, s in np.broadcast(values, errors)
    ]
    return np.unique(
        np.concatenate([*around, np.linspace(min(values), max(values), nodes), values])
    )


def best_fit(values, errors, epsilon):
    grid = dense_grid(values, errors, reach=1, nodes=300)
    index = np.argmax(log_likelihood(values, errors, epsilon, grid))
    centre, ends = grid[index], grid[[max(index - 1, 0), min(index + 1, len(grid) - 1)]]
    step = optimize.minimize_scalar(
        lambda x: -log_likelihood(values, errors, epsilon, centre + x),
        bounds=ends - centre,
        options={"xatol": 1e-10 * np.ptp(ends)},
    ).x
    return max(centre, centre + step, key=lambda mu: log_likelihood(values, errors, epsilon, mu))


def posterior_integrals(values, errors, epsilon, factor=np.ones_like, upto=np.inf):
    """Return ∫ factor(μ) L(μ) dμ, by five-point Gauss rules on a dense grid."""
    grid = dense_grid(values, errors, reach=1e14)
    grid = np.append(grid[grid < upto], min(upto, grid[-1]))

    def integrand(t):
        mu = grid[:-1, None] + np.diff(grid)[:, None] * t
        density = np.exp(log_likelihood(values, errors, epsilon, mu))
        return np.diff(grid) @ (factor(mu) * density)

    return integrate.fixed_quad(integrand, 0, 1)[0]

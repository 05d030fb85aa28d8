"""Moments and quantiles of a weighted mixture of Gaussians, with their Monte Carlo errors."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtr, ndtri

from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array
from dubio.numerics.roots import implicit_root, solve


class Mixture(NamedTuple):
    """The marginals of P parameters, from n independent importance draws."""

    weights: Array  # (n,), with sum 1
    means: Array  # (P, n)
    variances: Array

    def average(self, numbers: Array) -> tuple[Array, Array]:
        """Return the weighted mean over the last axis, and its standard error."""
        weights = lax.broadcast_to_rank(self.weights, numbers.ndim)
        mean = (weights * numbers).sum(-1)
        deviations = lax.stop_gradient(weights * (numbers - mean[..., None]))
        return mean, jnp.sqrt((deviations**2).sum(-1))

    def moments(self) -> tuple[Array, Array, Array]:
        """Return the mean, the variance and the error of the variance."""
        mean = self.average(self.means)[0]
        return mean, *self.average(self.variances + (self.means - mean[:, None]) ** 2)

    def quantiles(self, probabilities: Array) -> tuple[Array, Array]:
        """Return the quantiles and their errors, of shape (levels, P)."""
        levels = jnp.broadcast_to(probabilities[:, None], (len(probabilities), len(self.means)))
        inverse_widths = computed_once(lax.rsqrt(self.variances))
        width = 1 / self.average(inverse_widths)[0]
        centre = self.average(self.means * inverse_widths)[0] * width
        centre, width = lax.stop_gradient((centre[None], width[None]))
        means = self.means - centre.T
        # Each level is taken from its nearer end, where small probabilities keep their digits.
        side, tail = jnp.where(levels > 0.5, -1.0, 1.0), jnp.minimum(levels, 1 - levels)

        def shares(t: Array, means: Array, inverse_widths: Array) -> Array:
            mu = computed_once(width * jnp.sinh(t))[..., None]
            return ndtr(side[..., None] * (mu - means[None]) * inverse_widths[None])

        def surplus(t: Array, problem: tuple[Array, ...]) -> Array:
            weights, *components, tail = problem
            mass = (weights[None, None] * shares(t, *components)).sum(-1)
            return side * (mass / tail - 1)

        problem = (self.weights, means, inverse_widths, tail)
        fixed = lax.stop_gradient(problem)
        limit = jnp.full_like(levels, jnp.log(jnp.finfo(levels.dtype).max) / 2)

        def root(state: tuple[Array, Array], shift: Array) -> tuple[tuple[Array, Array], Array]:
            """Solve at the level, and then roughly at one standard error to either side."""
            start, error = state
            wanted = fixed[3] * jnp.exp(shift * error / fixed[3])
            tolerance = jnp.maximum(0.05 * error / fixed[3], jnp.finfo(error.dtype).eps ** 0.7)

            def unsettled(t: Array) -> Array:
                gap = surplus(t, (*fixed[:3], wanted))
                return jnp.where(jnp.abs(gap) < tolerance, 0.0, gap)

            t = solve(unsettled, -limit, limit, start)
            spread = self.average(lax.stop_gradient(shares(t, *fixed[1:3])))[1]
            return (t, jnp.where(shift == 0, spread, error)), t

        start = jnp.arcsinh(side * ndtri(fixed[3]))
        shifts = jnp.array([0.0, -1.0, 1.0], levels.dtype)
        roots = lax.stop_gradient(lax.scan(root, (start, jnp.zeros_like(start)), shifts)[1])
        error = width * jnp.abs(jnp.sinh(roots[2]) - jnp.sinh(roots[1])) / 2
        found = centre + width * jnp.sinh(implicit_root(surplus, roots[0], problem))
        return found, error

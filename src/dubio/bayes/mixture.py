"""Moments and quantiles of a weighted mixture of Gaussians, with their Monte Carlo errors."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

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
        width = lax.stop_gradient(1 / self.average(inverse_widths)[0])
        centre = lax.stop_gradient(self.average(self.means * inverse_widths)[0] * width)
        means = (self.means - centre[:, None]) / width[:, None]
        side, tail = jnp.where(levels > 0.5, -1.0, 1.0), jnp.minimum(levels, 1 - levels)
        problem = _Problem(self.weights, means, inverse_widths * width[:, None], side, tail)
        fixed = computed_once(lax.stop_gradient(problem))
        info = jnp.finfo(levels.dtype)
        limit = jnp.full_like(levels, jnp.log(info.max) / 2)

        def root(state: tuple[Array, Array], shift: Array) -> tuple[tuple[Array, Array], Array]:
            """Solve at the level, and then roughly at one standard error to either side."""
            start, error = state
            shifted = fixed._replace(tail=fixed.tail * jnp.exp(shift * error))
            tolerance = jnp.maximum(0.05 * error, info.eps**0.7)

            def unsettled(t: Array) -> Array:
                surplus = _surplus(t, shifted)
                return jnp.where(jnp.abs(surplus) < tolerance, 0.0, surplus)

            t = solve(unsettled, -limit, limit, start)
            spread = self.average(_tail_shares(t, fixed))[1] / fixed.tail
            return (t, jnp.where(shift == 0, spread, error)), t

        start = fixed.side * jnp.arcsinh(0.8 * jnp.log(2 * fixed.tail))  # about the Gaussian's
        shifts = jnp.array([0.0, -1.0, 1.0], levels.dtype)
        roots = lax.stop_gradient(lax.scan(root, (start, jnp.zeros_like(start)), shifts)[1])
        roots = jnp.sinh(roots.at[0].set(implicit_root(_surplus, roots[0], problem)))
        error = lax.stop_gradient(jnp.abs(roots[2] - roots[1]) / 2)
        return centre[None] + width[None] * roots[0], width[None] * error


class _Problem(NamedTuple):
    """A standardised mixture. Each level is taken from its nearer end, which keeps its digits."""

    weights: Array
    means: Array
    inverse_widths: Array
    side: Array  # (levels, P): 1 for the lower tail, and −1 for the upper
    tail: Array


def _tail_shares(t: Array, problem: _Problem) -> Array:
    """Return each Gaussian's probability beyond μ = sinh t."""
    pulls = (computed_once(jnp.sinh(t))[..., None] - problem.means[None]) * problem.inverse_widths[
        None
    ]
    return lax.erfc(problem.side[..., None] * pulls * -(0.5**0.5)) / 2


def _surplus(t: Array, problem: _Problem) -> Array:
    mass = (problem.weights[None, None] * _tail_shares(t, problem)).sum(-1)
    return problem.side * (mass / problem.tail - 1)

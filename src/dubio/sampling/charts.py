"""A mixture that approximates the posterior. Each component is a chart from a standard normal u.

A coordinate is first stretched into Johnson's S_U law: symmetrically for μ, whose tails are heavy,
and with the skew of a log-gamma law for ln τ.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logsumexp

from dubio.numerics.elementary import computed_once, log
from dubio.numerics.matrices import correlate, diagonal, inner, invert
from dubio.numerics.precision import Array

_SCALE_SKEW = 0.96  # the part of the stretch that goes to the right
_EVEN_SHARE = 0.2  # of the weight, so that every chart is still tried


class Charts(NamedTuple):
    """The components are on the last axis."""

    weights: Array  # zero for one that is not used
    centres: Array  # (P + K,)
    factors: Array  # (P, P): lower triangular
    inverse_factors: Array
    widths: Array  # (K,)
    stretches: Array  # (P + K,)

    @classmethod
    def of(
        cls, shares: Array, centres: Array, covariances: Array, widths: Array, stretches: Array
    ) -> "Charts":
        """Return charts whose weights lie between even ones and the `shares`."""
        is_used = shares > 0
        weights = (1 - _EVEN_SHARE) * shares / shares.sum() + _EVEN_SHARE * is_used / is_used.sum()
        factors = cholesky_factors(covariances)
        return cls(
            weights, centres, factors, inner(factors, invert(covariances)[0]), widths, stretches
        )

    def take(self, labels: Array) -> "Charts":
        return Charts(*(x[..., labels] for x in self))

    def points(self, normal: Array) -> Array:
        """Return the point of each chart for its own u."""
        count, right = len(self.factors), self._rightward()
        growth = jnp.exp(self.stretches * normal)
        stretched = (right * (growth - 1) + (1 - right) * (1 - 1 / growth)) / self.stretches
        moved = (self.factors * stretched[None, :count]).sum(1)
        return self.centres + jnp.concatenate([moved, self.widths * stretched[count:]])

    def log_density(self, points: Array) -> Array:
        """Return that of the whole mixture at points (P + K, L), up to a constant."""
        count, right = len(self.factors), self._rightward()[..., None]
        gaps, stretches = points[:, None] - self.centres[..., None], self.stretches[..., None]
        whitened = (self.inverse_factors[..., None] * gaps[None, :count]).sum(1)
        stretched = jnp.concatenate([whitened, gaps[count:] / self.widths[..., None]])
        height = computed_once(stretches * stretched + 2 * right - 1)
        slope = jnp.sqrt(height**2 + 4 * right * (1 - right))
        sign = jnp.where(height > 0, 1.0, -1.0)
        normal = log((slope + sign * height) / (1 + sign * (2 * right - 1))) / stretches
        volumes = jnp.log(jnp.concatenate([diagonal(self.factors), self.widths])).sum(0)
        each = (jnp.log(self.weights) - volumes)[:, None] - (normal**2 / 2 + log(slope)).sum(0)
        return logsumexp(each, 0)

    def adapted(self, labels: Array, normal: Array) -> "Charts":
        """Move each chart towards its draws, whose u (P + K, n) should be standard normal."""
        count, inertia = len(self.factors), 20.0 + 4 * len(normal)
        members = (labels[:, None] == jnp.arange(len(self.weights))[None]) * 1.0
        sizes = members.sum(0)
        members = members / (sizes + inertia)[None]
        kept = inertia / (sizes + inertia)
        means = normal @ members
        variances = normal**2 @ members + kept[None] - means**2
        products = (normal[:count, None] * normal[None, :count]) @ members
        products += jnp.eye(count)[..., None] * kept[None, None]
        products -= means[:count, None] * means[None, :count]
        turned = self.factors.swapaxes(0, 1)
        # In u, a stretch a adds about 4a² to the kurtosis.
        excess = ((normal - means[:, labels]) ** 4 @ members + 3 * kept[None]) / variances**2 - 3
        squares = self.stretches[:count] ** 2 + jnp.clip(excess[:count], -1.0, 2.0) / 8
        stretches = jnp.sqrt(jnp.maximum(squares, self.stretches[:count] ** 2 * 0.8))
        return Charts.of(
            jnp.where(self.weights > 0, sizes + 0.1, 0.0),
            self.points(means),
            inner(turned, inner(products, turned)),
            self.widths * jnp.sqrt(variances[count:]),
            self.stretches.at[:count].set(stretches),
        )

    def _rightward(self) -> Array:
        is_scale = jnp.arange(len(self.centres)) >= len(self.factors)
        return jnp.where(is_scale, _SCALE_SKEW, 0.5)[:, None].astype(self.centres.dtype)


def cholesky_factors(covariances: Array) -> Array:
    """Return the Cholesky factors of (P, P, L)."""
    columns = lax.broadcast_in_dim(jnp.eye(len(covariances)), covariances.shape, (0, 1))
    return jax.vmap(correlate, (None, 1), 1)(covariances, columns)

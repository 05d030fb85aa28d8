"""Moments and quantiles of a density along μ, by quadrature.

Its tails fall as |μ|^−α, so the m-th moment exists only if α > m + 1. Beyond the last panel they
are pure powers, and are integrated in closed form.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.bayes.quadrature import Integrand, Panels, Quadrature, integrate, locate, refine
from dubio.errors import Status
from dubio.fitting.landmarks import Landmarks
from dubio.model.status import downgrade
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array
from dubio.numerics.roots import implicit_root, solve

MOMENTS = 3  # the integrals of 1, x and x²


class Line(NamedTuple):
    """A density in standard units, μ = unit × x. Arrays of shape (2,) are for its two sides."""

    # A pytree, whose `log_at(anchor, offset)` gives the logarithm of the density over its height
    # at the mode, and a stack of further functions to average.
    density: Any
    mode: Array
    log_height: Array  # in the user's units
    unit: Array
    landmarks: Landmarks
    reach: Array  # (2,): beyond the outer anchors
    exponents: Array  # (2,): α, which is infinite at a bound
    tolerance: Array
    status: Array
    bounds: Array | None = None  # (2,); a finite one is an outer anchor

    @property
    def distances(self) -> Array:
        """From the mode to the ends of the panels."""
        return self.landmarks.anchors[jnp.array([0, -1])] - self.mode + self._offsets

    @property
    def _offsets(self) -> Array:
        return self.reach * jnp.array([-1, 1])

    def beyond(self, integrand: Integrand, decay: Array) -> Array:
        """Return the integrals (I, 2) outside the panels, where they fall as |μ|^−(1 + decay)."""
        outer = self.landmarks.anchors[jnp.array([0, -1])]
        edges = integrand(outer[None], self._offsets[None])[:, 0] * jnp.abs(self.distances)[None]
        tails = edges / jnp.where(converges(decay), decay, 1.0)
        if self.bounds is None:
            return tails
        # These panels have no length, and carry every derivative by the bounds.
        moves = jnp.where(jnp.isfinite(self.bounds), self.bounds, 0.0)
        moves = jnp.arcsinh(moves - lax.stop_gradient(moves))
        ends = Panels(outer, jnp.ones(2), moves * jnp.array([1, 0]), moves * jnp.array([0, 1]))
        return tails + integrate(integrand, ends).integrals


class Summary(NamedTuple):
    """In the user's units. What does not exist is NaN for the mean, and otherwise infinite."""

    mean: Array
    std: Array
    log_evidence: Array
    averages: Array  # of the density's further functions
    quantiles: Array
    status: Array


def converges(decay: Array) -> Array:
    return decay > 64 * float(jnp.finfo(decay.dtype).eps)


def moments_of(line: Line, means: Array, exists: Array) -> tuple[Array, Array]:
    """Return the mean and the width from the means of 1, x and x² about the mode."""
    variance = jnp.where(exists[2], means[2] - means[1] ** 2, 1.0)
    return (
        jnp.where(exists[1], (line.mode + means[1]) * line.unit, jnp.nan),
        jnp.where(exists[2], jnp.sqrt(variance) * line.unit, jnp.inf),
    )


def summarise_line(line: Line, probabilities: Array, powers: list[int]) -> Summary:
    """The density's further functions grow as |μ| to these `powers`."""
    integrand = jax.tree_util.Partial(_with_moments, line.density, line.mode)
    decay = line.exponents[None] - 1 - jnp.array([0, 1, 2, *powers], line.mode.dtype)[:, None]
    exists, tails = converges(decay).all(1), line.beyond(integrand, decay)

    is_level = (probabilities > 0) & (probabilities < 1)
    probabilities = jnp.where(is_level, probabilities, 0.5)
    smallest_tail = jnp.minimum(probabilities, 1 - probabilities).min()

    tolerances = jnp.where(exists[:MOMENTS], line.tolerance, jnp.inf)
    pool, is_accurate = refine(integrand, line.landmarks, line.reach, tolerances, smallest_tail)
    totals = jnp.where(exists, pool.integrals.sum(1) + tails.sum(1), 1.0)
    means = totals / totals[0]
    quantiles = _quantiles(line, pool, tails[0], decay[0], probabilities) * line.unit

    status = downgrade(line.status, is_level.all(), Status.INVALID_INPUT)
    status = downgrade(status, exists[0], Status.IMPROPER)
    is_finite = jnp.isfinite(means).all() & jnp.isfinite(quantiles).all()
    status = downgrade(status, is_finite, Status.NOT_FINITE)
    return Summary(
        *moments_of(line, means, exists),
        line.log_height + jnp.log(totals[0]) + jnp.log(line.unit),
        jnp.where(exists, means, jnp.inf)[MOMENTS:],
        quantiles,
        downgrade(status, is_accurate, Status.STEP_LIMIT),
    )


def _with_moments(density: Any, mode: Array, anchor: Array, offset: Array) -> Array:
    log_height, further = density.log_at(anchor, offset)
    x = (anchor - mode + offset)[None]
    functions = jnp.concatenate([jnp.ones_like(x), x, x**2, further])
    return computed_once(jnp.exp(log_height)[None]) * functions


def _quantiles(
    line: Line, pool: Quadrature, tails: Array, decay: Array, probabilities: Array
) -> Array:
    """Find each quantile's panel, and solve within it, or within the power-law tail."""
    positions = jnp.arange(len(pool.positions))
    order = jnp.full_like(positions, -1).at[pool.positions].set(positions, mode="drop")
    masses = pool.integrals[0, order]
    ends = tails[0] + jnp.cumsum(masses)
    total = ends[-1] + tails[1]
    targets = probabilities * total
    has_begun = ((ends - masses)[None] <= targets[:, None]) & (masses > 0)[None]
    index = jnp.max(jnp.where(has_begun, positions[None], jnp.argmax(masses > 0)), 1)
    panels = jax.tree.map(lambda x: x[order[index]], pool.panels)
    is_inside = (targets > tails[0]) & (targets < ends[-1])
    wanted = jnp.where(is_inside, targets - (ends - masses)[index], masses[index] / 2)
    problem = (line.density, panels, wanted, masses[index])
    fixed = lax.stop_gradient(problem)
    start = panels.low + (panels.high - panels.low) * jnp.clip(fixed[2] / fixed[3], 0, 1)
    root = solve(lambda t: _surplus(t, fixed), panels.low, panels.high, start)
    inside = panels.anchor + locate(panels.width, implicit_root(_surplus, root, problem))[0]

    side = (targets > tails[0]).astype(int)
    beyond = jnp.where(side, 1 - probabilities, probabilities) * total
    growth = jnp.where(is_inside, 1.0, tails[side] / beyond) ** (1 / decay[side])
    return jnp.where(is_inside, inside, line.mode + line.distances[side] * growth)


def _surplus(t: Array, problem: tuple[Any, Panels, Array, Array]) -> Array:
    density, panels, wanted, mass = problem
    part = integrate(lambda *mu: jnp.exp(density.log_at(*mu)[0])[None], panels._replace(high=t))
    return (part.integrals[0] - wanted) / mass

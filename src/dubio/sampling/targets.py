"""D'Agostini's posterior in the coordinates that are sampled: P for μ, then any K for ln τ.

Whatever can be integrated in closed form is, so there are three targets.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from dubio.bayes.prior import Prior
from dubio.bayes.scale_law import finite_shape
from dubio.model.likelihood import updated_scale
from dubio.model.solution import Solution, solve_at
from dubio.model.system import System
from dubio.model.terms import Terms
from dubio.numerics.elementary import computed_once
from dubio.numerics.matrices import inner, times
from dubio.numerics.precision import Array
from dubio.sampling.charts import cholesky_factors
from dubio.sampling.residuals import log_scale_prior, marginal_log_factors, solve_residuals


class Local(NamedTuple):
    """A target around some points, which are on the last axis."""

    log_density: Array  # up to a constant
    gradient: Array  # (P + K,)
    information: Array  # (P, P): about the curvature, and never negative
    shapes: Array  # (K,): the same for each ln τ
    updated: Array  # (K,): ln τ after one step towards a mode
    mu: Array  # (P,)
    spread: Array  # (P, M): times M standard normal variates, it is still to be added to μ
    conditioning: Array  # of V


Target: TypeAlias = Callable[[Array], Local]


class Linearised(NamedTuple):
    """All that depends on μ. The points are on the last axis."""

    residuals: Array  # (N,)
    design: Array  # (N, P): the prediction's derivatives
    log_prior: Array
    prior_gradient: Array
    prior_information: Array
    mu: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Parameters:
    """μ = offset + basis × β. The coordinates are β, but bend so as not to cross a bound."""

    offset: Array  # (P,)
    basis: Array  # (P, P)
    inverse_basis: Array
    residuals: Callable[[Array, Array], Array]  # of one β and its μ
    prior: Prior | None
    shape: tuple[int, ...]  # of the μ that the prior takes

    @property
    def is_open(self) -> Array:
        """Whether the prior is flat, and leaves some parameter unbounded."""
        if self.prior is None or self.prior.log_density is not None:
            return jnp.array(self.prior is None)
        return jnp.isinf(self.prior.upper - self.prior.lower).any()

    def inside(self, points: Array) -> Array:
        """Return the coordinates of each β (P, L), or of a point nearby that is within bounds."""
        if self.prior is None:
            return points
        lower, upper, softness = (x[:, None] for x in self._bounds())
        mu = self.offset[:, None] + self.basis @ points
        margin = jnp.minimum(jnp.abs(self.basis).max(1, keepdims=True), upper - lower) / 8
        moved = jnp.clip(mu, lower + margin, upper - margin)
        pushes = [jnp.log(-jnp.expm1(x / softness)) for x in (lower - moved, moved - upper)]
        return points + self.inverse_basis @ (moved - mu + softness * (pushes[0] - pushes[1]))

    def at(self, points: Array) -> Linearised:
        return jax.vmap(self._at_one, -1, -1)(points)

    def _at_one(self, point: Array) -> Linearised:
        def residuals(point: Array) -> tuple[Array, tuple[Array, Array]]:
            free = self.offset + self.basis @ point
            mu = free if self.prior is None else self._bent(free)
            found = self.residuals(point + self.inverse_basis @ (mu - free), mu)
            return found, (found, mu)

        slopes, (found, mu) = jax.jacfwd(residuals, has_aux=True)(point)
        if self.prior is None:
            return Linearised(found, -slopes, jnp.zeros(()), 0 * point, 0 * self.basis, mu)
        free = self.offset + self.basis @ point
        height, gradient = jax.value_and_grad(self._log_prior)(free)
        lower, upper, softness = self._bounds()
        walls = jax.nn.sigmoid((lower - free) / softness) + jax.nn.sigmoid(
            (free - upper) / softness
        )
        bends = jnp.nan_to_num(jnp.abs(jax.hessian(self._log_prior)(free).diagonal()))
        bends += walls / softness**2 + 4 / (upper - lower) ** 2
        information = self.basis.T @ (bends[:, None] * self.basis)
        return Linearised(found, -slopes, height, gradient @ self.basis, information, mu)

    def _bounds(self) -> tuple[Array, Array, Array]:
        """Return finite bounds, and the distance over which the coordinates bend."""
        assert self.prior is not None
        width = jnp.abs(self.basis).max(1)
        far = width * float(jnp.finfo(width.dtype).max) ** 0.4
        lower, upper = jnp.maximum(self.prior.lower, -far), jnp.minimum(self.prior.upper, far)
        excluded = jnp.maximum(lower - self.offset, self.offset - upper)
        return lower, upper, jnp.minimum(jnp.maximum(width, excluded), upper - lower)

    def _bent(self, free: Array) -> Array:
        lower, upper, softness = self._bounds()
        below, above = (lower - free) / softness, (free - upper) / softness
        pushes = [jnp.log1p(jnp.exp(jnp.where(x > 0, -x, x))) for x in (below, above)]
        clipped = jnp.where(below > 0, lower, jnp.where(above > 0, upper, free))
        return clipped + softness * (pushes[0] - pushes[1])

    def _log_prior(self, free: Array) -> Array:
        assert self.prior is not None
        lower, upper, softness = self._bounds()
        gaps = jnp.stack([(free - lower) / softness, (upper - free) / softness])
        density = self.prior.log_inside(self._bent(free).reshape(self.shape))
        return density + jax.nn.log_sigmoid(gaps).sum()


def marginal(terms: Terms, parameters: Parameters) -> Target:
    """Return the posterior of μ alone, for independent measurements."""

    def local(points: Array) -> Local:
        line = parameters.at(points)
        least = 1e-12 * lax.rsqrt(jnp.where(terms.precision > 0, terms.precision, 1.0))
        sizes = computed_once(jnp.maximum(jnp.abs(line.residuals), least))
        heights, slopes = jax.jvp(
            lambda sizes: marginal_log_factors(terms, sizes), (sizes,), (jnp.ones_like(sizes),)
        )
        weights = computed_once(-slopes / sizes)
        return Local(
            heights.sum(0) + line.log_prior,
            inner(line.design, weights * line.residuals) + line.prior_gradient,
            inner(line.design, times(weights, line.design)) + line.prior_information,
            points[:0],
            points[:0],
            line.mu,
            line.mu[:, None][:, :0],
            jnp.ones_like(points[0]),
        )

    return local


def collapsed(system: System, parameters: Parameters) -> Target:
    """Return the posterior of ln τ for a flat prior and a linear prediction.

    Given τ, μ is Gaussian, and is drawn afresh each time. Its coordinates are idle normal variates.
    """
    count = len(parameters.offset)

    def local(points: Array) -> Local:
        normal, log_scales = points[:count], points[count:]
        solution = solve_at(system, log_scales)
        mu = parameters.offset[:, None] + parameters.basis @ solution.beta
        spread = jnp.tensordot(parameters.basis, cholesky_factors(solution.beta_covariance), 1)
        unit = jnp.broadcast_to(jnp.eye(count)[..., None], (count, *normal.shape))
        found = with_scales(solution, log_scales, -(normal**2).sum(0) / 2, -normal, unit, mu)
        return found._replace(spread=spread)

    return local


def joint(system: System, parameters: Parameters) -> Target:
    """Return the posterior of μ and ln τ together."""
    count = len(parameters.offset)

    def local(points: Array) -> Local:
        line, log_scales = computed_once(parameters.at(points[:count])), points[count:]
        solution = solve_residuals(system, line.residuals, log_scales)
        gradient = inner(line.design, solution.alpha) + line.prior_gradient
        information = inner(line.design, times(solution.inverse, line.design))
        information += line.prior_information
        return with_scales(solution, log_scales, line.log_prior, gradient, information, line.mu)

    return local


def with_scales(
    solution: Solution,
    log_scales: Array,
    log_density: Array,
    gradient: Array,
    information: Array,
    mu: Array,
) -> Local:
    rows = solution.system.rows
    prior, slopes = log_scale_prior(rows, log_scales)
    shares, leverages = computed_once(
        (jnp.maximum(solution.shares(solution.alpha, solution.alpha), 0.0), solution.leverages)
    )
    leverages = jnp.clip(leverages, 0.0, rows.rank)
    height = log_density + prior - (solution.chi_squared + solution.log_determinant) / 2
    is_sound = solution.conditioning * jnp.finfo(height.dtype).eps < 1e-2
    return Local(
        jnp.where(is_sound & (solution.chi_squared > -1), height, -jnp.inf),
        jnp.concatenate([gradient, slopes + (shares - leverages) / 2]),
        information,
        finite_shape(rows.doubt) + leverages**2 / jnp.maximum(2 * rows.rank, 1),
        jnp.log(updated_scale(rows.doubt, solution.scales * shares, leverages)),
        mu,
        mu[:, None][:, :0],
        solution.conditioning,
    )

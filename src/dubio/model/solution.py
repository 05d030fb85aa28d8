"""The least-squares fit at given scales, from which both lines of the correlated model follow.

With α = V⁻¹r, a source's biases are τ U α. Their squared length in units of its quoted errors is
b = τ² αᵀUα, so Cowan's deviance needs neither the biases nor the inverse of a correlation matrix:

    Q = αᵀWα + Σ (n + 1/(2ε²)) ln(1 + 2ε² b)
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from dubio.model.gamma import log_gamma_ratio
from dubio.model.likelihood import updated_scale
from dubio.model.system import System, covariance_of
from dubio.numerics.derivatives import floored
from dubio.numerics.elementary import computed_once, log1p, scaled_log1p
from dubio.numerics.matrices import (
    diagonal,
    inner,
    invert,
    solved,
    times,
    wide_inner,
    with_diagonal_added,
)
from dubio.numerics.pivoting import Pivoted, pivoted
from dubio.numerics.precision import Array


class Solution(NamedTuple):
    """Each array has the batch axis L last."""

    system: System
    scales: Array  # (K,): τ
    covariance: Array  # V
    inverse: Array
    pivoted: Pivoted  # the same values, and a design X′ for parameters γ
    weighted: Array  # (N, P): V⁻¹X′
    gamma: Array  # (P,)
    gamma_covariance: Array  # (P, P)
    alpha: Array  # (N,)
    chi_squared: Array
    log_determinant: Array  # ln det V + ln det XᵀV⁻¹X, with a huge constant for each masked row

    @property
    def beta(self) -> Array:
        """The parameters (P,). One that is fixed is zero."""
        return self.pivoted.offset + inner(self._to_beta, self.gamma)

    @property
    def beta_covariance(self) -> Array:
        return inner(self._to_beta, inner(self.gamma_covariance, self._to_beta))

    @property
    def variances(self) -> Array:
        return self.scales * self.system.rows.quoted

    @property
    def squared_biases(self) -> Array:
        return self.scales * self.shares(self.alpha, self.alpha)

    @property
    def deviance(self) -> Array:
        """Cowan's Q for the biases at these scales. It is least at the best ones."""
        rows, shares = self.system.rows, self.shares(self.alpha, self.alpha)
        penalties = (1 + rows.doubt * rows.rank) * scaled_log1p(
            floored(self.scales * shares), rows.doubt
        )
        return self.chi_squared + (penalties - shares).sum(0)

    @property
    def next_log_scales(self) -> Array:
        """Return ln τ after one update, which never raises the deviance."""
        doubt = self.system.rows.doubt
        return log1p(doubt * floored(self.squared_biases)) - log1p(doubt * self.system.rows.rank)

    @property
    def update_slopes(self) -> Array:
        """Return the derivatives of `next_log_scales` (second axis) by ln τ (first axis).

        A source's biases B = τUα move α by −ΠB for each unit of its ln τ.
        """
        system, size, count = self.system, len(self.alpha), len(self.scales)
        own = jnp.tile(jnp.eye(size), (1, (count - system.shared_count) // size))
        parts = [own[..., None] * self.alpha[:, None]]
        if system.matrices is not None:
            parts.append(jnp.einsum("sij,jl->isl", system.matrices.doubted, self.alpha))
        biases = computed_once(jnp.concatenate(parts, 1) * self.variances[None])
        # ΠX′ = 0, so the pivots' rows can be cleared first. Their weights then cancel nowhere.
        cleared = biases - wide_inner(self.pivoted.design.swapaxes(0, 1), self._on_pivots(biases))
        cleared = jnp.where(self.pivoted.is_pivot.any(1, keepdims=True), 0.0, cleared)
        moves = self._projected(cleared, wide_inner)
        squares = computed_once(self.scales * inner(biases, self.alpha))
        slopes = with_diagonal_added(-wide_inner(moves, cleared) * self.scales[None], squares)
        return slopes * (2 * system.rows.doubt / (1 + system.rows.doubt * squares))[None]

    @property
    def next_marginal_scales(self) -> Array:
        """Return τ after one update on D'Agostini's line, with the free μ integrated out."""
        squares, leverages = (jnp.maximum(x, 0.0) for x in (self.squared_biases, self.leverages))
        return updated_scale(self.system.rows.doubt, squares, leverages)

    @property
    def projector(self) -> Array:
        """Π = V⁻¹ − V⁻¹X (XᵀV⁻¹X)⁻¹ XᵀV⁻¹, or only its diagonal if V is diagonal."""
        estimator, is_pivot = self._gamma_estimator, self.pivoted.is_pivot
        # At a pivot the two terms cancel. ΠX′ = 0 gives its column from the others.
        others = jnp.where(is_pivot, 0.0, self.pivoted.design)
        columns = -self._projected(others, inner) * self._inverse_pivots[None]
        own = jnp.where(is_pivot, columns, 0.0).sum(1)
        is_pivot = is_pivot.any(1)
        if self.inverse.ndim == 2:
            return jnp.where(is_pivot, own, self.inverse - (estimator * self.weighted).sum(1))
        plain = self.inverse - (estimator[:, None] * self.weighted[None]).sum(2)
        is_replaced = jnp.eye(len(own), dtype=bool)[..., None] & is_pivot[None]
        return jnp.where(is_replaced, own[None], plain)

    @property
    def estimator(self) -> Array:
        """The weights (N, P) that give β from the values."""
        return (self._gamma_estimator[:, :, None] * self._to_beta[None]).sum(1)

    @property
    def leverages(self) -> Array:
        """τ tr(ΠU): how many of each source's biases the data determine."""
        projector = computed_once(self.projector)
        return self._traces(diagonal(projector), projector)

    @property
    def bias_leverages(self) -> Array:
        """BᵀΠB / αᵀB for the biases B = τUα: each source's share of the variance along them."""
        system, leverages = self.system, self.leverages
        if not system.shared_count or system.matrices is None:
            return leverages
        own = len(leverages) - system.shared_count
        biases = jnp.einsum("sij,jl->isl", system.matrices.doubted, self.alpha)
        biases = computed_once(biases * self.variances[None, own:])
        along = inner(biases, self.alpha)
        found = (wide_inner(self.projector, biases) * biases).sum(0)
        found /= jnp.where(along > 0, along, 1)
        mean = leverages[own:] / jnp.maximum(system.rows.rank[own:], 1)
        return jnp.concatenate([leverages[:own], jnp.clip(found, mean, leverages[own:])])

    @property
    def curvature(self) -> Array:
        """About Q″/2 along the last parameter, where each scale follows as if alone."""
        rows, variance = self.system.rows, self.beta_covariance[-1, -1]
        couplings = self.shares(self.estimator[:, -1] / variance[None], self.alpha)
        return 1 / variance - jnp.sum(
            2 * rows.doubt / (1 + rows.doubt * rows.rank) * couplings**2, 0
        )

    @property
    def conditioning(self) -> Array:
        """About the factor by which inverting V has magnified the rounding."""
        return jnp.abs(diagonal(self.covariance) * diagonal(self.inverse)).max(0)

    def shares(self, left: Array, right: Array) -> Array:
        """Return τ leftᵀ U right for each scale."""
        return self._traces(left * right, left[:, None] * right[None])

    @property
    def _to_beta(self) -> Array:
        return self.pivoted.basis.swapaxes(0, 1)

    @property
    def _gamma_estimator(self) -> Array:
        return (self.weighted[:, :, None] * self.gamma_covariance[None]).sum(1)

    @property
    def _inverse_pivots(self) -> Array:
        pivots = jnp.where(self.pivoted.is_pivot, self.pivoted.design, 0.0).sum(0)
        return 1 / jnp.where(pivots == 0, 1.0, pivots)

    def _on_pivots(self, columns: Array) -> Array:
        """Return the γ (P, M) that match columns (N, M) on the pivots' rows."""
        inverse = jnp.where(self.pivoted.is_pivot, self._inverse_pivots[None], 0.0)
        return wide_inner(inverse, columns)

    def _projected(self, columns: Array, product: Callable[[Array, Array], Array]) -> Array:
        """Return Π columns, for columns (N, M) that are zero on the pivots' rows."""
        moves = (product if self.inverse.ndim == 3 else times)(self.inverse, columns)
        fitted = product(self._gamma_estimator, columns)
        return moves - product(self.weighted.swapaxes(0, 1), fitted)

    def _traces(self, own: Array, matrix: Array) -> Array:
        system, size = self.system, len(own)
        parts = [jnp.tile(own, ((len(self.scales) - system.shared_count) // size, 1))]
        if system.matrices is not None:
            parts.append(system.matrices.doubted.reshape(-1, size**2) @ matrix.reshape(size**2, -1))
        return self.variances * jnp.concatenate(parts)


def solve_at(system: System, log_scales: Array, is_unrolled: bool = False) -> Solution:
    """Return the generalised least-squares fit for ln τ of shape (K, L).

    For a small V that is not diagonal, `is_unrolled` is faster to run and slower to compile.
    """
    rows, scales = system.rows, computed_once(jnp.exp(log_scales))
    covariance = covariance_of(system, scales * rows.quoted, is_unrolled)
    inverse, log_determinant = invert(covariance)

    def weighed(columns: Array) -> Array:
        if not is_unrolled:
            return computed_once(solved(covariance, inverse, columns))
        found = wide_inner(inverse, columns if columns.ndim == 3 else columns[:, None])
        return found if columns.ndim == 3 else found[:, 0]

    problem = pivoted(rows.values, rows.design, diagonal(inverse))
    weighted = weighed(problem.design)
    is_fixed = (rows.design == 0).all(0)
    information = with_diagonal_added(inner(problem.design, weighted), is_fixed * 1.0)
    gamma_covariance, log_information = invert(information)
    gamma = computed_once(times(gamma_covariance, inner(weighted, problem.values)))
    residuals = computed_once(problem.values - (problem.design * gamma[None]).sum(1))
    alpha = weighed(residuals)
    return Solution(
        system,
        scales,
        covariance,
        inverse,
        problem,
        weighted,
        gamma,
        gamma_covariance,
        alpha,
        (alpha * residuals).sum(0),
        log_determinant + log_information,
    )


def log_gaussian_constant(system: System, log_determinant: Array) -> Array:
    """Return −½ ln det 2πV over the measurements that count, from that of the system's V."""
    rows = system.rows
    masked = jnp.where(
        rows.mask, -jnp.log(2 * jnp.pi), jnp.log(jnp.where(rows.mask, 1.0, rows.known))
    )
    return (masked.sum(0) - log_determinant) / 2


def log_constant(system: System) -> Array:
    """Return ln L + Q/2. Where nothing is known exactly, L is then Student's normalised density.

    Each scale adds ln[Γ(k + n/2) / (Γ(k) k^(n/2))] to the constant of the Gaussian at τ = 1.
    """
    rows = system.rows
    half, inverse_shape = rows.rank % 2 / 2, 2 * rows.doubt
    steps = jnp.arange(len(rows.mask) // 2 * (system.shared_count > 0))[:, None, None]
    factors = jnp.log1p((steps + half[None]) * inverse_shape[None])
    own = 2 * half * log_gamma_ratio(inverse_shape) + factors.sum(
        0, where=steps < rows.rank[None] // 2
    )
    return log_gaussian_constant(system, invert(covariance_of(system, rows.quoted))[1]) + own.sum(0)

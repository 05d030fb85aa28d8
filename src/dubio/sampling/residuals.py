"""A system's likelihood as a function of its residuals, whatever predicts the values."""

import jax
import jax.numpy as jnp
from jax import lax

from dubio.bayes.convolution import Factor, factors_of, integrated
from dubio.bayes.scale_law import descent, finite_shape
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Independent
from dubio.model.likelihood import term_deviance
from dubio.model.solution import Solution, solve_at
from dubio.model.system import Rows, System
from dubio.model.terms import Terms, make_terms
from dubio.numerics.precision import Array


def solve_residuals(system: System, residuals: Array, log_scales: Array) -> Solution:
    """Return the solution with nothing left to fit, for residuals (N, L) and ln τ (K, L)."""
    nothing = jnp.zeros((len(residuals), 1, 1), residuals.dtype)
    return solve_at(system.with_rows(values=residuals, design=nothing), log_scales)


def log_scale_prior(rows: Rows, log_scales: Array) -> tuple[Array, Array]:
    """Return the log density of ln τ, up to a constant, and its gradient."""
    shape = finite_shape(rows.doubt)
    height = -(shape * descent(log_scales, jnp.exp(-log_scales))).sum(0)
    return height, shape * jnp.expm1(-log_scales)


def is_separable(system: System) -> bool:
    """Whether each measurement is independent and has one scale, which then integrates out."""
    return system.matrices is None and len(system.rows.rank) == len(system.rows.mask)


def terms_of(system: System, has_known: bool) -> Terms:
    """Return a separable system as independent terms, of shape (N, 1)."""
    rows = system.rows
    law = ErrorOnError.tree_unflatten(None, (rows.doubt / 2, jnp.ones_like(rows.doubt)))
    errors = jnp.sqrt(jnp.where(rows.mask, rows.quoted, 1.0))
    stat = jnp.sqrt(jnp.where(rows.mask, rows.known, 1.0)) if has_known else None
    return make_terms(Independent(rows.values, errors, law, rows.mask, stat))


def marginal_log_factors(terms: Terms, residuals: Array) -> Array:
    """Return the log density of each residual (N, L), up to a constant, with τ integrated out."""
    if terms.known is None:
        return -term_deviance(terms, residuals) / 2
    factors = Factor(*(x[:, 0] for x in factors_of(terms)))
    return jnp.where(terms.precision > 0, convolved(factors, residuals), 0.0)


def convolved(factors: Factor, residuals: Array) -> Array:
    """Do as `convolve`, for measurements that have only a few residuals (N, L) each."""
    return jax.vmap(integrated)(factors, residuals**2)[0] - lax.log(2 * jnp.pi) / 2

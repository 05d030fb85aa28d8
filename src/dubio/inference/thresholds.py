"""The analytic thresholds on q."""

import jax.numpy as jnp
from jax.scipy.special import erfinv

from dubio.model.likelihood import weight
from dubio.model.terms import Terms
from dubio.numerics.precision import Array


def wilks_threshold(cl: Array) -> Array:
    """Return the quantile of χ² with one degree of freedom."""
    return 2 * erfinv(cl) ** 2


def bartlett_factor(terms: Terms, best: Array) -> Array:
    """Return E[q] to order ε², at the fit: 1 + Σ ε_i² (4w_i − w_i²), for the fit's weights w.

    This is the factor of the package `gvm-combinations`, with no exactly known error.
    """
    values, precision, doubt = terms
    weights = weight(values - best[None], precision, doubt)
    shares = weights / weights.sum(0, keepdims=True)
    epsilon_squared = doubt / (1 - doubt) / 2
    return 1 + jnp.sum(epsilon_squared * shares * (4 - shares), 0)

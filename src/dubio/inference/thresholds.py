"""The analytic thresholds on q."""

import jax.numpy as jnp
from jax.scipy.special import erfinv

from dubio.model.likelihood import Standardised, weight
from dubio.numerics.precision import Array


def wilks_threshold(cl: Array) -> Array:
    """Return the quantile of χ² with one degree of freedom."""
    return 2 * erfinv(cl) ** 2


def bartlett_factor(standard: Standardised, best: Array) -> Array:
    """Return E[q] to order ε², at the fit: 1 + Σ ε_i² (4w_i − w_i²), for the fit's weights w.

    See Canonero, Brazzale and Cowan; the form is that of their package `gvm-combinations`.
    """
    values, precision, doubt = standard.terms
    weights = weight(values - best[None], precision, doubt)
    shares = weights / weights.sum(0, keepdims=True)
    epsilon_squared = jnp.moveaxis(standard.model.eoe.epsilon_squared, -1, 0)
    return 1 + jnp.sum(epsilon_squared * shares * (4 - shares), 0)

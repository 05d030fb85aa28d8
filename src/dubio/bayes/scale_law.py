"""The law of x = ln τ, where 1/τ is gamma with shape k and mean 1.

Its log density is `log_peak_density(k) − k × descent(x)`, in which nothing cancels at large k.
"""

import math

import jax.numpy as jnp

from dubio.numerics.elementary import polynomial
from dubio.numerics.precision import Array

_SERIES = [(-1) ** n / math.factorial(n + 2) for n in range(8)]


def descent(x: Array, inverse_scale: Array) -> Array:
    """Return x + e^−x − 1, given e^−x as well."""
    is_small = jnp.abs(x) < 0.1
    small = jnp.where(is_small, x, 0.0)
    return jnp.where(is_small, small**2 * polynomial(_SERIES, small), x + inverse_scale - 1)


def finite_shape(doubt: Array) -> Array:
    """Return k for 2ε² = `doubt`. At ε = 0 it is so large that τ is 1 to within the rounding."""
    return 0.5 / jnp.maximum(doubt, float(jnp.finfo(doubt.dtype).eps) ** 2)

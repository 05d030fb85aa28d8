"""How a residual d divides between a known error a and the bias θ of a doubted one.

The best θ = u d minimises (d − θ)²/a² + ln(1 + c p θ²)/c, so the share u solves the cubic

    (u − 1)(1 + B u²) + A u = 0,    A = a² p,    B = c p d².

For A > 8 it may have two minima. The far one, where the bias takes most of d, is the lower exactly
when B exceeds a function of A. That is found once, so that each evaluation needs only one root.
"""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import Chebyshev, Polynomial

from dubio.numerics.elementary import computed_once, log, log1p, polynomial
from dubio.numerics.precision import Array
from dubio.numerics.roots import implicit_root

_CUSP = 8.0  # the A at which the three roots meet
_LOG_RANGE = 6.0  # of ln(1 + ln(A/8)), so A goes up to 1e175


def crossover(known: Array) -> Array:
    """Return the B above which the best share is the one beyond 1/3, for A = `known`."""
    excess = log(jnp.clip(known / _CUSP, 1.0, float(jnp.finfo(known.dtype).max)))
    position = computed_once(jnp.minimum(log1p(excess) * (2 / _LOG_RANGE) - 1, 1.0))
    equal_minima = known * (1 + excess) * polynomial(_crossover_series(), position)
    return jnp.where(known > _CUSP, equal_minima, 4.5 * known - 9)


def share(known: Array, reach: Array, is_far: Array) -> Array:
    """Return the root u on one side of 1/3, for A = `known` and B = `reach`."""
    known, reach, is_far = jnp.broadcast_arrays(known, reach, is_far)
    scale = 1 / (1 + known + reach)
    cubic, linear, constant = coefficients = reach * scale, (1 + known) * scale, scale
    cubic, linear, constant = fixed = lax.stop_gradient(coefficients)
    # Two bounds lie on the side from which the steps converge: one is good near u = 1/3.
    inverse = 1 / jnp.maximum(cubic, 1e-30)
    slope, height = linear * inverse - 1 / 3, _cubic(1 / 3, fixed) * inverse
    height = jnp.maximum(jnp.where(is_far, -height, height), 0.0)
    distance = _cube_root_bound(height) + jnp.sqrt(jnp.maximum(-slope, 0.0))
    distance = jnp.where(slope * distance > height, height / slope, distance)
    u = jnp.where(
        is_far,
        jnp.minimum(cubic + constant, 1 / 3 + distance),
        jnp.maximum(constant / linear, 1 / 3 - distance),
    )
    for _ in range(3 if u.dtype == jnp.float64 else 2):  # Halley's steps
        value, slope = _cubic(u, fixed), cubic * u * (3 * u - 2) + linear
        u -= value * slope / (slope * slope - value * cubic * (3 * u - 1) + 1e-37)
    return implicit_root(_cubic, u, coefficients)


def _cubic(u: Array, coefficients: Any) -> Array:
    cubic, linear, constant = coefficients
    return (cubic * u * (u - 1) + linear) * u - constant


def _cube_root_bound(x: Array) -> Array:
    """Return up to 6% more than the cube root, by dividing the exponent."""
    bits = lax.bitcast_convert_type(x.astype(jnp.float32), jnp.int32).astype(jnp.float32)
    third = (bits * np.float32(1 / 3)).astype(jnp.int32) + (127 * 2**24 // 3 + 256)
    return lax.bitcast_convert_type(third, jnp.float32).astype(x.dtype)


@functools.cache
def _crossover_series() -> list[float]:
    def equal_minima(position: np.ndarray) -> np.ndarray:
        excess = np.expm1((position + 1) * _LOG_RANGE / 2)
        return np.array([_equal_minima(_CUSP * math.exp(x)) for x in excess]) / (1 + excess)

    return Chebyshev.interpolate(equal_minima, 23).convert(kind=Polynomial).coef.real.tolist()


def _equal_minima(known: float) -> float:
    """Return B/A where both minima are equal. With z = B u², a root has √B = √z (1 + A/(1 + z))."""
    from scipy.optimize import brentq

    def log_reach(log_z: float) -> float:
        return log_z + 2 * math.log1p(known / (1 + math.exp(log_z)))

    def depth(level: float, low: float, high: float) -> float:
        z = math.exp(brentq(lambda log_z: log_reach(log_z) - level, low, high, xtol=1e-15))
        return known / (1 + z) * (z / (1 + z)) + math.log1p(z)

    valley = math.log((known - 2 + known * math.sqrt(1 - _CUSP / known)) / 2)
    peak = math.log1p(known) - valley
    level = brentq(
        lambda level: depth(level, -700, peak) - depth(level, valley, 700),
        log_reach(valley),
        min(log_reach(peak), math.log(3 * known * math.log(known))),
        xtol=1e-15,
    )
    return math.exp(level) / known

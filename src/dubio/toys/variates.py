"""Normal and gamma variates that depend only on the key, the toy's index and the measurement.

One Philox call gives 64 bits, and Box-Muller turns them into two normal variates. The second
becomes a gamma variate through its inverse distribution function, written as one series in the
variate and in ε. There is no rejection loop, ε may be traced, and the draws are smooth in it.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from dubio.errors import InputError
from dubio.numerics.elementary import computed_once, log, polynomial
from dubio.numerics.precision import Array, float64_scope, is_traced

MAX_EPSILON = 2.0
_RADIUS_BITS = 40
_LARGEST_NORMAL = math.sqrt(2 * (_RADIUS_BITS + 1) * math.log(2))  # 7.54
_TERMS_IN_NORMAL = 24
_TERMS_IN_EPSILON = 32
_KNEE = 0.5  # about where ln ω turns from its left tail to its right one


class RowKeys(NamedTuple):
    """In place of a key, seed words (..., 2) that give each row of a batch its own variates."""

    words: Array


def key_words(key: Any) -> Array:
    """Return the two 32-bit words that seed every variate, from a JAX key or an integer."""
    if isinstance(key, RowKeys):
        return key.words
    try:
        if is_traced(key):
            return _key_words(key)
        with float64_scope():
            return np.asarray(_key_words(key))
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"key is {key!r}; give one jax.random.key(seed), or the seed") from None


@jax.jit
def _key_words(key: Array) -> Array:
    is_seed = key.ndim == 0 and jnp.issubdtype(key.dtype, jnp.integer)
    return jax.random.bits(jax.random.key(key) if is_seed else key, (2,), jnp.uint32)


def philox(key: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """Return Philox2x32-10 of a counter (Salmon, Moraes, Dror and Shaw, SC11)."""
    key, left, right = jnp.broadcast_arrays(key, left, right)
    multiplier = jnp.full_like(left, 0xD256D193)
    for _ in range(10):
        left, right = lax.mulhi(left, multiplier) ^ key ^ right, left * multiplier
        key = key + np.uint32(0x9E3779B9)
    return left, right


def draw(words: Array, indices: Array, size: int, epsilon: Array) -> tuple[Array, Array]:
    """Return a standard normal z and ln ω, for ω gamma with mean 1, each of shape (size, toys).

    `indices` are the toys' uint32 indices, and `epsilon` has shape (size,) or (1,).
    """
    stream, salt = computed_once(philox(words[0], words[1], jnp.arange(size, dtype=jnp.uint32)))
    high, low = computed_once(philox(stream[:, None], indices[None], salt[:, None]))
    first, second = _normal_pair(high, low, epsilon.dtype)
    return first, log_gamma_quantile(computed_once(second), epsilon[:, None])


def log_gamma_quantile(normal: Array, epsilon: Array) -> Array:
    """Return ln ω, for the quantile ω of the gamma law of mean 1 that matches a normal variate."""
    x = _epsilon_coordinate(epsilon)[None]

    def clenshaw(sums: Any, row: Array) -> Any:
        return (jnp.expand_dims(row, range(1, x.ndim)) + 2 * x * sums[0] - sums[1], sums[0]), None

    zeros = jnp.zeros((_TERMS_IN_NORMAL, *epsilon.shape), x.dtype)
    table = jnp.asarray(_quantile_table(), x.dtype)
    (last, previous), _ = lax.scan(clenshaw, (zeros, zeros), table, reverse=True)
    coefficients = computed_once(last - x * previous)
    position, stretch = _normal_coordinate(normal, epsilon, jnp)
    return computed_once(
        epsilon * stretch * polynomial(list(coefficients), computed_once(position))
    )


def _normal_pair(high: Array, low: Array, dtype: Any) -> tuple[Array, Array]:
    """Box-Muller, with 40 bits for the radius, 23 for the angle and one for a sign."""

    def real(bits: Array) -> Array:
        return lax.bitcast_convert_type(bits, jnp.int32).astype(dtype)

    uniform = (real(high >> 1) + (real((high & 1) << 8 | low >> 24) + 0.5) / 2**9) / 2.0**31
    radius = jnp.sqrt(-2 * log(uniform))
    turn = (real(low & 0xFFFFFF) + 0.5) / 2**22 - 2
    angle, sign = jnp.abs(turn) - 1, jnp.sign(turn)  # in quarter turns
    sine, cosine = _quarter_turn_series()
    square = angle**2
    return radius * angle * polynomial(sine, square), radius * sign * polynomial(cosine, square)


@functools.cache
def _quarter_turn_series() -> tuple[list[float], list[float]]:
    """Return sin(πx/2)/x and cos(πx/2) as series in x², for |x| ≤ 1."""

    def series(function: Any) -> list[float]:
        fitted = Chebyshev.interpolate(lambda square: function(np.sqrt(square)), 7, domain=(0, 1))
        return fitted.convert(kind=Polynomial).coef.real.tolist()

    return series(lambda x: np.sin(np.pi * x / 2) / x), series(lambda x: np.cos(np.pi * x / 2))


def _epsilon_coordinate(epsilon: Array) -> Array:
    return 2 * (1 + MAX_EPSILON) / MAX_EPSILON * epsilon / (1 + epsilon) - 1


def _knee_width(epsilon: Array) -> Array:
    return 1 + 1.5 / (1 + 6 * epsilon**2)


def _normal_coordinate(normal: Array, epsilon: Array, xp: Any) -> tuple[Array, Array]:
    """Return a coordinate in [−1, 1] that magnifies the knee, and the growth of the tails."""
    width = _knee_width(epsilon)

    def squeeze(x: Any) -> tuple[Array, Array]:
        scale = width + xp.sqrt((x - _KNEE) ** 2 + width**2)
        return (x - _KNEE) / scale, scale

    low, high = squeeze(-_LARGEST_NORMAL)[0], squeeze(_LARGEST_NORMAL)[0]
    position, scale = squeeze(normal)
    return (position - (low + high) / 2) * (2 / (high - low)), scale**2


@functools.cache
def _quantile_table() -> np.ndarray:
    """Return the series' coefficients: Chebyshev in ε along axis 0, powers along axis 1."""
    from scipy import special

    across = chebyshev.chebpts1(_TERMS_IN_EPSILON)
    fraction = (across + 1) / 2 * MAX_EPSILON / (1 + MAX_EPSILON)
    epsilon = (fraction / (1 - fraction))[:, None]
    shape = 0.25 / epsilon**2
    width = _knee_width(epsilon)
    ends = np.array([-_LARGEST_NORMAL, _LARGEST_NORMAL]) - _KNEE
    ends = ends / (width + np.hypot(ends, width))
    along = chebyshev.chebpts1(_TERMS_IN_NORMAL)
    squeezed = ends[:, :1] + (along + 1) / 2 * np.diff(ends)
    normal = _KNEE + 2 * width * squeezed / (1 - squeezed**2)
    tail = special.ndtr(-np.abs(normal))
    gamma = np.where(
        normal < 0, special.gammaincinv(shape, tail), special.gammainccinv(shape, tail)
    )
    samples = np.log(gamma / shape) / (epsilon * _normal_coordinate(normal, epsilon, np)[1])
    powers = np.linalg.solve(np.vander(along, increasing=True), samples.T).T
    return chebyshev.chebfit(across, powers, _TERMS_IN_EPSILON - 1)

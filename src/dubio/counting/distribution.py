"""The Poisson and gamma laws, at a cost that does not grow with the count."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import erfc, ndtri

from dubio.numerics.elementary import computed_once, log, polynomial
from dubio.numerics.precision import Array
from dubio.numerics.roots import solve

_ATANH_REMAINDER = [1 / (2 * n + 3) for n in range(10)]
_SHIFT = 16  # added to the shape, so that the asymptotic series holds for every shape
_TERMS = 22


def half_deviance(count: Array, mean: Array) -> Array:
    """Return n ln(n/λ) − n + λ, without cancellation. A mean of zero counts as a tiny one."""
    safe = jnp.where(count > 0, count, 1.0)
    gap = mean - safe
    ratio = gap / (mean + safe)
    near = ratio * (gap - 2 * safe * ratio**2 * polynomial(_ATANH_REMAINDER, ratio**2))
    far = gap - safe * log(jnp.maximum(mean / safe, jnp.finfo(gap.dtype).tiny))
    return jnp.where(count > 0, jnp.where(jnp.abs(ratio) < 0.17, near, far), mean)


def gamma_cdf(shape: Array, x: Array) -> tuple[Array, Array]:
    """Return P(a, x), within 1e-13, and x^a e^−x / Γ(a + 1).

    For a whole a, these are the probabilities of a Poisson count of at least a, and of exactly a.
    It is Temme's uniform expansion at a + 16, brought down by the recurrence in a.
    """
    shape, x = jnp.broadcast_arrays(shape, x)
    large = shape + _SHIFT
    inverse, root = 1 / large, jnp.sqrt(large)
    x = jnp.clip(x, large * 4 * jnp.finfo(x.dtype).tiny, large + 30 * root)
    excess, y = computed_once(half_deviance(large, x)), x * inverse
    is_central = jnp.abs(y - 1) < 1e-9
    eta = jnp.sign(x - large) * jnp.sqrt(2 * jnp.where(is_central, 1.0, excess) * inverse)
    eta = jnp.where(is_central, (x - large) * inverse, eta)

    series: list[Any] = [0.0, 0.0]
    for order in reversed(range(_TERMS)):
        series.insert(0, (order + 2) * series[1] * inverse + _temme_series()[order + 1])
    norm = 1 / ((2 * np.pi) ** 0.5 * root * (1 + series[1] * inverse))
    remainder = jnp.exp(-excess) * norm * polynomial(series[:_TERMS], jnp.clip(eta, -3.0, 3.0))

    total, power, product = 0.0, 1.0, 1.0
    for step in range(1, _SHIFT + 1):
        factor = (shape + step) * inverse
        total, power, product = (total + power) * factor, power * y, product * factor
    common = computed_once(jnp.exp(-excess - _SHIFT * log(y)) * norm)
    below = erfc(-eta * root * 0.5**0.5) / 2 - remainder + common * total
    return computed_once(below), common * product


@functools.cache
def _temme_series() -> list[float]:
    """Return η/u as a series in η, where η²/2 = u − ln(1 + u)."""
    u, reciprocal = [0.0, 1.0], [1.0]
    for k in range(2, _TERMS + 2):
        u.append((u[k - 1] - sum(j * u[j] * u[k + 1 - j] for j in range(2, k))) / (k + 1))
        reciprocal.append(-sum(u[j + 1] * reciprocal[k - 1 - j] for j in range(1, k)))
    return reciprocal


def sloped_cdf(shape: Array, x: Array) -> Array:
    """Return P(a, x) with only its first derivative by x, which is quick to compile."""
    fixed = lax.stop_gradient(x)
    below, term = gamma_cdf(shape, fixed)
    return below + shape * term * ((x - fixed) / jnp.where(fixed > 0, fixed, 1.0))


def gamma_quantile(shape: Array, probability: Array) -> Array:
    """Return the x at which P(a, x) is this probability. It has no derivatives."""
    shape, probability = lax.stop_gradient(jnp.broadcast_arrays(shape, probability))
    cube_root = 1 - 1 / (9 * shape) + ndtri(probability) / (3 * jnp.sqrt(shape))
    lowest = jnp.full_like(shape, np.log(jnp.finfo(shape.dtype).tiny) + 8)
    highest = jnp.log1p(10 / jnp.sqrt(shape) + 50 / shape)
    start = jnp.clip(3 * jnp.log(jnp.maximum(cube_root, 0.1)), lowest, highest)

    def excess(t: Array) -> Array:  # relative, so that a small probability keeps its digits
        return jnp.log(jnp.maximum(sloped_cdf(shape, shape * jnp.exp(t)), 0.0) / probability)

    return shape * jnp.exp(solve(excess, lowest, highest, start))


def poisson_quantile(mean: Array, normal: Array, tail: Array) -> Array:
    """Return the least n with P(count > n) ≤ `tail`, the tail beyond the Gaussian's `normal`."""
    root = jnp.sqrt(mean)
    normal = jnp.maximum(normal, -3 * root)
    guess = jnp.floor(jnp.clip(mean + normal * root + (normal**2 + 2) / 6, 0, 1e3 * mean))

    def walk(loop: Any) -> Any:
        (count, at_least, exactly), _, steps = loop
        rises, falls = (at_least - exactly > tail) & (exactly > 1e-18), at_least <= tail
        falls &= count > 0
        lower = exactly * count / jnp.where(falls, mean, 1.0)
        up = jnp.stack([count + 1, at_least - exactly, exactly * mean / (count + 1)])
        down = jnp.stack([count - 1, at_least + lower, lower])
        state = jnp.where(rises[None], up, jnp.where(falls[None], down, loop[0]))
        return state, (rises | falls).any(), steps + 1

    start = jnp.stack([guess, *gamma_cdf(guess, mean)]), True, 0
    return lax.while_loop(lambda loop: loop[1] & (loop[2] < 64), walk, start)[0][0]

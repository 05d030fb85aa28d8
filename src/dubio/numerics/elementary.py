"""Elementary functions that XLA's CPU backend fuses and vectorises.

Its own float64 `log` and `log1p` are scalar library calls, which would dominate every kernel.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from dubio.numerics.batching import on_cpu
from dubio.numerics.derivatives import custom_jvp, define_slope
from dubio.numerics.precision import Array

_UNROLLED_TERMS = 32
_BY_SCALE_SERIES = [(-1) ** (n + 1) * (n + 1) / (n + 2) for n in range(6)]
_ATANH_SERIES = [2 / (2 * n + 1) for n in range(10)]


def fold(step: Callable[[Any, Any], Any], initial: Any, terms: Any, weight: int = 1) -> Any:
    """Reduce the first axis of `terms`, unrolled so that the sum fuses into one loop."""
    count = len(jax.tree.leaves(terms)[0])
    unroll = count if count * weight <= _UNROLLED_TERMS else max(_UNROLLED_TERMS // 2 // weight, 1)
    return lax.scan(lambda state, term: (step(state, term), None), initial, terms, unroll=unroll)[0]


def computed_once(arrays: Any) -> Any:
    """Return the arrays, and keep XLA from recomputing them in every loop that reads them.

    The CPU backend drops optimisation barriers before it fuses, so this is a call it cannot inline.
    """
    if not on_cpu():
        return lax.optimization_barrier(arrays)
    with set_xla_metadata(inlineable="false"):
        return _identity(arrays)


_identity = jax.jit(lambda arrays: arrays)


def polynomial(coefficients: Sequence[Any], x: Array) -> Array:
    """Return Σ c_n xⁿ by Estrin's scheme, whose short chains keep the processor's units busy."""
    terms = list(coefficients)
    while len(terms) > 1:
        pairs = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def floor_power_of_two(x: Array) -> Array:
    """Return the largest power of two that is not above a positive normal x."""
    info = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{info.bits}"))
    return lax.bitcast_convert_type(bits >> info.nmant << info.nmant, x.dtype)


def _split_exponent(x: Array) -> tuple[Array, Array]:
    """Return (m, e) with x = m 2ᵉ and √½ ≤ m < √2, for positive normal x."""
    info = jnp.finfo(x.dtype)
    integer = np.dtype(f"int{info.bits}")
    bits = lax.bitcast_convert_type(x, integer)
    excess = (bits - np.array(math.sqrt(0.5), x.dtype).view(integer)) >> info.nmant
    mantissa = lax.bitcast_convert_type(bits - (excess << info.nmant), x.dtype)
    return mantissa, excess.astype(jnp.int32).astype(x.dtype)


@custom_jvp
def log(x: Array) -> Array:
    """Return ln x, for positive, finite, normal x."""
    mantissa, exponent = _split_exponent(x)
    ratio = (mantissa - 1) / (mantissa + 1)
    return ratio * polynomial(_ATANH_SERIES, ratio * ratio) + exponent * math.log(2)


@custom_jvp
def log1p(x: Array) -> Array:
    """Return ln(1 + x), for x ≥ 0. Infinity and NaN pass through."""
    mantissa, exponent = _split_exponent(1 + x)
    reduced = lax.select(exponent == 0, x, mantissa - 1)
    ratio = reduced / (2 + reduced)
    result = ratio * polynomial(_ATANH_SERIES, ratio * ratio) + exponent * math.log(2)
    return lax.select(x < math.inf, result, x)


define_slope(log, lambda tangent, x: tangent / x)
define_slope(log1p, lambda tangent, x: tangent / (1 + x))


@custom_jvp
def scaled_log1p(x: Array, scale: Array) -> Array:
    """Return ln(1 + scale × x) / scale, which is x at a scale of zero, and smooth there."""
    scale = jnp.maximum(scale, float(jnp.finfo(x.dtype).eps) ** 3)
    return log1p(scale * x) * (1 / scale)


@scaled_log1p.defjvp
def _scaled_log1p_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x, scale), result = primals, scaled_log1p(*primals)
    is_small = scale * x < 1e-3  # where the closed form cancels
    series = x**2 * polynomial(_BY_SCALE_SERIES, jnp.where(is_small, scale * x, 0.0))
    closed = (x / (1 + scale * x) - result) / jnp.where(is_small, 1.0, scale)
    by_scale = jnp.where(is_small, series, closed)
    return result, tangents[0] / (1 + scale * x) + tangents[1] * by_scale

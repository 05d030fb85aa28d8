"""Elementary functions that XLA's CPU backend fuses and vectorises.

Its own float64 `log` and `log1p` are scalar library calls, which would dominate every kernel.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from dubio.numerics.batching import on_cpu
from dubio.numerics.precision import Array

_UNROLLED_TERMS = 32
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


def _split_exponent(x: Array, floor: float) -> tuple[Array, Array]:
    """Return (m, e) with x = m 2ᵉ and floor ≤ m < 2 floor, for positive normal x."""
    info = jnp.finfo(x.dtype)
    integer = jnp.dtype(f"int{info.bits}")
    bits = lax.bitcast_convert_type(x, integer)
    excess = (bits - lax.bitcast_convert_type(jnp.asarray(floor, x.dtype), integer)) >> info.nmant
    mantissa = lax.bitcast_convert_type(bits - (excess << info.nmant), x.dtype)
    return mantissa, excess.astype(jnp.int32).astype(x.dtype)


@jax.custom_jvp
def log(x: Array) -> Array:
    """Return ln x, for positive, finite, normal x."""
    mantissa, exponent = _split_exponent(x, math.sqrt(0.5))
    return _log_near_one(mantissa - 1) + exponent * math.log(2)


@jax.custom_jvp
def log1p(x: Array) -> Array:
    """Return ln(1 + x), for x ≥ 0. Infinity and NaN pass through."""
    mantissa, exponent = _split_exponent(1 + x, math.sqrt(0.5))
    result = _log_near_one(jnp.where(exponent == 0, x, mantissa - 1)) + exponent * math.log(2)
    return jnp.where(x < jnp.inf, result, x)


log.defjvps(lambda tangent, _, x: tangent / x)
log1p.defjvps(lambda tangent, _, x: tangent / (1 + x))


def _log_near_one(x: Array) -> Array:
    ratio = x / (2 + x)
    return ratio * polynomial(_ATANH_SERIES, ratio * ratio)

"""The density of a residual d that has a known error a and a doubted one s.

It is a Gaussian convolved with Student's t: the mean of Normal(d; 0, a² + τ s²) over x = ln τ.
The integrand has at most two peaks, which lie at the two roots for Cowan's bias and are as narrow
as ε. Each gets a Gauss-Legendre panel on either side, in a sinh coordinate.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import hermite_e, legendre

from dubio.bayes.scale_law import descent, finite_shape
from dubio.model.biases import crossover, share
from dubio.model.gamma import log_peak_density
from dubio.model.terms import Terms
from dubio.numerics.batching import on_cpu
from dubio.numerics.derivatives import change, custom_jvp
from dubio.numerics.elementary import computed_once, log, log1p, polynomial
from dubio.numerics.precision import Array

_NODES, _WEIGHTS = legendre.leggauss(23)
# A node in [0, 1], its weight, and whether it is instead the end, where the tail is added.
_RULE = np.array([*zip((_NODES + 1) / 2, _WEIGHTS / 2, 0 * _NODES, strict=True), (1, 0, 1)])
_SIDES = [[-1.0], [1.0], [-1.0], [1.0]]
_BLOCK = 128  # residuals; with one shape for all callers, XLA compiles its loops once
_NEGLIGIBLE = 22.0  # a fall in the integrand's logarithm
_LEFT_REACH = 7.0  # in x; the prior has cut the integrand off by then
_RIGHT_REACH = 15.0  # from there on, it is a pure exponential
_HALVINGS = 5
_NEARLY_GAUSSIAN = 1e-6  # for ε² (1 + pull²)², below which the first order in ε² is enough


class Factor(NamedTuple):
    """One measurement, or all of them along a first axis."""

    known: Array  # a²
    doubted: Array  # s², with λ/k included
    doubt: Array  # 2ε²
    crossover: Array  # the B of `biases` at which the two peaks are equally high

    def integrand(self, square: Array, x: Array) -> tuple[Array, Array]:
        """Return its logarithm, up to a constant, and √τ, for d² = `square`."""
        ratio = computed_once(jnp.exp(x / 2))
        variance = self.known + self.doubted * ratio**2
        prior = finite_shape(self.doubt) * descent(x, 1 / ratio**2)
        return -prior - (square / variance + log(variance)) / 2, ratio


def factors_of(terms: Terms) -> Factor:
    precision = jnp.where(terms.precision > 0, terms.precision, 1.0)
    known: Array = terms.known
    doubt = jnp.broadcast_to(terms.doubt, precision.shape)
    threshold = crossover(lax.stop_gradient(known * precision))
    return Factor(known, 1 / ((1 - doubt) * precision), doubt / (1 - doubt), threshold)


def convolve(factors: Factor, residuals: Array) -> tuple[Array, Array]:
    """Return the log density of each residual, and E[√τ] given it. Both have its shape (N, ...)."""

    def block(row: tuple[Array, Array]) -> tuple[Array, Array]:
        index, square = row
        factor = computed_once(Factor(*(x[index] for x in factors)))
        square = computed_once(square)
        is_gaussian = factor.doubt * (1 + square / (factor.known + factor.doubted)) ** 2
        is_gaussian = (is_gaussian < _NEARLY_GAUSSIAN) | (factor.doubt == 0)
        expanded = _expanded(factor, square, is_gaussian)
        summed = integrated(factor, jnp.where(is_gaussian, 0.0, square))
        log_density, ratio = map(lax.select, [is_gaussian] * 2, expanded, summed)
        return log_density - jnp.log(2 * jnp.pi) / 2, ratio

    factors = Factor(*map(jnp.asarray, factors))
    size, count = len(residuals), residuals[0].size
    length = _BLOCK if on_cpu() else count
    squares = jnp.pad(residuals.reshape(size, count) ** 2, ((0, 0), (0, -count % length)))
    indices = np.repeat(np.arange(size), squares.shape[1] // length)
    results = lax.map(block, (indices, squares.reshape(-1, length)))
    log_density, ratio = (x.reshape(size, -1)[:, :count].reshape(residuals.shape) for x in results)
    return log_density, ratio


def _expanded(factor: Factor, square: Array, is_wanted: Array) -> tuple[Array, Array]:
    """Expand about τ = 1, whose mean excess and variance are both 4ε²."""
    variance = factor.known + factor.doubted
    fraction, pull = factor.doubted / variance, jnp.where(is_wanted, square / variance, 0.0)
    slope, bend = fraction * (pull - 1) / 2, fraction**2 * (1 - 2 * pull) / 2
    correction = factor.doubt * (2 * slope + bend) + factor.doubt * slope * slope
    first_order = correction - (pull + log(variance)) / 2, 1 + factor.doubt * (slope + 0.75)
    return _with_second_order(first_order, factor.doubt, fraction, pull)


@custom_jvp
def _with_second_order(results: Any, doubt: Array, fraction: Array, pull: Array) -> Any:
    """Add the terms in ε⁴, which are negligible except in a second derivative."""
    return results


@_with_second_order.defjvp
def _with_second_order_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    def added(results: Any, doubt: Array, fraction: Array, pull: Array) -> Any:
        pull = jnp.minimum(pull, float(jnp.finfo(pull.dtype).max) ** 0.2)
        # The Gaussian's derivatives by τ, over its height, and those of √τ times it.
        series = [hermite_e.herme2poly([0] * 2 * n + [1])[::2].tolist() for n in range(1, 5)]
        g1, g2, g3, g4 = (
            (fraction / 2) ** n * polynomial(x, pull) for n, x in enumerate(series, 1)
        )
        # τ − 1 has the moments e + e², e + 5e², 7e² and 3e², for e = 4ε².
        first, second = g1 + g2 / 2, g1 + 5 * g2 / 2 + 7 * g3 / 6 + g4 / 8
        ratio = 25 / 128 + 29 * g1 / 16 + 25 * g2 / 16 + g3 / 4 - first * (g1 / 2 + 3 / 8)
        terms = second - first**2 / 2, ratio
        return tuple(x + change(4 * doubt**2 * y) for x, y in zip(results, terms, strict=True))

    return jax.jvp(added, primals, tangents)


def integrated(factor: Factor, square: Array) -> tuple[Array, Array]:
    shape, square = finite_shape(factor.doubt), square[None]
    width = computed_once(1.5 * lax.rsqrt(shape + 0.5))
    peaks = computed_once(_peaks(*lax.stop_gradient((factor, square))))
    top = computed_once(lax.stop_gradient(factor.integrand(square, peaks)[0])).max(0)[None]
    half = (peaks[1] - peaks[0]) / 2
    reach = jnp.stack(jnp.broadcast_arrays(_LEFT_REACH, half, half, _RIGHT_REACH))
    anchors, sides, reach, square, top = computed_once(
        jnp.broadcast_arrays(
            jnp.repeat(peaks, 2, 0), jnp.array(_SIDES) * width, reach / width, square, top
        )
    )
    whole = computed_once(log1p(reach + reach**2 / (1 + jnp.sqrt(1 + reach**2))))  # arcsinh

    def at(t: Array) -> tuple[Array, Array, Array]:
        growth = computed_once(jnp.exp(t))
        x = computed_once(anchors + sides * (growth - 1 / growth) / 2)
        level, ratio = factor.integrand(square, x)
        return level - top, ratio, width * (growth + 1 / growth) / 2

    def shorten(step: Array, end: Array) -> Array:
        """Bisect for where the panel stops mattering. It stays whole if its far end matters."""
        trial = jnp.where(step < _HALVINGS, end - whole * 0.5 ** (step + 1), whole)
        level = computed_once(lax.stop_gradient(at(trial)[0]))
        return jnp.where((level > -_NEGLIGIBLE) == (step < _HALVINGS), end, trial)

    def add(sums: Array, node: Array) -> tuple[Array, None]:
        level, ratio, stretch = at(end * node[0])
        # At absurd pulls, rounding may lift a node far above the top.
        height = computed_once(jnp.exp(computed_once(jnp.minimum(level, _NEGLIGIBLE))))
        span = stretch * end * node[1]
        mass = sums[0] + height * (span + tail * node[2] / (shape + 0.5))
        return (mass, sums[1] + height * ratio * (span + tail * node[2] / shape)), None

    end = lax.fori_loop(0, _HALVINGS + 1, shorten, whole)
    tail = computed_once(jnp.zeros_like(end).at[-1].set(1.0))
    sums = lax.scan(add, (jnp.zeros_like(end),) * 2, jnp.asarray(_RULE, end.dtype))[0]
    mass, moment = computed_once([x.sum(0) + jnp.finfo(x.dtype).tiny for x in sums])
    return log(mass) + top[0] + log_peak_density(shape), moment / mass


def _peaks(factor: Factor, square: Array) -> Array:
    """Return x at the near and the far root. Where one is the lower, it stays at the crossover."""
    known = factor.known * (1 + factor.doubt) / factor.doubted
    reach = factor.doubt * square / factor.doubted
    near = jnp.maximum(jnp.minimum(reach, factor.crossover), 0.0)
    reach = computed_once(jnp.concatenate([near, jnp.maximum(reach, factor.crossover)]))
    fraction = computed_once(share(known, reach, np.array([[False], [True]])))
    return log1p(reach * fraction**2) - log1p(factor.doubt)

"""The posterior of the signal, with the nuisance parameters integrated out.

Given the nuisance parameters, the prior is (s + b)^(a − 1) ds on the expected signal count s. So s
is independent of the two factors a posteriori, and P(signal ≤ x) = P(s ≤ x y) for their product y.
That is proper however near the factors come to zero, where a prior flat in σ itself never is.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import legendre

from dubio.bayes.quadrature import locate
from dubio.counting.distribution import half_deviance
from dubio.counting.model import Data, constraints
from dubio.counting.profile import pull
from dubio.counting.rows import over_rows
from dubio.model.likelihood import term_deviance
from dubio.model.terms import Terms
from dubio.numerics.batching import each_row
from dubio.numerics.elementary import computed_once, log
from dubio.numerics.precision import Array

PRIORS = {"flat": 1.0, "jeffreys": 0.5}  # the exponent a
_NARROW = 1e-9  # stands for the error of an exposure that is known
_FARTHEST = 32.0  # in e-folds


class Resolution(NamedTuple):
    edges: int  # of panels, on each side of a landmark
    order: int  # of a panel
    inner: int  # nodes in each stretch of a nuisance parameter's integral


FINE, COARSE = Resolution(20, 6, 40), Resolution(7, 3, 10)


def posterior_cdf(data: Data, signal: Array, exponent: Array, resolution: Resolution) -> np.ndarray:
    """Return the posterior probability below one signal, for each row of flat data."""
    block = 4 if resolution == FINE else 64
    found = over_rows(_cdf, (data, signal, exponent), block=block, resolution=resolution)
    return np.where(signal > 0, found, 0.0)


@each_row
def _cdf(data: Data, signal: Array, exponent: Array, *, resolution: Resolution) -> Array:
    count, values, errors, epsilon = data
    signal = jnp.maximum(signal, 1e-30)
    is_free = errors > 0
    errors = errors.at[1].set(jnp.where(is_free[1] | is_free[2], errors[1], _NARROW))
    terms = constraints(values, errors, epsilon)
    background, efficiency, luminosity = (
        jax.tree.map(lambda x, i=i: x[i], terms) for i in range(3)
    )
    centres = jnp.maximum(values[1:], errors[1:])
    relative = errors[1:] / centres

    edges = _edges(data, signal * centres.prod(), jnp.hypot(*relative), resolution.edges)
    nodes, weights, partial = _rule(resolution.order)
    half = jnp.diff(edges)[None] / 2
    s = computed_once(jnp.exp(edges[None, :-1] + half * (1 + nodes[:, None])).ravel())

    def with_one_factor() -> Array:
        by_efficiency = term_deviance(efficiency, s / (signal * values[2]) - values[1])
        by_luminosity = term_deviance(luminosity, s / (signal * values[1]) - values[2])
        return -jnp.where(is_free[2], by_luminosity, by_efficiency) / 2

    of_signal = lax.cond(
        is_free[0],
        lambda: _over_background(s, count + exponent, background, errors[0], resolution.inner),
        lambda: _log_gamma(count + exponent, s + values[0]),
    )
    of_exposure = lax.cond(
        is_free[1] & is_free[2],
        lambda: _over_luminosity(
            s / signal, efficiency, luminosity, centres, relative, resolution.inner
        ),
        with_one_factor,
    )
    logs = jnp.stack([of_signal, of_exposure])
    densities = jnp.exp(logs - logs.max(1, keepdims=True)) * s[None]
    counted, exposed = computed_once(densities.reshape(2, len(nodes), -1) * half[None])
    masses, exposed = weights @ counted, weights[:, None] * exposed
    below = (jnp.cumsum(masses) - masses)[None] + partial @ counted
    return jnp.sum(below * exposed) / (masses.sum() * exposed.sum())


def _edges(data: Data, centre: Array, relative: Array, count: int) -> Array:
    """Return the logarithms of panels' edges in s, which crowd wherever either density turns."""
    n, background = data.observed, jnp.maximum(data.values[0], 0.0)
    spread = jnp.sqrt(n + 1 + data.errors[0] ** 2)
    decay = 1 / (1 / spread + jnp.maximum(pull(n, background, data.errors[0] ** 2), 0.0))
    place = np.linspace(-1, 1, 2 * count + 1)
    t = 5.5 * place + (_FARTHEST - 5.5) * place**5
    anchors = jnp.stack([centre, n - background, n])
    widths = jnp.stack([centre * relative, spread, jnp.sqrt(n + 1)])
    around = anchors[:, None] + widths[:, None] * np.sinh(t)[None]
    scaled = jnp.stack([centre, decay])[:, None] * np.exp(1.25 * t)[None]
    return jnp.log(jnp.sort(jnp.maximum(jnp.append(around, scaled), scaled.min())))


@functools.cache
def _rule(order: int) -> tuple[np.ndarray, ...]:
    """Return Gauss-Legendre nodes and weights, and the matrix that integrates up to each node."""
    nodes, weights = legendre.leggauss(order)
    basis = np.linalg.inv(legendre.legvander(nodes, order - 1))
    return nodes, weights, legendre.legval(nodes, legendre.legint(basis, lbnd=-1)).T


def _log_gamma(shape: Array, x: Array) -> Array:
    """Return the log density of the gamma law, up to a constant."""
    return -half_deviance(shape, x) - log(x)


def _over_background(s: Array, shape: Array, term: Terms, error: Array, order: int) -> Array:
    measured = jnp.maximum(term.values, 0.0) + 0 * s
    wanted = jnp.maximum(shape - 0.5 - s, 0.0)
    force = pull(shape - 0.5, s + term.values, error**2)
    between = jnp.maximum(term.values - force * error**2, 0.0)
    own = 1 / (jnp.maximum(1 - shape / s, 0.0) + 1 / jnp.sqrt(shape))
    own = jnp.where(shape < 1, jnp.minimum(own, s + 1e-8), own)  # Jeffreys' pole, at no count
    joint = 1 / jnp.sqrt(1 / error**2 + shape / (s + between + 1) ** 2)
    top = jnp.maximum(wanted, jnp.minimum(between + 30 * joint, measured + 30 * joint))
    top = jnp.maximum(top, measured) + 10 * jnp.sqrt(shape) + 30
    b, weights = _stretches((measured, between, wanted), (error, joint, own), 0 * s, top, order)
    b = jnp.maximum(b, 0.0)
    logs = _log_gamma(shape, s[None] + b) - term_deviance(term, b - term.values) / 2
    return _log_sum(logs, weights)


def _over_luminosity(
    y: Array, efficiency: Terms, luminosity: Terms, centres: Array, relative: Array, order: int
) -> Array:
    """Return the log density of the product y, by an integral over the luminosity's logarithm."""
    own, wanted = jnp.log(centres[1]) + 0 * y, log(y / centres[0])
    share = relative[1] ** 2 / jnp.sum(relative**2)
    anchors = own, own + share * (wanted - own), wanted
    widths = relative[1], relative[0] * jnp.sqrt(share), relative[0]
    ends = jnp.minimum(own, wanted) - 12, jnp.maximum(own, wanted) + 12
    logarithm, weights = _stretches(anchors, widths, *ends, order)
    value = computed_once(jnp.exp(logarithm))
    deviance = term_deviance(luminosity, value - luminosity.values)
    deviance += term_deviance(efficiency, y[None] / value - efficiency.values)
    return _log_sum(-deviance / 2, weights)


def _stretches(
    anchors: tuple[Array, ...], widths: tuple[Array, ...], low: Array, high: Array, order: int
) -> tuple[Array, Array]:
    """Return nodes and weights (nodes, lanes) that crowd around three anchors.

    The second anchor lies between the others. Each has the stretches halfway to its neighbours.
    """
    places = jnp.stack(anchors)
    scales = jnp.stack([x + 0 * low for x in widths])
    scales = jnp.min(scales[None] + jnp.abs(places[None] - places[:, None]), 1)
    places = places.at[1].set(jnp.clip(places[1], places[::2].min(0), places[::2].max(0)))
    ascends = (places[0] <= places[2])[None]
    places, scales = (jnp.where(ascends, x, x[::-1]) for x in (places, scales))
    bounds = jnp.concatenate([low[None], (places[1:] + places[:-1]) / 2, high[None]])
    reach = jnp.stack([bounds[:-1], bounds[1:]]) - places[None]
    size = jnp.abs(reach) / scales[None]
    half = computed_once(jnp.sign(reach) * log(size + jnp.sqrt(size**2 + 1)) / 2)[None]
    nodes, weights = (x[:, None, None, None] for x in _rule(order)[:2])
    offsets, stretch = locate(scales[None, None], half * (1 + nodes))
    found = places[None, None] + offsets, stretch * jnp.abs(half) * weights
    return computed_once(tuple(x.reshape(-1, len(low)) for x in found))


def _log_sum(logs: Array, weights: Array) -> Array:
    logs = computed_once(logs)
    top = computed_once(logs.max(0))
    return top + jnp.log(jnp.sum(computed_once(jnp.exp(logs - top[None]) * weights), 0))

"""A coordinate along μ in which every feature of one dataset's likelihood has a size near 1.

Features sit at the measurements and at the local maxima. Each of these anchors owns the stretch
halfway to its neighbours, where μ = anchor + width × sinh t.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from dubio.fitting.fit import Fit, best_fit
from dubio.fitting.search import local_minima
from dubio.model.likelihood import derivatives, deviance
from dubio.model.terms import Standardised
from dubio.numerics.precision import Array

_SAME_MINIMUM = 1e-2  # in widths


class Landmarks(NamedTuple):
    anchors: Array  # (2N,), ascending
    widths: Array

    def spans(self, reach: Array) -> tuple[Array, Array]:
        """Return each anchor's range of t, where the ends `reach` (2,) beyond the outer anchors."""
        halves = jnp.concatenate([reach[:1], jnp.diff(self.anchors) / 2, reach[1:]])
        return -jnp.arcsinh(halves[:-1] / self.widths), jnp.arcsinh(halves[1:] / self.widths)


def survey(standard: Standardised) -> tuple[Fit, Landmarks]:
    """Return the best fit and the landmarks of one dataset, in the standard units."""
    terms = lax.stop_gradient(standard.terms)
    minima = local_minima(terms)
    best = best_fit(standard, minima)
    minima = jnp.sort(minima)
    gaps = jnp.diff(minima, prepend=-jnp.inf)
    is_new = gaps**2 * derivatives(terms, minima).total_weight > _SAME_MINIMUM**2
    order = jnp.argsort(jnp.where(is_new, deviance(terms, minima), jnp.inf))
    others = minima[order[1 : len(terms.values)]]  # there are N minima at most
    anchors = jnp.sort(jnp.concatenate([terms.values, lax.stop_gradient(best.mu)[None], others]))
    return best, Landmarks(anchors, derivatives(terms, anchors).total_weight ** -0.5)

"""A coordinate along μ in which every feature of one dataset's likelihood has a size near 1.

Features sit at the measurements and at the local maxima. Each of these anchors owns the stretch
halfway to its neighbours, where μ = anchor + width × sinh t.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from dubio.errors import Status
from dubio.fitting.fit import Fit, best_fit
from dubio.fitting.minima import MANY, local_minima
from dubio.fitting.search import lowest
from dubio.model.independent import Independent
from dubio.model.likelihood import derivatives
from dubio.model.terms import Standardised, Terms
from dubio.numerics.precision import Array, is_traced

_SAME_MINIMUM = 1e-2  # in widths
_SPARSE_ANCHORS = 8
_MANY_WHEN_TRACED = 500  # measurements; a trace must compile both surveys


class Landmarks(NamedTuple):
    anchors: Array  # ascending, perhaps with repeats
    widths: Array

    def spans(self, reach: Array) -> tuple[Array, Array]:
        """Return each anchor's range of t, where the ends `reach` (2,) beyond the outer anchors."""
        halves = jnp.concatenate([reach[:1], jnp.diff(self.anchors) / 2, reach[1:]])
        return -jnp.arcsinh(halves[:-1] / self.widths), jnp.arcsinh(halves[1:] / self.widths)


def survey(standard: Standardised) -> tuple[Fit, Landmarks]:
    """Return the best fit and the landmarks of one dataset, in the standard units."""
    terms = lax.stop_gradient(standard.terms)
    minima = local_minima(terms)
    best = best_fit(standard, lowest(*minima))
    places, deviances = lax.sort(tuple(minima))
    gaps = jnp.diff(places, prepend=-jnp.inf)
    is_new = gaps**2 * derivatives(terms, places).total_weight > _SAME_MINIMUM**2
    order = jnp.argsort(jnp.where(is_new, deviances, jnp.inf))
    others = places[order[1 : len(terms.values)]]  # there are N minima at most
    mode = lax.stop_gradient(best.mu)[None]
    others = jnp.where(jnp.isfinite(others), others, mode)
    return best, landmarks_at(terms, jnp.concatenate([terms.values, mode, others]))


def sparse_survey(standard: Standardised) -> tuple[Fit, Landmarks, Array]:
    """Do as `survey` with only the lowest few minima. Also return q at the lowest one left out.

    A measurement with no minimum of its own is then no anchor, so the cost no longer grows as N².
    """
    terms = lax.stop_gradient(standard.terms)
    minima = local_minima(terms)
    best = best_fit(standard, lowest(*minima))
    mode, least = lax.stop_gradient((best.mu, best.deviance))

    def take(state: tuple[Array, Array], _: None) -> Any:
        place, deviances = state
        squares = (minima.places - place) ** 2 * derivatives(terms, place).total_weight
        deviances = jnp.where(squares > _SAME_MINIMUM**2, deviances, jnp.inf)
        index = jnp.nanargmin(deviances)
        return (jnp.where(deviances[index] < jnp.inf, minima.places[index], mode), deviances), place

    (_, left), anchors = lax.scan(take, (mode, minima.deviances), length=_SPARSE_ANCHORS)
    return best, landmarks_at(terms, anchors), jnp.nanmin(left) - least


def sparse_if_enough(
    run: Callable[[bool], Any], model: Independent, status_of: Callable[[Any], Array]
) -> Any:
    """Return `run(is_sparse)`: sparse for many measurements, unless that fails in some row."""
    if model.size <= (_MANY_WHEN_TRACED if is_traced(model) else MANY):
        return run(False)
    found = run(True)
    status = status_of(found)
    has_failed = ((status != Status.CONVERGED) & (status != Status.INVALID_INPUT)).any()
    if is_traced(has_failed):
        return lax.cond(has_failed, lambda: run(False), lambda: found)
    return run(False) if has_failed else found


def landmarks_at(terms: Terms, anchors: Array) -> Landmarks:
    anchors = jnp.sort(anchors)
    return Landmarks(anchors, derivatives(terms, anchors).total_weight ** -0.5)

"""The interval of a likelihood that is profiled over a list of members.

It is the union of the members' own intervals, each at the threshold less its distance from the top.
The threshold is the largest that toys find among several true members, so it covers for each.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import erf

from dubio.errors import InputError, Status
from dubio.fitting.fit import Fit
from dubio.inference.interval import (
    LEVELS_REMEDY,
    Interval,
    is_calibratable,
    not_differentiable,
)
from dubio.inference.thresholds import wilks_threshold
from dubio.model.checks import require, require_choice, require_probability
from dubio.model.independent import Model, with_arguments
from dubio.model.status import downgrade, result_of
from dubio.numerics.precision import Array, as_floats, evaluate, is_traced
from dubio.toys.ensembles import checked_count

MOST_TOYS = 10_000  # for each true member, by default
_PIECES = 8
_TAIL_TOYS = 20
_PRECISION = 0.03  # of the half-width


class Family(NamedTuple):
    """The members come first in each array, and then the batch axes."""

    best: Fit
    heights: Array  # the weighted log-likelihood at each member's best fit
    # From levels (3, members, ...) to each member's pieces (3, members, ..., pieces, 2) and status.
    pieces: Callable[[Array], tuple[Array, Array]]
    toy_ratios: Callable[[Any, int], Array]  # from a key and a count to (toys, true members, ...)
    toys: int


def with_axes_for(model: Model, cl: Any) -> Model:
    """Give the batch as many axes as the levels have. Several levels then share their toys."""
    batch = with_arguments(model, cl=cl)[0].batch_shape
    return model.broadcast_to((1,) * (len(batch) - len(model.batch_shape)) + model.batch_shape)


def profiled_interval(
    family_of: Callable[[Any], Family],
    model: Any,
    cl: Any,
    method: str,
    *,
    key: Any = 0,
    toys: int | None = None,
) -> Interval:
    require_choice("method", method, ("toys", "wilks"))
    cl = as_floats("cl", cl)
    require_probability("cl", cl)
    if method == "wilks":
        family = family_of(model)
        thresholds = evaluate(_analytic, cl, family.best.status)
    else:
        require("cl", cl, is_calibratable(cl), LEVELS_REMEDY)
        family = family_of(not_differentiable(model) if is_traced(model) else model)
        tail = 1.0 if is_traced(cl) else np.min(1 - cl, where=is_calibratable(cl), initial=1.0)
        least = math.ceil(_TAIL_TOYS / tail)
        count = max(family.toys, least) if toys is None else checked_count("toys", toys, 1)
        if count < least:
            raise InputError(f"toys is {count}; this level needs {least:,} at least")
        thresholds = evaluate(_calibrated, family.toy_ratios(key, count), cl)
    levels, is_used = evaluate(_levels, thresholds, family.heights)
    return evaluate(_united, family.best, *family.pieces(levels), is_used, thresholds)


@jax.jit
def _analytic(cl: Array, like: Array) -> Array:
    threshold = jnp.where((cl > 0) & (cl < 1), wilks_threshold(cl), jnp.nan)
    return jnp.broadcast_to(threshold, (3, *jnp.broadcast_shapes(cl.shape, like.shape)))


@jax.jit
def _calibrated(ratios: Array, cl: Array) -> Array:
    """Return the threshold, and those one standard error to either side."""
    count, cl = len(ratios), jnp.broadcast_arrays(cl, ratios[0, 0])[0]
    noise = jnp.sqrt(cl * (1 - cl) / count)
    levels = jnp.stack([cl, cl - noise, cl + noise])[:, None]
    ranks = jnp.clip(jnp.ceil(levels * (count + 1)).astype(int) - 1, 0, count - 1)
    thresholds = jnp.take_along_axis(jnp.sort(ratios, 0), ranks, 0).max(1)  # failures sort last
    is_sound = jnp.isnan(ratios).mean(0).max(0) <= 0.01 * (1 - cl)
    is_sound = is_sound & is_calibratable(cl) & (count * (1 - cl) >= 0.99 * _TAIL_TOYS)
    return jnp.where(is_sound[None], thresholds, jnp.nan)


@jax.jit
def _levels(thresholds: Array, heights: Array) -> tuple[Array, Array]:
    room = thresholds[:, None] - 2 * (heights.max(0, keepdims=True) - heights)[None]
    return erf(jnp.sqrt(jnp.where(room > 1e-9, room, 1.0) / 2)), room > 1e-9


@jax.jit
def _united(best: Fit, pieces: Array, status: Array, is_used: Array, thresholds: Array) -> Interval:
    best = jax.tree.map(lambda x: jnp.broadcast_to(x, thresholds.shape[1:]), best)
    is_piece = is_used[..., None] & ~jnp.isnan(pieces[..., 0])
    low, high, is_piece = (
        jnp.moveaxis(x, 1, -2).reshape(3, *best.mu.shape, -1)
        for x in (pieces[..., 0], pieces[..., 1], is_piece)
    )
    low, high = jnp.where(is_piece, low, jnp.inf), jnp.where(is_piece, high, -jnp.inf)
    lower, upper = low.min(-1), high.max(-1)
    error = jnp.maximum(lower[1] - lower[2], upper[2] - upper[1]) / 2

    order = jnp.argsort(low[0], -1)
    low, high, is_piece = (jnp.take_along_axis(x[0], order, -1) for x in (low, high, is_piece))
    reached = lax.cummax(lax.stop_gradient(high), high.ndim - 1)
    is_first = jnp.concatenate([is_piece[..., :1], low[..., 1:] > reached[..., :-1]], -1) & is_piece
    slots = lax.broadcast_to_rank(jnp.arange(1, _PIECES + 1)[:, None], low.ndim + 1)
    is_own = (jnp.cumsum(is_first, -1)[..., None, :] == slots) & is_piece[..., None, :]
    ends = [jnp.where(is_own, x[..., None, :], -jnp.inf).max(-1) for x in (-low, high)]
    united = jnp.where(is_own.any(-1)[..., None], jnp.stack([-ends[0], ends[1]], -1), jnp.nan)

    own = jnp.where(is_used, status, Status.CONVERGED).max((0, 1))
    status = jnp.where(best.status == Status.CONVERGED, own, best.status)
    status = downgrade(status, jnp.isfinite(thresholds).all(0), Status.INVALID_INPUT)
    status = downgrade(status, jnp.isfinite(upper[0] - lower[0]), Status.NOT_FINITE)
    status = downgrade(status, is_first.sum(-1) <= _PIECES, Status.TOO_MANY_MAXIMA)
    found = result_of(Interval, status, best.mu, lower[0], upper[0], united, error)
    status = downgrade(status, error <= _PRECISION * (upper[0] - lower[0]) / 2, Status.IMPRECISE)
    return Interval(**(vars(found) | {"status": status}))

"""A density along μ times a prior, with the product's own peaks, bounds and tails."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.bayes.line import Line
from dubio.bayes.prior import Prior
from dubio.errors import Status
from dubio.fitting.landmarks import Landmarks
from dubio.model.status import downgrade
from dubio.numerics.precision import Array
from dubio.numerics.roots import bisect

_RUNGS = 64  # of the ladder from the data to the reach
_FINE_RUNGS = 4096  # the same for the prior alone, which is cheap
_PEAKS = 8
_ZOOMS = 26  # each by a factor of 4
_SLOPE_MARGIN = 1e-5  # a measured tail exponent this near a limit counts as on it
_STEEPEST_POLE = -0.99


class _Weighted(NamedTuple):
    density: Any
    prior: Prior
    unit: Array
    bounds: Array
    inside: Array  # a point where the prior is finite
    log_height: Array

    def log_at(self, anchor: Array, offset: Array) -> tuple[Array, Array]:
        log_density, further = self.density.log_at(anchor, offset)
        x, (lower, upper) = anchor + offset, self.bounds
        is_used = (anchor - lower + offset >= 0) & (anchor - upper + offset <= 0)
        is_used &= jnp.isfinite(_log_prior(*lax.stop_gradient((self.prior, self.unit, x))))
        log_prior = _log_prior(self.prior, self.unit, jnp.where(is_used, x, self.inside))
        return jnp.where(is_used, log_density - self.log_height + log_prior, -jnp.inf), further


def _log_prior(prior: Prior, unit: Array, x: Array) -> Array:
    return jax.vmap(prior.log_inside)(x.ravel() * unit).reshape(x.shape)


def _finite_log_prior(prior: Prior, unit: Array, x: Array) -> Array:
    found = _log_prior(prior, unit, x)
    return jnp.where(jnp.isfinite(found), found, -jnp.inf)


def weighted(line: Line, prior: Prior | None) -> Line:
    """Return the line times the prior. Where its density ends, that is a bound too."""
    if prior is None:
        return line
    given = jnp.stack([prior.lower, prior.upper]) / line.unit
    own, fixed, bounds = lax.stop_gradient((line, prior, given))
    status = downgrade(line.status, bounds[0] < bounds[1], Status.INVALID_INPUT)
    points, typical = own.landmarks.anchors, own.landmarks.widths.min()
    if prior.log_density is not None:
        fine = _ladder(own, bounds, _FINE_RUNGS)
        bounds, is_whole = _support(fixed, own.unit, fine, bounds)
        status = downgrade(status, is_whole, Status.INVALID_INPUT)
        alone = functools.partial(_finite_log_prior, fixed, own.unit)
        places, widths = _peaks(alone, jnp.clip(fine, *bounds), typical)
        around = places[None] + widths[None] * jnp.array([-8, -1, 0, 1, 8])[:, None]
        points = jnp.sort(jnp.concatenate([_ladder(own, bounds, _RUNGS), around.ravel()]))
    points = jnp.clip(points, *bounds)
    inside = points[jnp.argmax(jnp.isfinite(_log_prior(fixed, own.unit, points)))]
    product = _Weighted(own.density, fixed, own.unit, bounds, inside, 0 * inside)

    def log_height(x: Array) -> Array:
        return product.log_at(x, jnp.zeros_like(x))[0]

    anchors, widths = own.landmarks
    if prior.log_density is not None:
        peaks = _peaks(log_height, points, typical)
        anchors, widths = map(jnp.concatenate, zip(own.landmarks, peaks, strict=True))
        # An anchor beside a narrow peak owns part of it.
        nearest = peaks.widths[None] + jnp.abs(anchors[:, None] - peaks.anchors[None])
        widths = jnp.minimum(widths, nearest.min(1))
    is_bound = jnp.isfinite(bounds)
    anchors = jnp.concatenate([anchors, jnp.where(is_bound, bounds, anchors[0])])
    anchors, widths = (
        jnp.clip(anchors, *bounds),
        jnp.concatenate([widths, widths[jnp.zeros(2, int)]]),
    )
    # At a bound the density may pile up on any scale, so the panels there start far below all.
    rounding = float(jnp.finfo(anchors.dtype).eps)
    is_at_bound = (anchors == bounds[0]) | (anchors == bounds[1])
    widths, order = jnp.where(is_at_bound, typical * rounding**1.25, widths), jnp.argsort(anchors)
    landmarks, heights = Landmarks(anchors[order], widths[order]), log_height(anchors[None])[0]
    mode = anchors[jnp.argmax(heights)]
    reach = jnp.where(is_bound, 0.0, own.reach + jnp.ptp(anchors) * rounding**-0.3)
    exponents = jnp.where(is_bound, jnp.finfo(reach.dtype).eps ** -2, line.exponents)
    if prior.log_density is not None:
        slopes = _end_slopes(fixed, own.unit, landmarks.anchors, mode, reach, typical)
        exponents -= jnp.where(is_bound, 0.0, jnp.maximum(slopes, -exponents.max() - 1e6))
        exponents -= _SLOPE_MARGIN
        is_proper = ~(is_bound & (slopes < _STEEPEST_POLE)).any()
        status = downgrade(status, is_proper, Status.IMPROPER)
    return line._replace(
        density=_Weighted(line.density, prior, line.unit, bounds, mode, heights.max()),
        mode=mode,
        log_height=line.log_height + heights.max(),
        landmarks=landmarks,
        reach=reach,
        exponents=exponents,
        status=status,
        bounds=jnp.where(bounds == lax.stop_gradient(given), given, bounds),
    )


def _ladder(line: Line, bounds: Array, count: int) -> Array:
    """Return ascending points among the data, and ever further out, that bracket any broad peak."""
    (anchors, widths), fractions = line.landmarks, jnp.linspace(0, 1, count)
    rungs = widths.min() * jnp.sinh(fractions * jnp.arcsinh(line.reach.max() / widths.min()))
    parts = max(count // len(anchors), 4)
    between = anchors[:-1, None] + jnp.diff(anchors)[:, None] * jnp.arange(parts)[None] / parts
    low, high = jnp.clip(anchors[jnp.array([0, -1])], *bounds)
    points = jnp.concatenate([low - rungs[::-1], between.ravel(), high + rungs])
    return lax.cummax(jnp.clip(points, *bounds))


def _support(prior: Prior, unit: Array, points: Array, bounds: Array) -> tuple[Array, Array]:
    """Return where the prior's density ends, and whether it exists everywhere between."""

    def is_positive(x: Array) -> Array:
        return _log_prior(prior, unit, x) > -jnp.inf

    marks, last = is_positive(points), len(points) - 1
    ends = jnp.stack([jnp.argmax(marks), last - jnp.argmax(marks[::-1])])
    outside = points[jnp.clip(ends + jnp.array([-1, 1]), 0, last)]
    found = bisect(is_positive, points[ends], outside)
    is_whole = marks.sum() == ends[1] - ends[0] + 1
    return jnp.where(ends == jnp.array([0, last]), bounds, found), is_whole


def _peaks(log_height: Any, points: Array, typical: Array) -> Landmarks:
    """Zoom in on the highest local maxima, and measure how far each is from a fall of 1."""
    heights, index = log_height(points[None])[0], jnp.arange(len(points))
    is_new = jnp.diff(points, prepend=-jnp.inf) > 0  # a repeated point is no neighbour
    before, later = jnp.maximum(index - 1, 0), jnp.where(is_new, index, len(points) - 1)
    after = lax.cummin(later, reverse=True)[jnp.minimum(index + 1, len(points) - 1)]
    is_peak = is_new & (heights >= heights[before]) & (heights >= heights[after])
    best = lax.top_k(jnp.where(is_peak, heights, -jnp.inf), _PEAKS)[1]
    best = jnp.where(is_peak[best] & (heights[best] > -jnp.inf), best, best[0])
    fractions, lanes = jnp.linspace(0, 1, 5)[:, None], jnp.arange(_PEAKS)

    def zoom(_: Array, trio: Array) -> Array:
        halves = [trio[i][None] + (trio[i + 1] - trio[i])[None] * fractions for i in (0, 1)]
        trials = jnp.concatenate([halves[0][:-1], halves[1]])
        top = jnp.argmax(log_height(trials), 0)[None] + jnp.arange(-1, 2)[:, None]
        return trials[jnp.clip(top, 0, len(trials) - 1), lanes[None]]

    start = points[jnp.stack([before[best], best, after[best]])]
    peaks = lax.fori_loop(0, _ZOOMS, zoom, start)[1]
    steps = (start[2] - start[0] + typical)[None] * 0.25 ** jnp.arange(_ZOOMS)[:, None]
    around = log_height(peaks[None] + jnp.concatenate([steps, -steps, 0 * steps[:1]]))
    is_near = (around[:-1] > around[-1:] - 1).reshape(2, _ZOOMS, _PEAKS).all(0)
    return Landmarks(peaks, steps[jnp.minimum((~is_near).sum(0), _ZOOMS - 1), lanes])


def _end_slopes(
    prior: Prior, unit: Array, anchors: Array, mode: Array, reach: Array, typical: Array
) -> Array:
    """Return the prior's power at each end: of the distance out in a tail, or in from a bound."""
    outer, sides = anchors[jnp.array([0, -1])], jnp.array([-1, 1])
    rounding = float(jnp.finfo(outer.dtype).eps)
    inward = jnp.maximum(typical * rounding**0.7, jnp.abs(outer) * rounding**0.8)
    origin = jnp.where(reach > 0, mode, outer)
    step = outer - origin + sides * jnp.where(reach > 0, reach, -inward)
    near, far = _log_prior(prior, unit, origin[None] + jnp.stack([step, 2 * step]))
    return jnp.where(far > -jnp.inf, (far - near) / jnp.log(2.0), jnp.where(reach > 0, -jnp.inf, 0))

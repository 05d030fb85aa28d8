"""The threshold on q as a function of μ, calibrated by toys.

The threshold is smooth, so it is estimated at knots and interpolated, while q itself stays exact.
Each knot holds bounds on its threshold. Toys go only to knots whose bounds leave the outcome open,
and until every end of the interval is as precise as was asked.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.fitting.landmarks import Landmarks
from dubio.inference.crossings import reach_to, turning_points
from dubio.inference.dataset import Dataset
from dubio.inference.laws import toy_threshold
from dubio.numerics.precision import Array
from dubio.toys.budgets import Budget

_SIGMAS = 3.5  # how many standard errors decide that a knot is in or out

PILOT_TAIL = 40  # the fewest toys expected in the smaller tail


class Calibration(NamedTuple):
    knots: Array
    thresholds: Array
    points: Array  # between these, q crosses the threshold once at most
    ratios: Array  # q at those points
    error: Array  # the largest Monte Carlo error of an end
    is_precise: Array


class _Knots(NamedTuple):
    low: Array
    high: Array
    toys: Array


def calibrate(
    dataset: Dataset, cl: Array, words: Array, precision: Array, levels: int, budget: Budget
) -> Calibration:
    """Return thresholds that fix each end to `precision` times half the interval's length."""
    profile, landmarks, ceiling = dataset.profile, dataset.landmarks, dataset.ceiling(cl)
    reach = reach_to(profile, landmarks, ceiling)
    coordinates, knots = _knots(
        landmarks, reach, 512 if dataset.modes is None else 128, budget.spacing
    )
    turning = turning_points(profile, landmarks, reach)
    points = jnp.sort(jnp.concatenate([jnp.clip(knots, turning[0], turning[-1]), turning]))
    ratios, lengths = jnp.minimum(profile.at(points), 1e30), jnp.diff(points)
    left = jnp.clip(jnp.searchsorted(knots, points, side="right") - 1, 0, len(knots) - 2)
    gaps = knots[left + 1] - knots[left]
    fraction = jnp.clip((points - knots[left]) / jnp.where(gaps > 0, gaps, jnp.inf), 0, 1)
    counted = left + fraction  # in knots, along which q is nearly linear even far out
    has_length = lengths > 1e-4 * gaps[:-1]  # between repeated points, a slope is only rounding

    tail = jnp.minimum(cl, 1 - cl)
    pilot = PILOT_TAIL / tail
    most = jnp.clip(300 / (precision**2 * tail), pilot, jnp.maximum(budget.most, pilot))

    def at_points(per_knot: Array) -> Array:
        return per_knot[left] * (1 - fraction) + per_knot[left + 1] * fraction

    def review(state: _Knots) -> tuple[Array, Array, Array]:
        """Return the toys that each knot needs, the largest error of an end, and its target."""
        surplus = ratios - at_points((state.low + state.high) / 2)
        margin = at_points((state.high - state.low) / 2)
        rise = jnp.abs(jnp.diff(surplus))
        crosses = (surplus[:-1] <= 0) != (surplus[1:] <= 0)
        is_close = jnp.abs(surplus) < margin
        is_open = crosses | ((is_close[:-1] | is_close[1:]) & has_length)
        errors = jnp.maximum(margin[:-1], margin[1:]) / _SIGMAS * lengths / rise
        # Where q runs along the threshold, an end may lie at any of the undecided points.
        before, after = _neighbours(~is_close)
        undecided = (counted[after[1:] - 1] - counted[before[:-1] + 1]) * gaps[:-1]
        errors = jnp.maximum(errors, undecided / (2 * _SIGMAS))
        jumps = _possible_jumps(points, surplus, is_close)
        jumps = jnp.maximum(jumps[:-1], jumps[1:])
        errors = jnp.where(jumps > 0, jumps, errors)
        is_end = crosses & (jumps == 0)
        depth = -jnp.minimum(surplus[:-1], surplus[1:])
        inside = jnp.where(crosses, depth / rise, depth >= 0)
        target = precision * jnp.sum(inside * lengths) / 2

        segment = left[:-1]
        have = jnp.minimum(state.toys[segment], state.toys[segment + 1])
        wanted = have * jnp.clip(1.1 * (errors / target) ** 2, 1.3, 4.0)
        wanted = jnp.minimum(wanted, jnp.where(is_end, most, jnp.minimum(most, budget.most / 16)))
        wanted = jnp.where(have == 0, pilot, jnp.where(errors > target, wanted, 0.0))
        wanted = jnp.where(is_open, wanted, 0.0)
        needs = jnp.zeros_like(knots).at[segment].max(wanted).at[segment + 1].max(wanted)
        return needs, jnp.max(jnp.where(is_end, errors, jumps)), target

    def improve(loop: Any) -> Any:
        state, (needs, _, _) = loop
        knot = jnp.argmin(jnp.where(needs > state.toys, state.toys, jnp.inf))
        earlier = state.toys[knot]
        middle, error, toys = toy_threshold(
            dataset, knots[knot, None], words, cl, earlier, needs[knot], levels, budget
        )
        share = earlier / toys  # of the toys that this knot had before
        half_range = (state.high[knot] - state.low[knot]) / 2
        error = jnp.hypot(share * half_range / _SIGMAS, (1 - share) * error)
        middle = share * (state.low[knot] + half_range) + (1 - share) * middle
        low, high = middle - _SIGMAS * error, middle + _SIGMAS * error
        state = jax.tree.map(lambda old, new: old.at[knot].set(new), state, _Knots(low, high, toys))
        state = _inherited(state, dataset.steepest * coordinates, ceiling)
        return state, review(state)

    def is_unfinished(loop: Any) -> Array:
        state, (needs, _, _) = loop
        return (needs > state.toys).any() & jnp.isfinite(state.high).all()

    zeros = jnp.zeros_like(knots)
    # Any needs will do to begin: the first toys go to the knot nearest the best fit.
    nearest = left[jnp.argmin(ratios)]
    first = zeros.at[nearest].set(pilot), zeros[0], zeros[0]
    state, (_, error, target) = lax.while_loop(
        is_unfinished, improve, (_Knots(zeros, zeros + ceiling, zeros), first)
    )
    thresholds = jnp.where(jnp.isfinite(state.high).all(), (state.low + state.high) / 2, jnp.nan)
    return Calibration(knots, thresholds, points, ratios, error, error <= target)


def _inherited(state: _Knots, coordinates: Array, ceiling: Array) -> _Knots:
    """Give knots without toys the bounds of both their neighbours, widened by the distance."""
    has_toys = state.toys > 0
    before, after = _neighbours(has_toys)
    sides = jnp.where(has_toys[before], before, after), jnp.where(has_toys[after], after, before)
    low, high, places = (x[jnp.stack(sides)] for x in (state.low, state.high, coordinates))
    slack = jnp.exp(jnp.minimum(jnp.abs(places - coordinates[None]).min(0), 30.0))
    high = jnp.minimum(high.max(0) * slack, ceiling)
    low = jnp.clip(low.min(0) / slack, 0.0, high)
    return _Knots(
        jnp.where(has_toys, state.low, low), jnp.where(has_toys, state.high, high), state.toys
    )


def _neighbours(is_marked: Array) -> tuple[Array, Array]:
    """Return the index of the nearest marked entry on each side, or else of the last one there."""
    index = jnp.arange(len(is_marked))
    before = lax.cummax(jnp.where(is_marked, index, 0))
    return before, lax.cummin(jnp.where(is_marked, index, index[-1]), reverse=True)


def _possible_jumps(points: Array, surplus: Array, is_close: Array) -> Array:
    """Return, where a whole piece or gap may or may not exist, the distance to a sure point inside.

    That is so for close points whose nearest decided neighbours are both in, or both out.
    """
    is_in = (surplus <= 0) & ~is_close
    before, after = _neighbours(~is_close)
    distances = [
        jnp.where(is_in[i], jnp.abs(points[i] - points), jnp.inf) for i in _neighbours(is_in)
    ]
    return jnp.where(is_close & (is_in[before] == is_in[after]), jnp.minimum(*distances), 0.0)


def _knots(landmarks: Landmarks, reach: Array, fewest: int, spacing: float) -> tuple[Array, Array]:
    """Return evenly spaced coordinates and their μ. Those not needed repeat the last one."""
    low, high = landmarks.spans(reach)
    ends = jnp.cumsum(high - low)
    count = fewest + 8 * len(ends)
    step = jnp.maximum(ends[-1] / (count - 1), spacing)
    coordinates = jnp.minimum(step * jnp.arange(count), ends[-1])
    owner = jnp.minimum(jnp.searchsorted(ends, coordinates), len(ends) - 1)
    t = coordinates - ends[owner] + high[owner]
    return coordinates, landmarks.anchors[owner] + landmarks.widths[owner] * jnp.sinh(t)

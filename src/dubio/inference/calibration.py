"""The threshold on q as a function of μ, calibrated by toys.

The threshold is smooth, so it is estimated at knots and interpolated, while q itself stays exact.
Each knot holds bounds on its threshold. Toys go only to knots whose bounds leave the outcome open,
and until every end of the interval is as precise as was asked.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from dubio.fitting.landmarks import Landmarks
from dubio.inference.crossings import reach_to, turning_points
from dubio.model.independent import Independent
from dubio.model.likelihood import Profile
from dubio.numerics.batching import on_cpu, rows_within
from dubio.numerics.precision import Array
from dubio.toys.bootstrap import bootstrap_ratios, true_errors

_BINS = 1024
_KNOT_SPACING = 0.2  # in the coordinate of the landmarks
_STEEPEST = 1.0  # a bound on the slope of the threshold's logarithm, in that coordinate
_SIGMAS = 3.5  # how many standard errors decide that a knot is in or out

_PILOT_TAIL = 40  # the fewest toys expected in the smaller tail


class Calibration(NamedTuple):
    knots: Array
    thresholds: Array
    points: Array  # between these, q crosses the threshold once at most
    error: Array  # the largest Monte Carlo error of an end
    is_precise: Array


class _Knots(NamedTuple):
    low: Array
    high: Array
    toys: Array


def calibrate(
    model: Independent,
    profile: Profile,
    landmarks: Landmarks,
    cl: Array,
    words: Array,
    precision: Array,
    levels: int,
) -> Calibration:
    """Return thresholds that fix each end to `precision` times half the interval's length."""
    # q(μ_true) is below the deviance there, whose law is free of the errors. This bounds its tail.
    spread = 1 + 2 * model.eoe.epsilon_squared.max()
    ceiling = 4 * spread * (model.mask.sum() * jnp.log(2.0) - jnp.log1p(-cl))
    reach = reach_to(profile, landmarks, ceiling)
    coordinates, knots = _knots(landmarks, reach)
    turning = turning_points(profile, landmarks, reach)
    points = jnp.sort(jnp.concatenate([jnp.clip(knots, turning[0], turning[-1]), turning]))
    ratios, lengths = profile.at(points), jnp.diff(points)
    left = jnp.clip(jnp.searchsorted(knots, points, side="right") - 1, 0, len(knots) - 2)
    gaps = knots[left + 1] - knots[left]
    fraction = jnp.clip((points - knots[left]) / jnp.where(gaps > 0, gaps, jnp.inf), 0, 1)
    has_length = lengths > 1e-4 * gaps[:-1]  # between repeated points, a slope is only rounding

    tail = jnp.minimum(cl, 1 - cl)
    pilot = _PILOT_TAIL / tail
    most = jnp.clip(300 / (precision**2 * tail), 4 * pilot, _most_toys(model.size))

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
        wanted = jnp.minimum(wanted, jnp.where(is_end, most, most / 16))
        wanted = jnp.where(have == 0, pilot, jnp.where(errors > target, wanted, 0.0))
        wanted = jnp.where(is_open, wanted, 0.0)
        needs = jnp.zeros_like(knots).at[segment].max(wanted).at[segment + 1].max(wanted)
        return needs, jnp.max(jnp.where(is_end, errors, jumps)), target

    def improve(loop: Any) -> Any:
        state, (needs, _, _) = loop
        knot = jnp.argmin(jnp.where(needs > state.toys, state.toys, jnp.inf))
        errors, earlier = true_errors(profile.terms, knots[knot]), state.toys[knot]
        middle, error, toys = _threshold(
            model, errors, words, cl, ceiling, earlier, needs[knot], levels
        )
        share = earlier / toys  # of the toys that this knot had before
        half_range = (state.high[knot] - state.low[knot]) / 2
        error = jnp.hypot(share * half_range / _SIGMAS, (1 - share) * error)
        middle = share * (state.low[knot] + half_range) + (1 - share) * middle
        # Knots that have had no toys inherit bounds, which widen with the distance.
        slack = jnp.exp(jnp.minimum(_STEEPEST * jnp.abs(coordinates - coordinates[knot]), 30.0))
        low, high = middle - _SIGMAS * error, middle + _SIGMAS * error
        is_new, is_this = state.toys == 0, jnp.arange(len(knots)) == knot
        lows = jnp.where(is_new, jnp.maximum(state.low, low / slack), state.low)
        highs = jnp.where(is_new, jnp.minimum(state.high, high * slack), state.high)
        state = _Knots(
            jnp.where(is_this, low, jnp.minimum(lows, highs)),
            jnp.where(is_this, high, jnp.maximum(lows, highs)),
            jnp.where(is_this, toys, state.toys),
        )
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
    return Calibration(knots, thresholds, points, error, error <= target)


def _possible_jumps(points: Array, surplus: Array, is_close: Array) -> Array:
    """Return, where a whole piece or gap may or may not exist, the distance to a sure point inside.

    That is so for close points whose nearest decided neighbours are both in, or both out.
    """

    def neighbours(is_marked: Array) -> tuple[Array, Array]:
        index = jnp.arange(len(points))
        before = lax.cummax(jnp.where(is_marked, index, 0))
        return before, lax.cummin(jnp.where(is_marked, index, len(points) - 1), reverse=True)

    is_in = (surplus <= 0) & ~is_close
    before, after = neighbours(~is_close)
    distances = [
        jnp.where(is_in[i], jnp.abs(points[i] - points), jnp.inf) for i in neighbours(is_in)
    ]
    return jnp.where(is_close & (is_in[before] == is_in[after]), jnp.minimum(*distances), 0.0)


def _most_toys(size: int) -> float:
    """Return a limit on the toys at one knot. A toy's cost grows as N²."""
    return max(2**24 * min(1.0, (16 / size) ** 2), 2**20)


def _knots(landmarks: Landmarks, reach: Array) -> tuple[Array, Array]:
    """Return evenly spaced coordinates and their μ. Those not needed repeat the last one."""
    low, high = landmarks.spans(reach)
    ends = jnp.cumsum(high - low)
    count = 512 + 8 * len(ends)
    spacing = jnp.maximum(ends[-1] / (count - 1), _KNOT_SPACING)
    coordinates = jnp.minimum(spacing * jnp.arange(count), ends[-1])
    owner = jnp.minimum(jnp.searchsorted(ends, coordinates), len(ends) - 1)
    t = coordinates - ends[owner] + high[owner]
    return coordinates, landmarks.anchors[owner] + landmarks.widths[owner] * jnp.sinh(t)


def _threshold(
    model: Independent,
    errors: Array,
    words: Array,
    cl: Array,
    ceiling: Array,
    earlier: Array,
    toys: Array,
    levels: int,
) -> tuple[Array, Array, Array]:
    """Draw toys from `earlier` up to `toys`. Return their threshold, its error, and the total.

    With F₁ and F₂ the laws of the two levels, the fast double bootstrap puts it at the level
    F₂(F₁⁻¹(cl)) of the first. Histograms of √q keep the memory fixed.
    """
    block = 392 if on_cpu() else rows_within(2**19, model.size)
    first = jnp.round(earlier / block).astype(jnp.uint32)
    last = jnp.maximum(jnp.ceil(toys / block).astype(jnp.uint32), first + 1)
    rows = jnp.arange(levels)[:, None]

    def add_block(index: Array, counts: Array) -> Array:
        indices = index * block + jnp.arange(block, dtype=jnp.uint32)
        ratios = bootstrap_ratios(model, errors, words, indices, levels)
        bins = jnp.minimum(jnp.sqrt(ratios / ceiling) * _BINS, _BINS - 1)
        return counts.at[rows, jnp.where(jnp.isnan(bins), _BINS, bins).astype(int)].add(1)

    counts = lax.fori_loop(first, last, add_block, jnp.zeros((levels, _BINS + 1), jnp.int32))
    used = (last - first).astype(cl.dtype) * block
    laws = jnp.pad(jnp.cumsum(counts[:, :-1], 1), ((0, 0), (1, 0))).astype(cl.dtype)
    laws = laws / laws[:, -1:]
    edges = jnp.linspace(0, 1, _BINS + 1)

    def quantile(level: Array) -> Array:
        level = jnp.clip(level, 0.5 / used, 1 - 0.5 / used)
        above = jnp.sum(laws[0][None] < level[:, None], 1)
        low, high = laws[0, above - 1], laws[0, above]
        return (above - 1 + (level - low) / (high - low)) / _BINS

    level = jnp.interp(quantile(cl[None])[0], edges, laws[-1])
    tail = jnp.minimum(jnp.maximum(level * (1 - level), cl * (1 - cl)), 0.25)
    # The level's variance measures up to 2.2 times a binomial's at N = 10, and 3.2 times at N = 80.
    noise = jnp.sqrt(jnp.where(model.mask.sum() <= 16, 3, 4) * tail / used)
    low, middle, high = ceiling * quantile(level + 2 * noise * jnp.array([-1, 0, 1])) ** 2
    has_failed = counts[:, -1].max() > 1e-3 * tail * used
    return jnp.where(has_failed, jnp.nan, middle), (high - low) / 4, earlier + used

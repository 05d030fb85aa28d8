"""Before sampling: find the posterior's modes, give them charts, and see that it is proper."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.bayes.proposals import resample
from dubio.numerics.matrices import diagonal, inner, times, with_diagonal_added
from dubio.numerics.precision import Array
from dubio.sampling.charts import Charts, cholesky_factors
from dubio.sampling.climbing import Step, climb, damped_inverse, distinct, is_degenerate
from dubio.sampling.targets import Local, Target

CHARTS = 16
_SAME_MODE = 4.0  # a squared distance, in widths
_LEAST_MASS = 1e-8  # of a mode that gets a chart, as the masses are only rough
_MOST_MASS_LEFT_OUT = 0.01
_OCTAVES = (-20, 25)  # of the distance along a ray, in widths
_FAR_MASS = 1e-3  # in the farthest octave
_REPEATS = 4
_PLATEAU_WIDTH = 100.0  # times that of the highest mode
_PLATEAU_DEPTH = 12.0  # in the log density
_SHELVES = 6  # the most that get charts
_SHELF_DISTANCES = 3.0 ** np.arange(1, 15)  # in widths
_LEAST_SHELF = 1e-5  # of the modes' mass


class Peaks(NamedTuple):
    """They are on the last axis, from the most massive."""

    centres: Array
    local: Local
    factors: Array  # of the covariance of μ's coordinates
    exists: Array

    @property
    def log_masses(self) -> Array:
        found = _log_masses(self.local, self.factors)
        return jax.nn.log_softmax(jnp.where(self.exists, found, -jnp.inf))

    @property
    def are_all(self) -> Array:
        return ~(self.log_masses[-1] > np.log(_MOST_MASS_LEFT_OUT).item())


def _log_masses(local: Local, factors: Array) -> Array:
    """Return Laplace's approximation."""
    volumes = jnp.log(diagonal(factors)).sum(0) - jnp.log(local.shapes).sum(0) / 2
    return local.log_density + volumes


def _importance(log_masses: Array, log_heights: Array) -> Array:
    """A high mode counts even if a plateau, whose mass is only a guess, seems to outweigh it."""
    return jnp.maximum(jax.nn.log_softmax(log_masses), log_heights - log_heights.max() - 5)


def _climbed(target: Target, starts: Array, is_free: Array) -> Array:
    """Return the tops above the starts, where only some of μ's coordinates (P, J) may move."""
    count = len(is_free)

    def step_at(points: Array, damping: Array) -> Step:
        local = target(points)
        information = jnp.where(is_free[:, None] & is_free[None], local.information, 0.0)
        gradient = jnp.where(is_free, local.gradient[:count], 0.0)
        move = times(damped_inverse(information, damping), gradient)
        move = jnp.concatenate([move, (local.updated - points[count:]) / (1 + damping[None])])
        return Step(-2 * local.log_density, move, jnp.abs(move * local.gradient).sum(0))

    return climb(step_at, starts, 1e-4, 100).move


def find_modes(target: Target, starts: Array, count: int, skips_plateaus: Array) -> Peaks:
    """Climb from the starts (P + K, J), where P is `count`.

    Most curves have a limit in which a parameter stops mattering. If that lies far below the peak,
    and no prior closes it off, it is left out.
    """
    ends = _climbed(target, starts, jnp.ones((count, starts.shape[1]), bool))
    local = target(ends)
    factors = cholesky_factors(damped_inverse(local.information, 0.0))

    def is_near(index: Array) -> Array:
        gaps = ends - ends[:, index, None]
        along = (gaps[:count] * (local.information[..., index] @ gaps[:count])).sum(0)
        scales = (local.shapes[:, index, None] * gaps[count:] ** 2).max(0, initial=0.0)
        return along + scales < _SAME_MODE

    log_masses, widths = _log_masses(local, factors), jnp.abs(factors).max(1)
    heights = jnp.where(jnp.isfinite(local.log_density), local.log_density, -jnp.inf)
    is_plateau = ~(widths < _PLATEAU_WIDTH * widths[:, jnp.argmax(heights), None]).all(0)
    is_plateau |= (diagonal(local.information) == 0).any(0)
    is_skipped = skips_plateaus & is_plateau & (heights < heights.max() - _PLATEAU_DEPTH)
    is_kept = jnp.isfinite(log_masses) & ~is_skipped
    ranks = -_importance(*(jnp.where(is_kept, x, -jnp.inf) for x in (log_masses, heights)))
    lanes, exists = distinct(ranks, is_near, CHARTS)
    local = jax.tree.map(lambda x: x[..., lanes], local)
    return Peaks(ends[:, lanes], local, factors[..., lanes], exists)


def probed(target: Target, modes: Peaks, is_linear: bool) -> tuple[Peaks, Array]:
    """Follow rays from the modes. Return the widths found, and whether the posterior is proper.

    It is not if the mass in an octave of distance stays large and does not fall, if parameters can
    stand in for each other, or if the step from the best mode to another can be repeated.
    """
    count, centres, peaks = len(modes.factors), modes.centres, modes.local.log_density
    rays = jnp.stack([modes.factors, -modes.factors], 1)  # (P, 2, P, C)
    rays = jnp.pad(rays, [(0, len(centres) - count), (0, 0), (0, 0), (0, 0)])
    gaps = (centres - centres[:, :1])[:count]
    # The whole step, and its part along each axis.
    steps = (
        jnp.stack([jnp.ones((count, count)), jnp.eye(count)], 1)[..., None] * gaps[:, None, None]
    )
    beyond = centres[:, :1, None, None] + _REPEATS * jnp.zeros_like(rays).at[:count].set(steps)

    def falls_at(distance: Array) -> Array:
        points = jnp.where(distance > 0, centres[:, None, None] + distance * rays, beyond)
        heights = target(points.reshape(len(centres), -1)).log_density
        return peaks[None, None] - heights.reshape(rays.shape[1:])

    distances = 2.0 ** jnp.arange(*_OCTAVES, dtype=centres.dtype)
    falls = lax.map(falls_at, jnp.append(distances, 0.0))
    falls, repeated = jnp.where(jnp.isnan(falls[:-1]), jnp.inf, falls[:-1]), falls[-1]
    is_out = falls.min(1) > 0.3
    widths = jnp.where(is_out.any(0), distances[jnp.argmax(is_out, 0)], 1.0)

    # Where a density is infinite, as on a bound, a ray ends at its last finite point.
    masses = jnp.log(distances[:, None, None] / widths[None, None, :, 0]) - falls[..., 0]
    is_reached = jnp.cumsum(masses == jnp.inf, 0) == 0
    last = jnp.maximum(is_reached.sum(0, keepdims=True) - 1, 1)
    far, nearer = (jnp.take_along_axis(masses, last - i, 0) for i in (0, 1))
    is_endless = ((far > np.log(_FAR_MASS).item()) & (far > nearer - 1e-3)).any()
    is_twin = modes.exists & (jnp.abs(peaks - peaks[0]) < 0.01)
    is_long = (jnp.abs(gaps) > 5 * jnp.abs(modes.factors[..., 0]).max(1, keepdims=True))[None]
    is_long = jnp.concatenate([is_long.any(1, keepdims=True).repeat(count, 1), is_long])
    is_endless |= (is_twin[None, None] & is_long & (jnp.abs(repeated) < 0.1)).any()
    if not is_linear:
        is_endless |= is_degenerate(modes.local.information[..., :1])[0]
    return modes._replace(factors=modes.factors * widths[None]), ~is_endless


def with_shelves(target: Target, modes: Peaks, skips_plateaus: Array) -> Peaks:
    """Put in the spare places the far stretches that hold mass without having a peak.

    Each coordinate in turn is held ever further from the best mode, while the others climb.
    """
    count, best = len(modes.factors), modes.centres[:, :1]
    distances = np.concatenate([_SHELF_DISTANCES, -_SHELF_DISTANCES])
    is_held = np.repeat(np.eye(count, dtype=bool), len(distances), 1)
    steps = jnp.asarray(is_held * np.tile(distances, count), best.dtype)
    steps *= jnp.linalg.norm(modes.factors[..., 0], axis=1, keepdims=True)
    starts = best + jnp.pad(steps, [(0, len(best) - count), (0, 0)])
    ends = _climbed(target, starts, jnp.asarray(~is_held))
    local = target(ends)
    stiffness = jnp.where(is_held, 4 / jnp.where(is_held, steps, 1.0) ** 2, 0.0)
    factors = cholesky_factors(
        damped_inverse(with_diagonal_added(local.information, stiffness), 0.0)
    )

    own = jnp.where(modes.exists, _log_masses(modes.local, modes.factors), -jnp.inf)
    log_masses = _log_masses(local, factors) - jax.nn.logsumexp(own)
    is_low = local.log_density < modes.local.log_density.max() - _PLATEAU_DEPTH
    is_kept = (log_masses > np.log(_LEAST_SHELF).item()) & ~(skips_plateaus & is_low)
    is_kept &= jnp.isfinite(log_masses)  # a prior may be infinite on its bound
    chosen = jnp.argsort(jnp.where(is_kept, -log_masses, jnp.inf))[:_SHELVES]
    ranks = jnp.arange(CHARTS) - modes.exists.sum()
    lanes = chosen[jnp.clip(ranks, 0, _SHELVES - 1)]
    is_shelf = (ranks >= 0) & (ranks < _SHELVES) & is_kept[lanes]
    return jax.tree.map(
        lambda new, old: jnp.where(lax.broadcast_to_rank(is_shelf, old.ndim), new[..., lanes], old),
        Peaks(ends, local, factors, is_kept),
        modes,
    )


def charts_for(modes: Peaks, freedom: Array) -> Charts:
    """Give each mode a chart, and the massive ones further charts that can adapt to their shape.

    μ's coordinates are expected to have about the tails of Student's t with this `freedom`.
    """
    size, count = len(modes.centres), len(modes.factors)
    log_masses, slots = modes.log_masses, jnp.arange(CHARTS)
    importance = _importance(log_masses, jnp.where(modes.exists, modes.local.log_density, -jnp.inf))
    order, needed = jnp.argsort(-importance), jnp.sum(importance > np.log(_LEAST_MASS).item())
    is_own = slots < needed
    shuffled = np.random.default_rng(0).permutation(CHARTS)
    owners = jnp.where(is_own, order, resample(log_masses / 2, CHARTS)[shuffled])
    is_used = slots < needed + 2 + 120 // size  # many dimensions need many draws for each chart
    siblings = ((owners[:, None] == owners[None]) & is_used[None]).sum(1)
    shares = jnp.where(is_used, jnp.exp(log_masses[owners]) / siblings + 1e-9, 0.0)

    shapes, factors = modes.local.shapes[:, owners], modes.factors[..., owners]
    growth = jnp.where(is_own, 1.0, jnp.asarray(np.resize([2.0, 1.0, 4.0, 0.8], CHARTS), float))
    turned = (factors * growth[None, None] ** (1 / count)).swapaxes(0, 1)
    # The median, width and skew of the logarithm of an inverse gamma variate.
    medians = modes.centres[:, owners].at[count:].add(0.37 / shapes)
    widths = lax.rsqrt(shapes) * jnp.sqrt(1 + 0.4 / shapes)
    stretches = jnp.clip(0.38 * lax.rsqrt(shapes), 0.05, 0.55)
    stretch = jnp.clip(1.2 * lax.rsqrt(jnp.maximum(freedom, 0.1)), 0.05, 3.0)
    stretches = jnp.concatenate([jnp.full((count, CHARTS), stretch, shapes.dtype), stretches])
    charts = Charts.of(shares, medians, inner(turned, turned), widths, stretches)
    nudges = np.random.default_rng(1).normal(0, size**-0.5, (size, CHARTS))
    return charts._replace(centres=charts.points(~is_own[None] * jnp.asarray(nudges, shapes.dtype)))

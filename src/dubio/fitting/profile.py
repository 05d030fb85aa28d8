"""The likelihood ratio of one correlated dataset, as a function of its last parameters."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.fitting.scales import PROFILE, Minima, is_resolved, search, stationary
from dubio.model.solution import solve_at
from dubio.model.system import System, held_at
from dubio.numerics.precision import Array

_POINTS = 16  # at a time; one shape lets XLA reuse the compiled search wherever it is called
_FARTHEST = 1e4  # widths; a source inflated much further leaves V too near singular
_SAME_MINIMUM = 1e-2  # in widths


class Held(NamedTuple):
    """The best scales with the last parameters held, for each point on the last axis."""

    log_scales: Array
    ratios: Array  # infinite where the fit cannot be trusted
    scores: Array  # (tested, points): −½ the gradient of q


class CorrelatedProfile(NamedTuple):
    system: System  # centred, with one row
    least: Array  # the deviance at the best fit
    hint: Array  # its ln τ

    def held(self, points: Array) -> Held:
        """Return the fits at `points` of shape (tested, points), without derivatives."""
        points, count = lax.stop_gradient(points), points.shape[-1]
        is_new = jnp.concatenate([jnp.ones(1, bool), (points[:, 1:] != points[:, :-1]).any(0)])
        skipped = jnp.where(is_new[None], points, jnp.nan)  # a search gives up on NaN at once
        padded = jnp.pad(skipped, ((0, 0), (0, -count % _POINTS)), constant_values=jnp.nan)
        parts = padded.reshape(len(points), -1, _POINTS).swapaxes(0, 1)
        found = lax.map(jax.tree_util.Partial(_held, lax.stop_gradient(self)), parts)
        first = lax.cummax(jnp.where(is_new, jnp.arange(count), 0))
        return jax.tree.map(lambda x: x[first // _POINTS, ..., first % _POINTS].T, found)

    def at(self, mu: Array) -> Array:
        """Return q, with its first derivative by `mu` and no other."""
        points = mu if mu.ndim == 2 else mu[None]
        found = self.held(points)
        return found.ratios - 2 * (found.scores * (points - lax.stop_gradient(points))).sum(0)

    def exactly_at(self, mu: Array) -> Array:
        """Return q, with every derivative."""
        points = mu if mu.ndim == 2 else mu[None]
        system = held_at(self.system, points)
        return (
            solve_at(system, stationary(system, self.held(points).log_scales)).deviance - self.least
        )

    def score(self, mu: Array) -> Array:
        return self.held(mu[None]).scores[0]

    @property
    def farthest(self) -> float:
        return _FARTHEST if self.system.matrices is not None else jnp.inf


@jax.jit
def _held(profile: CorrelatedProfile, points: Array) -> Held:
    system = held_at(profile.system, points)
    best = search(system, PROFILE, profile.hint).best()
    solution = solve_at(system, best.log_scales)
    scores = (profile.system.rows.design[:, -len(points) :] * solution.alpha[:, None]).sum(0)
    is_good = best.is_settled & is_resolved(solution)
    ratios = jnp.where(is_good, best.deviances - profile.least, jnp.inf)
    return Held(best.log_scales, ratios, jnp.where(is_good[None], scores, 0.0))


class Modes(NamedTuple):
    """The lowest distinct minima, from the best on. Those that do not exist repeat the best."""

    places: Array  # (tested, modes)
    covariances: Array  # (tested, tested, modes), at the fitted scales
    deviances: Array
    exists: Array


def distinct_modes(system: System, minima: Minima, tested: int, count: int) -> Modes:
    """Return the modes among the minima of one dataset, as seen in its last parameters."""
    solution = solve_at(lax.stop_gradient(system), minima.log_scales[..., 0].T)
    places, covariances = solution.beta[-tested:], solution.beta_covariance[-tested:, -tested:]
    deviances = jnp.where(minima.is_settled, minima.deviances, jnp.inf)[:, 0]
    variances = covariances.diagonal(0, 0, 1).T

    def take_lowest(left: Array, _: None) -> Any:
        index = jnp.argmin(left)
        is_same = (places - places[:, index, None]) ** 2 <= _SAME_MINIMUM**2 * variances[
            :, index, None
        ]
        return jnp.where(is_same.all(0), jnp.inf, left), (index, jnp.isfinite(left[index]))

    indices, exists = lax.scan(take_lowest, deviances, length=count)[1]
    indices = jnp.where(exists, indices, indices[0])
    return Modes(places[:, indices], covariances[..., indices], deviances[indices], exists)

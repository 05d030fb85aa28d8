"""Hamiltonian chains that bounce off flat walls (Neal, arXiv:1206.1901, section 5.1).

A reflection keeps the energy and the volume, so the bounds are exact. A sampler that only sees a
density of zero outside them rejects nearly every trajectory, and gives bands far too narrow.
Walls need straight drifts, where `sampling.moves` turns on circles, so the leapfrog is its own.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.numerics.batching import tuned_jit
from dubio.numerics.matrices import by_lane
from dubio.numerics.precision import Array, float64_scope
from dubio.sampling.metropolis import DIVERGENT, acceptance

WINDOW = 25  # draws between adaptations
_ACCEPTANCE = 0.75
_DURATION = 2.0  # of a trajectory, where the posterior has a width of 1
_FIRST_STEP, _LONGEST_STEP = 0.1, 0.5
_MOST_STEPS = 24
_MOST_BOUNCES = 64  # in one step; a trajectory with more is rejected, as its reverse would be


class Point(NamedTuple):
    """The chains are on the last axis."""

    position: Array
    log_density: Array
    gradient: Array
    extras: Any


class Walls(NamedTuple):
    """lower ≤ rows @ x ≤ upper, for the first coordinates x."""

    rows: Array
    lower: float
    upper: float


Density = Callable[[Any, Array], Point]


def windows(
    density: Density,
    data: Any,
    walls: Walls,
    starts: np.ndarray,
    covariance: np.ndarray,
    warmup: int,
    rng: np.random.Generator,
) -> Iterator[tuple[Point, np.ndarray]]:
    """Yield `WINDOW` draws at a time, without end, and which of them followed a divergence.

    The `starts` lie within the walls. The step and the covariance adapt only in the warm-up.
    """
    with float64_scope():
        point = jax.eval_shape(density, data, starts)
    point = jax.tree.map(lambda x: np.zeros(x.shape), point)._replace(position=starts)
    point.log_density[:] = -np.inf
    warm, step, shape = -(-warmup // WINDOW), _FIRST_STEP, (WINDOW, starts.shape[1])
    for index in itertools.count():
        steps = step * rng.uniform(0.4, 1.6, shape)
        if index == 0:
            steps[0] = 0.0  # which evaluates the starts
        noise = rng.standard_normal((WINDOW, *starts.shape)), steps, rng.exponential(size=shape)
        count = min(round(_DURATION / step), _MOST_STEPS)
        with float64_scope():
            arguments = data, walls, np.linalg.cholesky(covariance), count, point, noise
            found, errors = jax.tree.map(np.asarray, _compiled(density)(*arguments))
        point = jax.tree.map(lambda x: x[-1], found)
        if index >= warm:
            yield found, errors > DIVERGENT
            continue
        step = min(step * np.exp(2.5 * (acceptance(errors) - _ACCEPTANCE)), _LONGEST_STEP)
        if index < warm - 2:
            memory = 0.01 if index < warm // 2 else 0.5
            covariance = memory * covariance + (1 - memory) * np.cov(np.hstack(found.position))


@functools.cache
def _compiled(density: Density) -> Callable[..., Any]:
    return tuned_jit(functools.partial(_window, density))


def _window(
    density: Density, data: Any, walls: Walls, factor: Array, count: Array, start: Point, noise: Any
) -> tuple[Point, Array]:
    """Return the point after each trajectory, and the rise in energy that it proposed."""

    def trajectory(point: Point, noise: Any) -> tuple[Point, tuple[Point, Array]]:
        first, step, allowance = noise

        def leap(_: Array, carried: Any) -> Any:
            here, momentum, is_lost = carried
            momentum += step[None] / 2 * (factor.T @ here.gradient)
            position, momentum, left = _drifted(walls, factor, here.position, momentum, step)
            there = density(data, position)
            momentum += step[None] / 2 * (factor.T @ there.gradient)
            return there, momentum, is_lost | (left > 0)

        new, last, is_lost = lax.fori_loop(0, count, leap, (point, first, step < 0))
        error = (last**2 - first**2).sum(0) / 2 - new.log_density + point.log_density
        error = jnp.where(is_lost | jnp.isnan(error), jnp.inf, error)
        point = by_lane(error < allowance, new, point)
        return point, (point, error)

    return lax.scan(trajectory, start, noise)[1]


def _drifted(
    walls: Walls, factor: Array, position: Array, momentum: Array, time: Array
) -> tuple[Array, Array, Array]:
    """Move in straight lines from wall to wall, and also return any time that is left."""
    size = walls.rows.shape[1]
    normals = walls.rows @ factor[:size]

    def to_next_wall(carried: Any) -> Any:
        position, momentum, left, bounces = carried
        velocity = factor @ momentum
        heights, speeds = walls.rows @ position[:size], walls.rows @ velocity[:size]
        gaps = jnp.where(speeds > 0, walls.upper - heights, heights - walls.lower)
        times = jnp.maximum(gaps, 0.0) / jnp.abs(speeds)
        normal, taken = normals[times.argmin(0)].T, jnp.minimum(times.min(0), left)
        push = jnp.where(taken < left, 2 * (normal * momentum).sum(0) / (normal**2).sum(0), 0.0)
        position += taken[None] * velocity
        return position, momentum - push[None] * normal, left - taken, bounces + 1

    def is_moving(carried: Any) -> Array:
        return (carried[2] > 0).any() & (carried[3] < _MOST_BOUNCES)

    return lax.while_loop(is_moving, to_next_wall, (position, momentum, time, 0))[:3]

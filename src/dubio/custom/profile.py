"""The profile of a curve's likelihood along one parameter, and where it crosses a threshold."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.custom.curve import Curve
from dubio.custom.maxima import KEPT, Maxima
from dubio.custom.problem import Problem, problem_of, stationary
from dubio.fitting.scales import PROFILE, search
from dubio.model.system import System
from dubio.numerics.precision import Array
from dubio.numerics.roots import bisect, implicit_root

_REACH = 10.0  # the table spans sinh of this, in widths
WALL = 1e6  # q beyond the table, and where there is no likelihood
_RELEVANT = 60.0  # a q that no threshold reaches
_MOST_PASSES = 60


class Table(NamedTuple):
    """The profile at ascending nodes, which include every maximum."""

    nodes: Array
    ratios: Array  # q
    points: Array  # (P + K, nodes)
    least: Array  # the objective at the best fit

    @property
    def farthest(self) -> float:
        return jnp.inf

    def at(self, mu: Array) -> Array:
        wall = WALL**0.5
        return jnp.interp(mu, self.nodes, jnp.sqrt(jnp.maximum(self.ratios, 0.0)), wall, wall) ** 2

    def score(self, mu: Array) -> Array:
        above = jnp.clip(jnp.searchsorted(self.nodes, mu), 1, len(self.nodes) - 1)
        return self.ratios[above - 1] - self.ratios[above]

    @property
    def has_best_fit(self) -> Array:
        """Whether it found nothing higher than the fit did."""
        return self.ratios.min() > -0.01


def holding(problem: Problem, index: Array) -> Problem:
    return problem._replace(is_free=jnp.arange(problem.parameter_count) != index)


@jax.default_matmul_precision("highest")
def tabulate(system: System, curve: Curve, maxima: Maxima, index: Array) -> Table:
    """Climb at each node from every maximum, from the linear model's, and from its neighbours."""
    system, curve, maxima = lax.stop_gradient((system, curve, maxima))
    problem = holding(problem_of(system, curve)[0], index)
    nodes = _nodes(maxima, index, problem.linearised(maxima.points[:, :1]).is_large)
    seeds = jnp.sum(maxima.rises[:KEPT] < _RELEVANT)
    least = problem.at(maxima.points[:, :1]).objective[0]

    def searched(points: Array) -> Array:
        log_scales = search(problem.linearised(points), PROFILE).best().log_scales
        return points.at[problem.parameter_count :].set(log_scales)

    def one_pass(state: Any) -> Any:
        points, objectives, calm, age = state
        turn = age - seeds
        starts = lax.switch(
            jnp.where(turn < 0, 0, jnp.where(turn % 9 == 0, 1, 2)),
            [
                lambda: jnp.broadcast_to(maxima.points[:, age, None], points.shape),
                lambda: searched(points),
                lambda: jnp.roll(points, 1 - 2 * (turn % 2), 1),
            ],
        )
        ends = problem.climbed(starts.at[index].set(nodes), 1e-7, 60)
        has_gained = (ends.deviance < jnp.minimum(objectives - 1e-3, least + _RELEVANT)).any()
        points = jnp.where((ends.deviance < objectives)[None] | (age == 0), ends.move, points)
        calm = jnp.where(has_gained | (turn <= 0), 0, calm + 1)
        return points, jnp.minimum(objectives, ends.deviance), calm, age + 1

    blank = jnp.zeros((len(maxima.points), len(nodes)), nodes.dtype)
    points, objectives, _, _ = lax.while_loop(
        lambda state: (state[2] < 2) & (state[3] < _MOST_PASSES),
        one_pass,
        (blank, jnp.full_like(nodes, jnp.inf), 0, 0),
    )
    return Table(nodes, jnp.minimum(objectives - least, WALL), points, least)


def _nodes(maxima: Maxima, index: Array, is_large: bool) -> Array:
    """Return many around the best fit, and a few around each other maximum."""
    places, widths = maxima.along(index)
    even = np.linspace(-1, 1, 41 if is_large else 145)
    main = jnp.asarray(np.sinh(_REACH * (even + 3 * even**3) / 4), places.dtype)
    few = jnp.asarray(np.sinh(np.linspace(-2, 2, 3 if is_large else 13)), places.dtype)
    others = places[1:, None] + widths[1:, None] * few[None]
    return jnp.sort(jnp.concatenate([places[0] + widths[0] * main, others.ravel()]))


def ends_of(
    problem: Problem, table: Table, index: Array, knots: Array, thresholds: Array, least: Array
) -> tuple[Array, Array]:
    """Return the ends (2 × KEPT,) of the set where q is below a threshold, and their number.

    Those beyond that number repeat the last. An end beyond the table is infinite, and one whose
    climb stalled is NaN. `least` is the deviance at the best fit.
    """
    problem = holding(problem, index)
    fixed, levels = lax.stop_gradient((problem, thresholds))
    is_inside = jnp.pad(table.ratios <= jnp.interp(table.nodes, knots, levels), 1)
    changes = is_inside[1:] != is_inside[:-1]
    count = changes.sum()
    slots = jnp.minimum(jnp.arange(2 * KEPT), count - 1)
    cells = jnp.argmax(jnp.cumsum(changes)[None] > slots[:, None], 1)
    is_upper = slots % 2 == 1
    inner, outer = cells - is_upper, cells - ~is_upper
    is_open = (outer < 0) | (outer >= len(table.nodes))
    outer = jnp.where(is_open, inner, outer)
    starts = table.points[:, jnp.concatenate([inner, outer])]

    def held_at(mu: Array) -> tuple[Array, Array]:
        found = fixed.climbed(starts.at[index].set(jnp.tile(mu, 2)), 1e-11, 60)
        objectives, points = found.deviance.reshape(2, -1), jnp.split(found.move, 2, 1)
        return objectives.min(0), jnp.where((objectives[0] <= objectives[1])[None], *points)

    def is_below(mu: Array) -> Array:
        return held_at(mu)[0] - table.least <= jnp.interp(mu, knots, levels)

    def surplus(mu: Array, moved: tuple[Problem, Array, Array, Array, Array]) -> Array:
        """Return q less the threshold. It only gives the ends their derivatives."""
        problem, threshold, least, points, index = moved

        def deviance(end: tuple[Array, Array]) -> Array:
            held = end[1][: problem.parameter_count].at[index].set(end[0])
            point = stationary(problem, held[:, None], end[1][:, None])
            return problem.at(point).solution.deviance[0]

        return lax.map(deviance, (mu, points.T)) - least - threshold

    ends = bisect(is_below, table.nodes[inner], table.nodes[outer], 32)
    objectives, points = held_at(ends)
    is_blocked = fixed.is_blocked(points) & (objectives < jnp.inf) & ~is_open
    ends = implicit_root(surplus, ends, (problem, thresholds[0], least, points, index))
    ends = jnp.where(is_blocked, jnp.nan, ends)
    return jnp.where(is_open, jnp.where(is_upper, jnp.inf, -jnp.inf), ends), count

"""The search for the maxima of a curve's likelihood.

Many starts first take cheap Gauss-Newton steps together. An optax optimizer then takes each
distinct end to its maximum, and Newton's method gives the highest its last digits.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.custom.curve import Curve
from dubio.custom.problem import Problem, newton, problem_of, stationary
from dubio.errors import Status
from dubio.fitting.scales import THOROUGH, is_resolved, search
from dubio.model.solution import solve_at
from dubio.model.status import downgrade
from dubio.model.system import System, diagonal_of
from dubio.numerics.matrices import diagonal, inner
from dubio.numerics.precision import Array
from dubio.sampling.charts import cholesky_factors
from dubio.sampling.climbing import Step, damped_inverse, distinct, is_degenerate

KEPT = 8  # distinct maxima
_SCATTERED = 40
_PATTERNS = 16  # of inflated errors, from the linearised model
_ROUNDS = 6
_SAME = 0.05  # a squared distance between predictions, in their errors
_NEARNESS = 0.01  # in the deviance: of equal predictions, that nearest the start is kept
_NEWTON_STEPS = 3
_PLATEAU_WIDTH = 1e4  # times that of the highest maximum


class Optimizer(NamedTuple):
    transformation: Any  # optax's; None for L-BFGS
    steps: int


class Maxima(NamedTuple):
    """The highest comes first. One that does not exist repeats it, with an infinite rise."""

    points: Array  # (P + K, KEPT + 1)
    rises: Array  # of the deviance
    widths: Array  # (P, KEPT + 1)
    deviance: Array
    status: Array
    is_isolated: Array  # whether the highest fixes every free parameter

    def along(self, index: Array) -> tuple[Array, Array]:
        """Return the places and widths of the `KEPT`. One that is a plateau repeats the highest."""
        places, widths = self.points[index, :KEPT], self.widths[index, :KEPT]
        is_peak = (self.rises[:KEPT] < jnp.inf) & (widths < _PLATEAU_WIDTH * widths[0])
        is_peak &= jnp.abs(places - places[0]) * jnp.finfo(places.dtype).eps < widths[0]
        others = widths[0] * 1.1 ** jnp.arange(KEPT)  # so that their nodes fall between the first's
        return jnp.where(is_peak, places, places[0]), jnp.where(is_peak, widths, others)


def scattered(centre: Array, widths: Array, count: int) -> Array:
    """Return fixed, arbitrary starts around (P, 1): near and far, and some with a sign changed."""
    rng = np.random.default_rng(0)
    growth, steps = rng.normal(size=(2, len(centre), count))
    signs = np.where(rng.random(growth.shape) < np.resize([0, 0, 0, 0.5], count), -1, 1)
    factors = signs * np.exp(growth * np.geomspace(0.03, 1.5, count))
    widths = jnp.minimum(jnp.nan_to_num(widths), jnp.where(centre == 0, 1.0, jnp.abs(centre)))
    factors, steps = (jnp.asarray(x, centre.dtype) for x in (factors, steps))
    return centre * factors + steps * jnp.where(centre == 0, 1.0, 2 * widths)


def explore(problem: Problem, starts: Array) -> tuple[Step, Array]:
    """Return the best distinct ends, and which exist, from the `starts` (P, S) and others.

    Each round scatters starts around the best so far, and adds the maxima of the model that is
    linear there, which blame different measurements.
    """
    count, first = problem.parameter_count, starts[:, :1]
    quoted = jnp.zeros((len(problem.system.rows.rank), 1), starts.dtype)

    def with_scales(parameters: Array, log_scales: Array) -> Array:
        log_scales = jnp.broadcast_to(log_scales, (len(quoted), parameters.shape[1]))
        return jnp.concatenate([jnp.where(problem.is_free[:, None], parameters, first), log_scales])

    def one_round(state: Any) -> Any:
        kept, _, _, age = state
        centre = kept.move[:count, :1]
        linear = problem.linearised(centre)
        minima = search(linear, THOROUGH)
        patterns = minima.log_scales[..., 0].T
        lanes, _ = distinct(
            minima.deviances[:, 0],
            lambda i: jnp.abs(patterns - patterns[:, i, None]).max(0, initial=0.0) < 0.3,
            _PATTERNS,
        )
        patterns = jnp.nan_to_num(patterns[:, lanes])
        solution = solve_at(linear, patterns)
        around = scattered(centre, jnp.sqrt(diagonal(solution.beta_covariance))[:, :1], _SCATTERED)
        blamed = jnp.where(age > 0, kept.move[count:, :1], patterns[:, :1])
        parts = [
            kept.move,
            with_scales(starts, quoted),
            with_scales(starts, blamed),
            with_scales(centre + solution.beta, patterns),
            with_scales(around, blamed * (np.arange(_SCATTERED) % 3 > 0)[None]),
        ]
        ends, exists = _distinct(
            problem, problem.climbed(jnp.concatenate(parts, 1), 1e-6, 200), first
        )
        return ends, exists, ends.deviance[0] < kept.deviance[0] - 2 * _NEARNESS, age + 1

    far = jnp.full(KEPT + 1, jnp.inf, starts.dtype)
    nothing = Step(far, jnp.tile(with_scales(first, quoted), (1, KEPT + 1)), far)
    state = nothing, far < 0, True, 0
    return lax.while_loop(lambda state: state[2] & (state[3] < _ROUNDS), one_round, state)[:2]


def _distinct(problem: Problem, ends: Step, first: Array) -> tuple[Step, Array]:
    parameters, log_scales = jnp.split(ends.move, [problem.parameter_count])
    values = problem.predicted(parameters)[0]
    variances = diagonal_of(problem.system, problem.system.rows.quoted * jnp.exp(log_scales))

    def is_near(index: Array) -> Array:
        gaps = ((values - values[:, index, None]) ** 2 / variances[:, index, None]).sum(0)
        shifts = jnp.abs(log_scales - log_scales[:, index, None]).max(0, initial=0.0)
        return (gaps < _SAME) & (shifts < 0.5)

    distances = (jnp.abs(parameters - first) / jnp.where(first == 0, 1.0, jnp.abs(first))).sum(0)
    ranks = ends.deviance + _NEARNESS * distances / (1 + distances)
    lanes, exists = distinct(ranks, is_near, KEPT + 1)
    return jax.tree.map(lambda x: x[..., lanes], ends), exists


def _optimised(problem: Problem, optimizer: Optimizer, start: Array) -> tuple[Array, Array, Array]:
    """Return the best point that optax reaches, its objective, and the parameters' widths.

    It works in coordinates whose errors are about 1 and uncorrelated, so units do not matter.
    """
    import optax

    count, start = problem.parameter_count, start[:, None]
    information = problem.at(start).information
    covariance = damped_inverse(information, 1e-10)
    widths = jnp.where(diagonal(information) > 0, jnp.sqrt(diagonal(covariance)), jnp.inf)
    factor = cholesky_factors(covariance)[..., 0] * problem.is_free[:, None]
    scales = lax.rsqrt(problem.scale_information[:, 0])

    def point_at(x: Array) -> Array:
        return start + jnp.concatenate([factor @ x[:count], scales * x[count:]])[:, None]

    @jax.jit
    def value_and_grad(x: Array) -> tuple[Array, Array]:
        local = problem.at(point_at(x))
        slopes = local.gradient[:, 0] / 2
        slopes = jnp.concatenate([slopes[:count] @ factor, scales * slopes[count:]])
        return jnp.nan_to_num(local.objective[0] / 2, nan=jnp.inf, posinf=jnp.inf), slopes

    objective = jax.custom_jvp(lambda x: value_and_grad(x)[0])
    objective.defjvp(
        lambda x, dx: (lambda value, slopes: (value, slopes @ dx[0]))(*value_and_grad(*x))
    )
    chosen = optax.lbfgs() if optimizer.transformation is None else optimizer.transformation
    chosen = optax.with_extra_args_support(chosen)
    tolerance = 1e5 * float(jnp.finfo(start.dtype).eps)

    def advance(state: Any) -> Any:
        x, memory, best, least, _, age = state
        value, slopes = value_and_grad(x)
        best, least = jnp.where(value < least, x, best), jnp.minimum(value, least)
        updates, memory = chosen.update(
            slopes, memory, x, value=value, grad=slopes, value_fn=objective
        )
        goes_on = (slopes @ slopes > tolerance) & (value < jnp.inf) & (age < optimizer.steps)
        return optax.apply_updates(x, updates), memory, best, least, goes_on, age + 1

    origin = jnp.zeros_like(start[:, 0])
    state = origin, chosen.init(origin), origin, jnp.asarray(jnp.inf, start.dtype), True, 0
    best, least = lax.while_loop(lambda state: state[4], advance, state)[2:4]
    return point_at(best)[:, 0], 2 * least, widths[:, 0]


def _polished(problem: Problem, held: Array, point: Array) -> tuple[Array, Array, Array, Array]:
    """Return the maximum near a point, whether it is one, whether isolated, and its widths."""
    count, rounding = problem.parameter_count, float(jnp.finfo(point.dtype).eps)

    def step(state: Any, _: None) -> Any:
        trial, best, least = state
        values, inverse, bends = newton(problem, held, trial)
        move, local = -inner(inverse, values), problem.at(trial)
        gain = jnp.abs(move * local.gradient).sum()
        is_better = local.objective[0] <= least + rounding**0.5
        best, least = (
            jnp.where(is_better, trial, best),
            jnp.where(is_better, local.objective[0], least),
        )
        # On a plateau the gain vanishes too, but the steps stay as large as the parameter.
        sizes = jnp.abs(trial[:count]) + jnp.where(held == 0, 1.0, jnp.abs(held))
        is_fixed = (jnp.abs(move[:count]) <= rounding**0.3 * sizes) & (bends[:count] > 0)
        is_isolated = is_fixed.all() & ~is_degenerate(local.information)[0]
        is_settled = is_better & (gain < rounding**0.4)
        widths = jnp.sqrt(jnp.abs(diagonal(inverse)[:count, 0]))
        return (trial + move, best, least), (is_settled, is_isolated, widths)

    start = point, point, jnp.asarray(jnp.inf, point.dtype)
    (_, best, _), (is_settled, is_isolated, widths) = lax.scan(step, start, length=_NEWTON_STEPS)
    return best, is_settled.any(), is_isolated[-1], widths[0]


@jax.default_matmul_precision("highest")
def find_maxima(
    system: System, curve: Curve, starts: Array, is_free: Array, optimizer: Optimizer
) -> Maxima:
    """Search one dataset from the `starts` (S, P). A parameter not free stays at the first."""
    problem, status = problem_of(system, curve)
    problem, held = problem._replace(is_free=is_free), starts[0][:, None]
    fixed, starts = lax.stop_gradient((problem, starts.T))
    ends, exists = explore(fixed, starts)

    def finished(end: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        absent = end[0], jnp.asarray(jnp.inf, held.dtype), jnp.ones_like(held[:, 0])
        return lax.cond(end[1], lambda: _optimised(fixed, optimizer, end[0]), lambda: absent)

    points, objectives, widths = lax.map(finished, (ends.move.T, exists))
    order = jnp.argsort(objectives)
    rises = objectives[order] - objectives[order[0]]
    order = jnp.where(rises < jnp.inf, order, order[0])
    best, is_settled, is_isolated, exact = _polished(
        fixed, starts[:, :1], points[order[0], :, None]
    )
    best = stationary(problem, held, best)
    solution = problem.at(best).solution
    status = downgrade(status, jnp.isfinite(held).all(), Status.INVALID_INPUT)
    status = downgrade(status, exists[0], Status.NOT_FINITE)
    status = downgrade(status, is_resolved(solution)[0], Status.UNRESOLVED)
    is_settled |= ~is_isolated & (ends.gain[0] < 1e-5)
    is_settled &= ~fixed.is_blocked(lax.stop_gradient(best))[0]
    return Maxima(
        jnp.where((rises < jnp.inf)[None], points[order].T, best).at[:, :1].set(best),
        rises,
        widths[order].T.at[:, 0].min(jnp.nan_to_num(exact, nan=jnp.inf)),
        solution.deviance[0],
        downgrade(status, is_settled, Status.STEP_LIMIT),
        is_isolated,
    )

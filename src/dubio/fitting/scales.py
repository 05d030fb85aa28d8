"""The search for the best scales of a correlated model, whose deviance has many minima.

One descent is enough unless some source could absorb much of the misfit. Those suspects get
descents of their own. All of a block's descents wait in one queue, and each vector lane takes the
next as soon as it is free, so neither a slow row nor a suspicious one holds up the others.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.errors import Status
from dubio.model.solution import Solution, solve_at
from dubio.model.status import downgrade
from dubio.model.system import System, lane_count
from dubio.numerics.elementary import computed_once, log1p
from dubio.numerics.precision import Array

_MAX_STEPS = 200
_PATIENCE = 40  # steps before the tolerance widens, for a descent that has met the rounding
_SUSPICIOUS = 0.7


class Effort(NamedTuple):
    tolerance: float  # on the last step in ln τ
    suspects: int  # the most that get descents of their own
    mixtures: int  # further starts, which inflate arbitrary subsets of the sources
    is_thorough: bool = False  # whether every source is a suspect


THOROUGH = Effort(1e-11, 32, 96, is_thorough=True)
PRECISE = Effort(1e-10, 16, 16)
TOYS = Effort(1e-4, 8, 6)
ROUGH = Effort(1e-2, 6, 3)


class Minima(NamedTuple):
    """Where each start of each row ended. A start that was not needed has an infinite deviance."""

    log_scales: Array  # (starts, K, L)
    deviances: Array  # (starts, L)
    is_settled: Array

    def best(self) -> "Minima":
        """Return the lowest of each row, without the first axis."""
        index = jnp.argmin(self.deviances, 0)
        lanes = jnp.arange(len(index))
        return Minima(
            self.log_scales[index, :, lanes].T,
            self.deviances[index, lanes],
            self.is_settled[index, lanes],
        )


@functools.partial(jax.jit, static_argnums=1)
def search(system: System, effort: Effort, hint: Array | None = None) -> Minima:
    """Return the minima of every row. `hint` is a likely ln τ, and is tried unless NaN."""
    system, hint = lax.stop_gradient((system, hint))
    starts, is_wanted = starting_points(system, effort, hint)
    tolerance = max(effort.tolerance, 64 * float(jnp.finfo(starts.dtype).eps))
    return _descend(system, starts, is_wanted, tolerance)


def starting_points(system: System, effort: Effort, hint: Array | None) -> tuple[Array, Array]:
    """Return the starts (J, K, L), and which of them are worth a descent."""
    rows = system.rows
    count, lanes = len(rows.rank), rows.values.shape[-1]
    least = jnp.broadcast_to(-log1p(rows.doubt * rows.rank), (count, lanes))
    if count == 0:
        return least[None], jnp.ones((1, lanes), bool)
    quoted = solve_at(system, least)
    suspicion, inflation = computed_once(_suspicion(quoted))
    is_suspect = (rows.doubt * rows.rank > 0) & (effort.is_thorough | (suspicion > _SUSPICIOUS))
    suspects = is_suspect.sum(0)
    inflation = jnp.where(rows.doubt > 0, jnp.maximum(inflation, 2.0), 0.0)
    largest = jnp.max(inflation, 0, keepdims=True, where=is_suspect, initial=0.0)
    largest = jnp.where(rows.doubt > 0, largest + 1, 0.0)

    order = jnp.broadcast_to(jnp.arange(count)[:, None], (count, lanes))
    if count > effort.suspects:
        order = lax.top_k(suspicion.T.astype(jnp.float32), effort.suspects)[1].T
    is_chosen = order[:, None] == jnp.arange(count)[None, :, None]
    is_worthwhile = (is_chosen & is_suspect[None]).any(1)
    mixtures = _mixtures(min(effort.mixtures, 2 ** min(count, 16) // 2 - 1), count)[..., None]
    plain, hint = quoted.next_log_scales, least * jnp.nan if hint is None else hint
    families = [
        (jnp.where(jnp.isnan(hint), plain, hint) - least, suspects >= 0),
        (plain - least, (suspects > 0) & ~jnp.isnan(hint[0])),
        (jnp.where(is_suspect, inflation, 0.0), suspects > 1),
        (jnp.where(is_chosen, inflation[None], 0.0), is_worthwhile),  # blame one source
        (
            jnp.where(is_chosen, 0.0, largest[None]),
            is_worthwhile & (suspects > 1)[None],
        ),  # trust one
        (mixtures * largest[None], np.arange(len(mixtures))[:, None] < (2.0**suspects - 4)[None]),
    ]
    raised = jnp.concatenate([x if x.ndim == 3 else x[None] for x, _ in families])
    return least[None] + raised, jnp.concatenate([jnp.atleast_2d(x) for _, x in families])


def _suspicion(quoted: Solution) -> tuple[Array, Array]:
    """Return how near each source is to a minimum of its own, and a ln τ beyond that minimum.

    Alone, a source of rank one obeys the cubic of `biases`, whose A and B follow from its leverage.
    """
    rows = quoted.system.rows
    leverage = jnp.clip(quoted.leverages / jnp.maximum(rows.rank, 1), 1e-9, 1.0)
    gain = rows.doubt * jnp.maximum(quoted.squared_biases, 0.0) / leverage  # B/(1 + A)
    needed = jnp.minimum((1 + leverage) ** 2 / (4 * leverage), 3.0)  # for it to bend the wrong way
    return gain / needed, log1p(gain / leverage)


def _mixtures(count: int, scales: int) -> np.ndarray:
    """Return fixed, arbitrary subsets of the sources: small, middling and nearly whole."""
    chances = np.resize([0.5, max(1 - 2.5 / scales, 0.6), min(2.5 / scales, 0.4)], (count,))
    return np.random.default_rng(0).random((count, scales)) < chances[:, None]


class _Lanes(NamedTuple):
    job: Array  # start × rows + row; the end of the table once the queue is empty
    point: Array  # (K, lanes)
    step: Array  # the last accepted update
    updated: Array  # where it led
    deviance: Array
    age: Array


def _descend(system: System, starts: Array, is_wanted: Array, tolerance: float) -> Minima:
    count, scales, rows = starts.shape
    end = count * rows
    width = min(lane_count(len(system.rows.mask), scales), max(rows, min(end, 16)))
    table = jnp.moveaxis(starts, 1, 2).reshape(end, scales)
    (queue,) = jnp.nonzero(is_wanted.ravel(), size=end + 1, fill_value=end)

    def refilled(lanes: _Lanes, is_free: Array, taken: Array) -> _Lanes:
        job = jnp.take(queue, taken + jnp.cumsum(is_free) - 1, mode="clip")
        start, zeros = jnp.take(table, job, 0, mode="clip").T, jnp.zeros_like(lanes.step)
        fresh = _Lanes(job, start, zeros, start, jnp.full(width, jnp.inf), jnp.zeros(width, int))
        return jax.tree.map(
            lambda new, old: jnp.where(lax.broadcast_to_rank(is_free, new.ndim), new, old),
            fresh,
            lanes,
        )

    def advance(state: Any) -> Any:
        lanes, taken, ends = state
        own = system.take(lanes.job % rows)
        lanes, is_settled, is_done = _step(solve_at(own, lanes.point), lanes, tolerance)
        outcome = jnp.concatenate([lanes.updated, lanes.deviance[None], is_settled[None]]).T
        ends = ends.at[jnp.where(is_done, lanes.job, end)].set(outcome, mode="drop")
        return refilled(lanes, is_done, taken), taken + is_done.sum(), ends

    blank, whole = jnp.zeros((scales, width)), jnp.zeros(width, int)
    first = refilled(_Lanes(whole, blank, blank, blank, whole * 1.0, whole), whole == 0, whole[0])
    ends = jnp.broadcast_to(jnp.zeros(scales + 2).at[scales].set(jnp.inf), (end, scales + 2))
    ends = lax.while_loop(lambda state: (state[0].job < end).any(), advance, (first, width, ends))[
        2
    ]
    ends = ends.reshape(count, rows, scales + 2)
    return Minima(jnp.moveaxis(ends[..., :scales], 2, 1), ends[..., scales], ends[..., -1] > 0)


def _step(solution: Solution, lanes: _Lanes, tolerance: float) -> tuple[_Lanes, Array, Array]:
    """Update the scales, and extrapolate by Anderson's rule. If that went uphill, take it back."""
    updated, deviance, conditioning = computed_once(
        (solution.next_log_scales, solution.deviance, solution.conditioning)
    )
    noise = 16 * float(jnp.finfo(deviance.dtype).eps) * conditioning
    is_sound = jnp.isfinite(deviance) & (noise < 0.1)
    is_plain = (lanes.point == lanes.updated).all(0)
    is_accepted = is_sound & (is_plain | (deviance <= lanes.deviance + noise * (1 + deviance)))
    step = computed_once(updated - lanes.point)
    change, move = step - lanes.step, updated - lanes.updated
    factor = -(step * change).sum(0) / (change * change).sum(0)
    factor = jnp.where(factor > -0.5, jnp.minimum(factor, 200.0), 2.0)  # the steps may be growing
    factor = jnp.minimum(factor, 1 / jnp.abs(move).max(0, initial=1e-30))
    factor = computed_once(jnp.where(is_accepted & (lanes.age > 0), factor, 0.0))

    allowed = jnp.maximum(tolerance * jnp.exp(jnp.maximum(lanes.age - _PATIENCE, 0) / 8), noise)
    is_settled = is_accepted & (jnp.abs(step).max(0, initial=0.0) <= jnp.minimum(allowed, 0.02))
    step, updated = (
        jnp.where(is_accepted[None], *x) for x in ((step, lanes.step), (updated, lanes.updated))
    )
    point = jnp.where(factor[None] == 0, updated, updated + factor[None] * move)
    deviance = jnp.where(is_accepted, deviance, lanes.deviance)
    is_done = is_settled | (is_plain & ~is_sound) | (lanes.age >= _MAX_STEPS)
    return _Lanes(lanes.job, point, step, updated, deviance, lanes.age + 1), is_settled, is_done


@jax.custom_jvp
def stationary(system: System, log_scales: Array) -> Array:
    """Give derivatives to the ln τ of a minimum, which the update leaves in place."""
    return log_scales


@stationary.defjvp
def _stationary_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    system, root = primals[0], stationary(*primals)
    if len(root) == 0:
        return root, jnp.zeros_like(root)
    _, push = jax.jvp(lambda moved: solve_at(moved, root).next_log_scales, (system,), tangents[:1])
    _, slope = jax.linearize(lambda moved: moved - solve_at(system, moved).next_log_scales, root)
    directions = jnp.broadcast_to(jnp.eye(len(root))[..., None], (len(root), *root.shape))
    jacobian = lax.map(slope, directions).transpose(2, 1, 0)
    return root, (jnp.linalg.inv(jacobian) * push.T[:, None]).sum(-1).T


def best_solution(system: System, minima: Minima, status: Array) -> tuple[Solution, Array]:
    """Return the fit at the best of the minima, with its derivatives, and each row's status."""
    best = minima.best()
    solution = solve_at(system, stationary(system, best.log_scales))
    status = downgrade(status, jnp.isfinite(best.deviances), Status.NOT_FINITE)
    status = downgrade(status, is_resolved(solution), Status.UNRESOLVED)
    return solution, downgrade(status, best.is_settled, Status.STEP_LIMIT)


def is_resolved(solution: Solution) -> Array:
    """Return whether a few digits have survived the inversion of V."""
    return solution.conditioning * jnp.finfo(solution.alpha.dtype).eps < 1e-4

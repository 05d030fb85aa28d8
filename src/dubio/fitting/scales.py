"""The search for the best scales of a correlated model, whose deviance has many minima.

One descent is enough unless some source could absorb much of the misfit. Those suspects get
descents of their own. Where several sources end up inflated, the best minimum's neighbours follow.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.errors import Status
from dubio.fitting.descents import Minima, descend
from dubio.model.solution import Solution, solve_at
from dubio.model.status import downgrade
from dubio.model.system import System
from dubio.numerics.derivatives import custom_jvp
from dubio.numerics.elementary import computed_once, log1p
from dubio.numerics.matrices import inner, invert, with_diagonal_added
from dubio.numerics.precision import Array

_SUSPICIOUS = 1.0
_LOOSE = 2e-3  # a tolerance that is enough to rank minima
_INFLATED = 1.5  # in ln τ, above the least


class Effort(NamedTuple):
    tolerance: float  # on the last step in ln τ
    suspects: int  # the most that get descents of their own
    mixtures: int  # further starts, which inflate arbitrary subsets of the sources
    rounds: int  # of neighbours, at most
    is_thorough: bool = False  # whether every source is a suspect
    is_frugal: bool = False  # whether a large model keeps only the suspects that stand out


THOROUGH = Effort(1e-11, 32, 256, 6, is_thorough=True)
PRECISE = Effort(1e-10, 16, 48, 3)
PROFILE = PRECISE._replace(tolerance=1e-7, is_frugal=True)
TOYS = Effort(1e-4, 8, 24, 2)
ROUGH = Effort(1e-2, 6, 3, 0, is_frugal=True)


@functools.partial(jax.jit, static_argnums=1)
def search(system: System, effort: Effort, hint: Array | None = None) -> Minima:
    """Return the minima of every row. `hint` is a likely ln τ, and is tried unless NaN.

    Where a row has several starts, only the best is taken to the full tolerance.
    """
    system, hint = lax.stop_gradient((system, hint))
    effort = _affordable(system, effort)
    first, is_wanted = starting_points(system, effort, hint)
    tight = max(effort.tolerance, 64 * float(jnp.finfo(first.dtype).eps))
    if tight >= _LOOSE or len(first) == 1:
        return descend(system, first, is_wanted, jnp.full(first.shape[-1], tight))

    def one_round(state: Any) -> Any:
        found, starts, is_wanted, is_loose, count = state
        new = descend(system, starts, is_wanted, jnp.where(is_loose, _LOOSE, tight))
        has_improved = new.deviances.min(0) < found.deviances.min(0) - 1e-3
        is_finished = is_wanted.any(0) & ~is_loose
        # The finished minimum must stay ahead of its own rough copies.
        margin = 1e3 * jnp.finfo(first.dtype).eps * (1 + jnp.abs(new.deviances.min(0)))
        old = jnp.where(
            is_finished[None],
            jnp.maximum(found.deviances, (new.deviances.min(0) + margin)[None]),
            found.deviances,
        )
        is_lower = new.deviances < old
        found = Minima(
            jnp.where(is_lower[:, None], new.log_scales, found.log_scales),
            jnp.where(is_lower, new.deviances, old),
            jnp.where(is_lower, new.is_settled, found.is_settled),
        )
        starts, is_wanted = _neighbours(system, effort, found.best().log_scales, first)
        is_wanted &= (has_improved & is_loose & (count < effort.rounds))[None]
        goes_on, is_best = (
            is_wanted.any(0),
            jnp.arange(len(first))[:, None] == found.deviances.argmin(0)[None],
        )
        is_wanted = jnp.where(goes_on[None], is_wanted, is_best & is_loose[None])
        return (
            found,
            jnp.where(goes_on[None, None], starts, found.log_scales),
            is_wanted,
            goes_on,
            count + 1,
        )

    nothing = Minima(first, jnp.full(is_wanted.shape, jnp.inf), is_wanted & False)
    state = nothing, first, is_wanted, is_wanted.sum(0) > 1, 0
    return lax.while_loop(lambda state: state[2].any(), one_round, state)[0]


def _affordable(system: System, effort: Effort) -> Effort:
    if not system.is_large:
        return effort._replace(is_frugal=False)
    if effort.is_frugal:
        return effort._replace(suspects=3, mixtures=0, rounds=0)
    return effort._replace(suspects=min(effort.suspects, 16), mixtures=min(effort.mixtures, 48))


def _neighbours(system: System, effort: Effort, best: Array, first: Array) -> tuple[Array, Array]:
    """Return starts that switch one inflation on or off, in the shape of the `first` ones."""
    rows = system.rows
    least = -log1p(rows.doubt * rows.rank)
    raised = best - least
    is_inflated = raised > _INFLATED
    high = jnp.where(rows.doubt > 0, raised.max(0, keepdims=True) + 2, 0.0)
    is_chosen = _leading(raised + first[2], effort.suspects)
    switched = jnp.where(is_inflated, 0.0, high)[None]
    # The others stay, or else make room: they rise if it is switched off, and fall if on.
    is_off = (is_chosen & is_inflated[None]).any(1, keepdims=True)
    moved = jnp.where(is_off, jnp.maximum(raised, high / 2)[None], raised[None] / 4)
    starts = jnp.concatenate([jnp.where(is_chosen, switched, x) for x in (raised[None], moved)])
    is_wanted = jnp.tile((is_chosen & (rows.doubt > 0)[None]).any(1), (2, 1))
    is_wanted &= is_inflated.sum(0, keepdims=True) >= (1 if effort.is_thorough else 2)
    spare = [(len(first) - len(starts), 0), (0, 0)]
    return jnp.pad(least[None] + starts, [*spare, (0, 0)]), jnp.pad(is_wanted, spare)


def _leading(scores: Array, most: int) -> Array:
    """Return a mask (K, L) for each of the `most` highest scores in every row."""
    count = len(scores)
    order = jnp.broadcast_to(jnp.arange(count)[:, None], scores.shape)
    if count > most:
        order = lax.top_k(scores.T.astype(jnp.float32), most)[1].T
    return order[:, None] == jnp.arange(count)[None, :, None]


def starting_points(system: System, effort: Effort, hint: Array | None) -> tuple[Array, Array]:
    """Return the starts (J, K, L), and which of them are worth a descent."""
    rows = system.rows
    count, lanes = len(rows.rank), rows.values.shape[-1]
    least = jnp.broadcast_to(-log1p(rows.doubt * rows.rank), (count, lanes))
    if count == 0:
        return least[None], jnp.ones((1, lanes), bool)
    quoted = solve_at(system, least)
    suspicion, inflation = computed_once(_suspicion(quoted))
    bar: Array = _SUSPICIOUS
    if effort.is_frugal and count > effort.suspects:
        others = lax.top_k(suspicion.T.astype(jnp.float32), effort.suspects + 1)[0][None, :, -1]
        bar = jnp.maximum(bar, 3 * others)
    is_suspect = (rows.doubt * rows.rank > 0) & (effort.is_thorough | (suspicion > bar))
    suspects = is_suspect.sum(0)
    inflation = jnp.where(rows.doubt > 0, jnp.maximum(inflation, 2.0), 0.0)
    largest = jnp.max(inflation, 0, keepdims=True, where=is_suspect, initial=0.0)
    largest = jnp.where(rows.doubt > 0, largest + 1, 0.0)

    is_chosen = _leading(suspicion, effort.suspects)
    is_worthwhile = (is_chosen & is_suspect[None]).any(1)
    mixtures = _mixtures(min(effort.mixtures, 2 ** min(count, 16)), count)[..., None]
    plain, hint = quoted.next_log_scales, least * jnp.nan if hint is None else hint
    misfit = jnp.sum(suspicion, 0, where=is_suspect & (suspicion > _SUSPICIOUS))
    mixed = 8 * misfit + 48 if effort.is_thorough else 1.5 * misfit - 6
    mixed = jnp.where(suspects > 1, jnp.minimum(mixed, 2.0**suspects), 0.0)
    # Plain; plain if there was a hint; blame every suspect; blame one; trust one; mixtures.
    families = [
        (jnp.where(jnp.isnan(hint), plain, hint) - least, suspects >= 0),
        (plain - least, (suspects > 0) & ~jnp.isnan(hint[0])),
        (jnp.where(is_suspect, inflation, 0.0), suspects > 1),
        (jnp.where(is_chosen, inflation[None], 0.0), is_worthwhile),
        (jnp.where(is_chosen, 0.0, largest[None]), is_worthwhile & (suspects > 1)[None]),
        (mixtures * largest[None], np.arange(len(mixtures))[:, None] < mixed[None]),
    ]
    raised = jnp.concatenate([x if x.ndim == 3 else x[None] for x, _ in families])
    return least[None] + raised, jnp.concatenate([jnp.atleast_2d(x) for _, x in families])


def _suspicion(quoted: Solution) -> tuple[Array, Array]:
    """Return how near each source is to a minimum of its own, and a ln τ beyond that minimum.

    Alone, a source of rank one obeys the cubic of `biases`, whose A and B follow from its leverage.
    """
    rows, least = quoted.system.rows, float(jnp.finfo(quoted.alpha.dtype).tiny) ** 0.4
    leverage = jnp.clip(quoted.leverages / jnp.maximum(rows.rank, 1), least, 1.0)
    gain = rows.doubt * jnp.maximum(quoted.squared_biases, 0.0) / leverage  # B/(1 + A)
    needed = jnp.minimum((1 + leverage) ** 2 / (4 * leverage), 3.0)  # for it to bend the wrong way
    return gain / needed, log1p(gain / leverage)


def _mixtures(count: int, scales: int) -> np.ndarray:
    """Return fixed, arbitrary inflations of few, of half and of nearly all the sources."""
    chances = np.resize([0.5, max(1 - 2.5 / scales, 0.6), min(2.5 / scales, 0.4)], (count,))
    coins, sizes = np.random.default_rng(0).random((2, count, scales))
    return (coins < chances[:, None]) * (0.3 + 0.9 * sizes)


@custom_jvp
def stationary(system: System, log_scales: Array) -> Array:
    """Give derivatives to the ln τ of a minimum, which the update leaves in place."""
    return log_scales


@stationary.defjvp
def _stationary_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    system, root = primals[0], stationary(*primals)
    if len(root) == 0:
        return root, jnp.zeros_like(root)

    def updated(system: System) -> tuple[Array, Solution]:
        solution = solve_at(system, root)
        return solution.next_log_scales, solution

    _, push, solution = jax.jvp(updated, (system,), tangents[:1], has_aux=True)
    slopes = with_diagonal_added(-solution.update_slopes, jnp.ones_like(root))
    return root, inner(invert(slopes, is_symmetric=False)[0], push)


def best_solution(system: System, minima: Minima, status: Array) -> tuple[Solution, Array]:
    """Return the fit at the best of the minima, with its derivatives, and each row's status."""
    best = minima.best()
    solution = solve_at(system, stationary(system, best.log_scales))
    is_singular = jnp.isfinite(solution.conditioning) & ~is_resolved(solution)
    status = downgrade(status, jnp.isfinite(best.deviances) | is_singular, Status.NOT_FINITE)
    status = downgrade(status, is_resolved(solution), Status.UNRESOLVED)
    return solution, downgrade(status, best.is_settled, Status.STEP_LIMIT)


def is_resolved(solution: Solution) -> Array:
    """Return whether a few digits have survived the inversion of V."""
    return solution.conditioning * jnp.finfo(solution.alpha.dtype).eps < 1e-4

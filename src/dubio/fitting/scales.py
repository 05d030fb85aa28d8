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
from dubio.numerics.matrices import first_largest, inner, invert, with_diagonal_added
from dubio.numerics.precision import Array

_SUSPICIOUS = 1.0
_INFLATED = 1.5  # in ln τ, above the least
_ROOM_FOR_SEVERAL = 5.0  # in ln τ too; with less, one start for each suspect finds every minimum


class Effort(NamedTuple):
    tolerance: float  # on the last step in ln τ
    suspects: int  # the most that get descents of their own
    mixtures: int  # further starts, which inflate arbitrary subsets of the sources
    rounds: int  # of neighbours, at most
    jumps: int = 0  # the most neighbours in a round that change several sources at once
    is_thorough: bool = False  # whether every source is a suspect, and every minimum is wanted
    is_frugal: bool = False  # whether a large model keeps only the suspects that stand out


THOROUGH = Effort(1e-11, 32, 256, 6, jumps=256, is_thorough=True)
PRECISE = Effort(1e-10, 16, 48, 3, jumps=48)
PROFILE = PRECISE._replace(tolerance=1e-7, is_frugal=True)
TOYS = Effort(1e-4, 8, 24, 2)
ROUGH = Effort(1e-2, 6, 3, 0, is_frugal=True)


@functools.partial(jax.jit, static_argnums=1)
def search(system: System, effort: Effort, hint: Array | None = None) -> Minima:
    """Return the minima of every row. `hint` is a likely ln τ, and is tried unless NaN.

    Only the best is taken to the full tolerance. The others are minima only if `is_thorough`.
    """
    system, hint = lax.stop_gradient((system, hint))
    effort = _affordable(system, effort)
    first, is_first_wanted = starting_points(system, effort, hint)
    tolerance = max(effort.tolerance, 64 * float(jnp.finfo(first.dtype).eps))
    descended = functools.partial(
        descend, system, tolerance=tolerance, keeps_all=effort.is_thorough
    )
    if effort.rounds == 0:
        return descended(first, is_first_wanted)
    slots, tries = jnp.arange(len(first))[:, None], is_first_wanted.sum(0)
    switches = 2 * min(len(first[0]), effort.suspects)

    def one_round(state: Any) -> Any:
        found, starts, is_wanted, count = state
        new = descended(starts, is_wanted)
        gain = found.deviances.min(0) - new.deviances.min(0)
        # Copies of one minimum must not crowd out the others that the first round found.
        is_record = (slots == first_largest(-new.deviances)[None]) & (gain > 1e-7)[None]
        may_replace = (count == 0) | (slots >= len(first) - switches) | is_record
        is_lower = may_replace & (new.deviances < found.deviances)
        found = Minima(
            jnp.where(is_lower[:, None], new.log_scales, found.log_scales),
            jnp.where(is_lower, new.deviances, found.deviances),
            jnp.where(is_lower, new.is_settled, found.is_settled),
        )
        starts, is_wanted = _neighbours(system, effort, found.best().log_scales, first, tries)
        goes_on = (gain > 1e-3) & (tries > 1) & (count < effort.rounds)
        return found, starts, is_wanted & goes_on[None], count + 1

    nothing = Minima(first, jnp.full(is_first_wanted.shape, jnp.inf), is_first_wanted & False)
    state = nothing, first, is_first_wanted, 0
    return lax.while_loop(lambda state: state[2].any(), one_round, state)[0]


def _affordable(system: System, effort: Effort) -> Effort:
    scales = len(system.rows.rank)
    if scales < 2 or (2**scales <= effort.mixtures and not effort.is_thorough):
        effort = effort._replace(rounds=0)  # the first starts leave no neighbour untried
    if not system.is_large:
        return effort._replace(is_frugal=False)
    if effort.is_frugal:
        return effort._replace(suspects=3, mixtures=0, rounds=0)
    return effort._replace(suspects=min(effort.suspects, 16), mixtures=min(effort.mixtures, 48))


def _neighbours(
    system: System, effort: Effort, best: Array, first: Array, tries: Array
) -> tuple[Array, Array]:
    """Return starts in the shape of the `first` ones, and which are wanted.

    They are the best minimum itself, as the rival; jumps, no more than the row's first `tries`;
    and those that switch one inflation on or off.
    """
    rows = system.rows
    least = -log1p(rows.doubt * rows.rank)
    raised = computed_once(best - least)
    is_inflated = raised > _INFLATED
    high = computed_once(jnp.where(rows.doubt > 0, raised.max(0, keepdims=True) + 2, 0.0))
    is_chosen = _leading(raised + first[2], effort.suspects)
    switched = jnp.where(is_inflated, 0.0, high)[None]
    # The others stay, or else make room: they rise if it is switched off, and fall if on.
    is_off = (is_chosen & is_inflated[None]).any(1, keepdims=True)
    moved = jnp.where(is_off, jnp.maximum(raised, high / 2)[None], raised[None] / 4)
    switches = [jnp.where(is_chosen, switched, x) for x in (raised[None], moved)]
    is_switch_wanted = (is_chosen & (rows.doubt > 0)[None]).any(1)

    slots = np.arange(len(first) - 2 * len(is_chosen))[:, None]
    is_kept, heights = _jumps(len(slots), len(best))
    jumps = jnp.where(is_kept, raised[None], heights * high[None])
    inflated = is_inflated.sum(0, keepdims=True)
    is_jump_wanted = (slots == 0) | (slots < jnp.minimum(tries, effort.jumps)[None]) & (
        inflated > 1
    )
    starts = computed_once([least[None] + x for x in (jumps, *switches)])
    is_wanted = jnp.concatenate([is_jump_wanted, is_switch_wanted, is_switch_wanted])
    return jnp.concatenate(starts), is_wanted & (inflated >= (1 if effort.is_thorough else 2))


def _jumps(count: int, scales: int) -> tuple[np.ndarray, np.ndarray]:
    """Return fixed, arbitrary scales to keep, and inflations for the rest. The first keeps all."""
    keeps, coins, sizes = np.random.default_rng(1).random((3, count, scales, 1))
    keeps[0] = 0
    return keeps < max(1 - 5 / scales, 0.4), (coins < 0.55) * (0.3 + 0.8 * sizes)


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
    # Inflating a source by 1 in ln τ costs n + 1/(2ε²), so this bounds the sum of all inflations.
    room = quoted.deviance * jnp.max(rows.doubt / (1 + rows.doubt * rows.rank), 0)
    are_several = (suspects > 1) & (effort.is_thorough | (room > _ROOM_FOR_SEVERAL))
    mixed = 8 * misfit + 48 if effort.is_thorough else 1.5 * jnp.minimum(misfit - 4, room - 8)
    mixed = jnp.where(suspects > 1, jnp.minimum(mixed, 2.0**suspects), 0.0)
    # Plain; plain if there was a hint; blame every suspect; blame one; trust one; mixtures.
    families = [
        (jnp.where(jnp.isnan(hint), plain, hint) - least, suspects >= 0),
        (plain - least, (suspects > 0) & ~jnp.isnan(hint[0])),
        (jnp.where(is_suspect, inflation, 0.0), are_several),
        (jnp.where(is_chosen, inflation[None], 0.0), is_worthwhile),
        (jnp.where(is_chosen, 0.0, largest[None]), is_worthwhile & are_several[None]),
        (mixtures * largest[None], np.arange(len(mixtures))[:, None] < mixed[None]),
    ]
    starts = [least[None] + lax.broadcast_to_rank(x, 3) for x, _ in families]
    return jnp.concatenate(computed_once(starts)), jnp.concatenate(
        [jnp.atleast_2d(x) for _, x in families]
    )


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

"""The modes of the posterior of ln τ, from which the sampling starts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.bayes.draws import Draws, evaluate
from dubio.bayes.proposals import Proposal, local_laws
from dubio.bayes.scale_law import finite_shape
from dubio.fitting.scales import Effort, starting_points
from dubio.model.gamma import log_peak_density
from dubio.model.system import System
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array

_MAX_STEPS = 300
_SETTLED = 0.01  # a last step, in widths of the mode
_SAME_MODE = 1.0  # a squared distance, in those widths
_HEADROOM = 22.0  # in ln τ, above where a source starts to matter


class Modes(NamedTuple):
    laws: Proposal
    log_importance: Array  # about its part of the mass or of the variance; −∞ for a repeat
    is_resolved: Array  # whether V can be inverted at all that matter


def find_modes(system: System, directions: Array, effort: Effort, lanes: int) -> Modes:
    """Climb D'Agostini's line from the fit's starts. The system has one row."""
    rows, info = system.rows, jnp.finfo(directions.dtype)
    starts, is_wanted = starting_points(system, effort, None)
    found = _climb(system, directions, starts[..., 0].T, is_wanted[:, 0], lanes)

    room = jnp.clip(jnp.log(1e-5 / info.eps / found.conditioning), 4.0, _HEADROOM)
    ceilings = found.updated - jnp.log(found.leverages + found.shares + 1e-30) + room[None]
    is_shared = jnp.arange(len(rows.rank)) >= len(rows.rank) - system.shared_count
    ceilings = jnp.where(is_shared[:, None], ceilings, jnp.inf)  # a diagonal does V no harm
    laws = local_laws(rows, found, jnp.minimum(ceilings, 0.4 * jnp.log(info.max)))
    log_masses = found.log_density - log_peak_density(laws.shapes).sum(0)

    def is_repeat(index: Array) -> Array:
        gaps = laws.centres - laws.centres[:, index, None]
        is_near = (laws.shapes * gaps**2).max(0) < _SAME_MODE
        return (is_near & (order < index) & (found.log_density > -jnp.inf)).any()

    order, best = jnp.arange(len(log_masses)), jnp.argmax(log_masses)
    noise = info.eps * jnp.maximum(found.conditioning[best], jnp.abs(log_masses[best]))
    log_masses = jnp.where(jax.vmap(is_repeat)(order), -jnp.inf, log_masses)
    log_importance = jnp.maximum(jax.nn.log_softmax(log_masses), found.log_spreads(log_masses))
    return Modes(laws, log_importance, noise < 1e-3)


def _climb(system: System, directions: Array, starts: Array, is_wanted: Array, width: int) -> Draws:
    """Return the draws at the modes above `starts` (K, J). Those not wanted have no density."""
    scales, count = starts.shape
    shape = finite_shape(system.rows.doubt)
    order = jnp.nonzero(is_wanted, size=-(-count // width) * width, fill_value=0)[0]
    is_used = jnp.arange(len(order)) < is_wanted.sum()

    no_ceiling = computed_once(jnp.full((scales, 1), jnp.inf))

    def step(state: Any) -> Any:
        point, last, _, age = state
        new = computed_once(evaluate(system, directions, point, no_ceiling))
        # Where V can no longer be inverted, a lane stays at its last point.
        is_sound = new.log_density > -jnp.inf
        new = jax.tree.map(
            lambda x, old: jnp.where(lax.broadcast_to_rank(is_sound, x.ndim), x, old), new, last
        )
        is_moving = (shape + new.leverages / 2) * (new.updated - point) ** 2 > _SETTLED**2
        return new.updated, new, (is_moving & is_sound[None]).any(), age + 1

    def block(lanes: tuple[Array, Array]) -> Draws:
        state = (starts[:, lanes[0]], nothing, lanes[1].any(), 0)
        return lax.while_loop(lambda state: state[2] & (state[3] < _MAX_STEPS), step, state)[1]

    each, none = jnp.zeros((scales, width)), jnp.full(width, jnp.inf)
    unit = jnp.ones((len(directions), width))
    nothing = Draws(-none, unit, unit, each, each, each, none)
    return joined(lax.map(block, (order.reshape(-1, width), is_used.reshape(-1, width))))


def joined(blocks: Any) -> Any:
    """Merge the first axis of every array, which counts blocks, into its last."""
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], -1), blocks)

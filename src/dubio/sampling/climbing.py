"""Climb from many starts at once by Levenberg and Marquardt's steps, and keep the distinct ends."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from dubio.numerics.elementary import computed_once
from dubio.numerics.matrices import diagonal, invert, with_diagonal_added
from dubio.numerics.precision import Array

_FIRST_DAMPING = 1e-4
_MEMORY = 0.75  # of the gain achieved, from one step to the next
_BRISK = 0.01  # a recent gain that earns further steps
_LEAST_DAMPING = 64  # roundings


class Step(NamedTuple):
    """Each array has the starts on its last axis."""

    deviance: Array  # −2 ln of what is climbed
    move: Array  # (D,)
    gain: Array  # about how much the move lowers the deviance


def damped_inverse(information: Array, damping: Array | float) -> Array:
    """Invert (P, P, L) with its diagonal enlarged. A parameter with no information gets 1."""
    own = diagonal(information)
    damping = jnp.maximum(damping, _LEAST_DAMPING * jnp.finfo(own.dtype).eps)
    added = jnp.where(own > 0, own * lax.broadcast_to_rank(damping, 2), 1.0)
    return invert(with_diagonal_added(information, added))[0]


def is_degenerate(information: Array) -> Array:
    """Return whether, to within the rounding, some parameters can stand in for each other."""
    inflation = diagonal(information) * diagonal(damped_inverse(information, 0.0))
    limit = float(jnp.finfo(inflation.dtype).eps) ** -0.75 / 4
    return ~((inflation >= 0) & (inflation < limit)).all(0)


def climb(
    step_at: Callable[[Array, Array], Step], starts: Array, tolerance: float, steps: int
) -> Step:
    """Return the last accepted step from each start (D, L), with its point in place of the move.

    `step_at` takes the points and their dampings. A start with no likelihood keeps an infinite
    deviance. The gain returned is no more than was recently achieved, as on a plateau one is
    foreseen for ever.
    """
    rounding = 16 * float(jnp.finfo(starts.dtype).eps)

    def advance(state: Any) -> Any:
        best, trial, damping, is_done, recent, age = state
        new = computed_once(step_at(trial, damping))
        noise = rounding * (1 + jnp.abs(new.deviance))
        is_sound = jnp.isfinite(new.deviance) & jnp.isfinite(new.gain)
        is_accepted = is_sound & (new.deviance <= best.deviance + noise) & ~is_done
        is_repeat = (trial == best.move).all(0)
        recent = _MEMORY * recent + jnp.where(is_accepted, best.deviance - new.deviance, 0.0).clip(
            0, 1
        )
        best = Step(
            jnp.where(is_accepted, new.deviance, best.deviance),
            jnp.where(is_accepted[None], trial, best.move),
            jnp.where(is_accepted, new.gain, best.gain),
        )
        is_done |= (best.gain < jnp.maximum(tolerance, rounding**1.5)) | (is_repeat & ~is_sound)
        eased = jnp.where(is_repeat, damping, damping / 4)
        damping = jnp.where(is_accepted, eased, jnp.clip(8 * damping, 1e-4, 1e30))
        trial = jnp.where(is_accepted[None], trial + new.move, best.move)
        return best, trial, damping, is_done, recent, age + 1

    def goes_on(state: Any) -> Array:
        *_, is_done, recent, age = state
        return (~is_done & (age < jnp.where(recent > _BRISK, 8 * steps, steps))).any()

    far = jnp.full(starts.shape[-1], jnp.inf)
    damping = jnp.full_like(far, _FIRST_DAMPING)
    state = Step(far, starts, far), starts, damping, far < 0, jnp.zeros_like(far), 0
    best, *_, recent, _ = lax.while_loop(goes_on, advance, state)
    return best._replace(gain=jnp.where(best.gain < jnp.inf, jnp.minimum(best.gain, recent), far))


def distinct(ranks: Array, is_near: Callable[[Array], Array], count: int) -> tuple[Array, Array]:
    """Return the lowest lanes that are not near a lower one, and which of the `count` exist.

    Those that do not exist repeat the lowest.
    """

    def pick(ranks: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        index = jnp.argmin(ranks)
        is_spent = is_near(index) | (jnp.arange(len(ranks)) == index)
        return jnp.where(is_spent, jnp.inf, ranks), (index, ranks[index] < jnp.inf)

    lanes, exists = lax.scan(pick, jnp.where(jnp.isnan(ranks), jnp.inf, ranks), length=count)[1]
    return jnp.where(exists, lanes, lanes[0]), exists

"""Descents of the deviance along μ, and the toys' short path to its global minimum."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.model.likelihood import derivatives, product_deviance
from dubio.model.terms import Terms
from dubio.numerics.elementary import computed_once, fold
from dubio.numerics.precision import Array
from dubio.numerics.roots import implicit_root

MAX_STEPS = 200
# The reweighting step is score / total weight. Any step under twice as long descends.
_SAFE_DAMPING = 0.55
# The race clips its float32 copy of the data to this range, where no square overflows.
_RACE_RANGE = 1e9
_RACE_STEPS = 3
_RUNNERS = 32
_FEW = 6


def descent_step(terms: Terms, mu: Array, tolerance: float = 0.0) -> Array:
    """Return a damped Newton step, or zero once it is below `tolerance` of the local width.

    The step is the longer of two: Newton's, capped below twice the reweighting step; and Newton's,
    regularised by a bound on the third derivative, which crosses flat stretches quickly.
    """
    score, curvature, total = derivatives(terms, mu)
    inverse = 1 / total
    reweighting, bend = score * inverse, jnp.maximum(curvature * inverse, 0.0)
    doubt = lax.broadcast_to_rank(jnp.max(terms.doubt, 0), mu.ndim)
    reach = jnp.abs(reweighting) * jnp.sqrt(doubt * total)
    regularised = (bend + jnp.sqrt(bend**2 + 4 * reach)) / 2
    damping = jnp.minimum(jnp.maximum(bend, _SAFE_DAMPING), regularised)
    if tolerance:
        reweighting = jnp.where(score * reweighting > tolerance**2, reweighting, 0.0)
    return reweighting / jnp.maximum(damping, 1e-12)


def descend(
    terms: Terms, starts: Array, tolerance: float, limits: tuple[Array, Array] | None = None
) -> tuple[Array, Array]:
    """Return the minimum below each start, and whether it settled to `tolerance` of its width.

    A descent ends early where it meets one of its `limits`.
    """

    def advance(state: Any) -> Any:
        mu, _, count = state
        moved = mu + descent_step(terms, mu, tolerance)
        return moved if limits is None else jnp.clip(moved, *limits), mu, count + 1

    mu, previous, _ = lax.while_loop(
        lambda state: (jnp.abs(state[0] - state[1]) > 0).any() & (state[2] < MAX_STEPS),
        advance,
        (starts, jnp.full_like(starts, jnp.inf), 0),
    )
    # Among large residuals, the score's own rounding may keep a minimum from coming to rest.
    rounding = 8 * jnp.finfo(mu.dtype).eps * jnp.abs(terms.values).max(0)
    return mu, jnp.abs(mu - previous) <= lax.broadcast_to_rank(jnp.minimum(rounding, 1e-3), mu.ndim)


def lowest(candidates: Array, deviances: Array) -> Array:
    """Return the candidate, along the first axis, with the least deviance."""

    def keep(best: Any, challenger: Any) -> Any:
        is_better = challenger[1] < best[1]
        return jax.tree.map(lambda new, old: jnp.where(is_better, new, old), challenger, best)

    nothing = jnp.full_like(candidates[0], jnp.nan), jnp.full_like(candidates[0], jnp.inf)
    return fold(keep, nothing, (candidates, computed_once(deviances)))[0]


def midpoints(values: Array) -> Array:
    """Return the point halfway from each value to the next above. The largest stays put."""

    def nearer(above: Array, value: Array) -> Array:
        return jnp.where((value[None] > values) & (value[None] < above), value[None], above)

    above = fold(nearer, jnp.broadcast_to(values.max(0, keepdims=True), values.shape), values)
    return (values + above) / 2


def race(terms: Terms) -> Array:
    """Return the best point after a few float32 steps from every measurement.

    The data must lie about zero, in units of a typical error, as toys do. Only the moves are taken
    from float32, so that a start on a very precise measurement stays exactly on it.
    """
    terms = lax.stop_gradient(terms)
    starts = terms.values if len(terms.values) <= _RUNNERS else _heat_winners(terms)
    if terms.known is not None and len(starts) <= _FEW:
        starts = jnp.concatenate([starts, midpoints(starts)])  # a minimum may lie between two

    def rounded(values: Array) -> Array:
        return jnp.clip(values, -_RACE_RANGE, _RACE_RANGE).astype(jnp.float32)

    precision = jnp.minimum(terms.precision, _RACE_RANGE**2).astype(jnp.float32)
    rough = jax.tree.map(lambda x: x.astype(jnp.float32), terms)
    rough = rough._replace(values=rounded(terms.values), precision=precision)
    mu = lax.fori_loop(0, _RACE_STEPS, lambda _, mu: mu + descent_step(rough, mu), rounded(starts))
    moves = jnp.where(jnp.isfinite(mu), mu - rounded(starts), 0.0)
    candidates = computed_once(starts + moves.astype(starts.dtype))
    return lowest(candidates, product_deviance(terms, candidates))


def _heat_winners(terms: Terms) -> Array:
    """Deal many measurements into heats, and return the one with the least deviance in each."""
    if terms.known is not None:  # doubting the total errors ranks nearly alike, and needs no cubic
        precision = terms.precision / (1 + terms.known * terms.precision)
        terms = computed_once(Terms(terms.values, precision, terms.doubt.max(0, keepdims=True)))
    rounds = -(-len(terms.values) // _RUNNERS)
    places = np.arange(rounds * _RUNNERS).reshape(rounds, _RUNNERS) % len(terms.values)
    return computed_once(
        lowest(terms.values[places], product_deviance(terms, terms.values)[places])
    )


def polish(terms: Terms, start: Array, *, final_step: bool = False) -> tuple[Array, Array]:
    """Return the minimum below `start`, with its implicit derivatives, and whether it settled.

    The deviance there is right to its rounding. A final step does the same for the position.
    """
    fixed = lax.stop_gradient(terms)
    mu, is_settled = descend(fixed, start, tolerance_for(start, 1 / 2 if final_step else 2 / 5))
    if final_step:
        mu = mu + descent_step(fixed, mu)
    return implicit_root(_score, mu, terms), is_settled


def _score(mu: Array, terms: Terms) -> Array:
    return derivatives(terms, mu).score


def tolerance_for(like: Array, power: float) -> float:
    """Newton's method squares the error, so the last step may be far longer than the rounding."""
    return float(jnp.finfo(like.dtype).eps) ** power

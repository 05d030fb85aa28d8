"""The derivative of a sampled posterior by an ε² that is small or zero.

The score of the law p of x = ln τ grows as 1/ε², and its noise with it. But for d = 2ε²,

    ∂p/∂d = (b p)″ − p′ + a remainder of order p,    b = 1 + 2x/3,

so by parts the derivative of ∫ p g is ∫ p (b g″ + g′), plus the remainder's tame score. Differences
give g′ and g″ at some of the draws. They join the mixture with weights of zero that have slopes.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from dubio.bayes.draws import evaluate
from dubio.bayes.mixture import Mixture
from dubio.bayes.modes import joined
from dubio.bayes.proposals import resample
from dubio.bayes.scale_law import descent, finite_shape
from dubio.model.system import System
from dubio.numerics.derivatives import change, custom_jvp, no_second_derivative
from dubio.numerics.precision import Array

_SMALL = 0.05
_NO_REMAINDER = 1e-3  # below this d, its mean is negligible and its rounding is not


@custom_jvp
def without_steep_score(log_density: Array, doubt: Array, x: Array) -> Array:
    """Return the draws' log densities, with only the remainder left in the scores of small d."""
    return log_density


@without_steep_score.defjvp
def _without_steep_score_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    doubt, x = lax.stop_gradient(primals[1:])
    is_replaced = (doubt >= _NO_REMAINDER) & (doubt < _SMALL)
    shape, x = jnp.where(is_replaced, finite_shape(doubt), 0.0), jnp.where(is_replaced, x, 0.0)
    slope = -shape * jnp.expm1(-x)  # of −ln p
    steep = (1 + 2 * x / 3) * (slope**2 - shape * jnp.exp(-x)) - slope / 3
    return without_steep_score(*primals), tangents[0] - (tangents[1] * steep).sum(0)


def scored_system(system: System) -> System:
    """Return the system at which to evaluate the draws."""
    doubt = system.rows.doubt
    return system.with_rows(doubt=jnp.where(doubt < _NO_REMAINDER, lax.stop_gradient(doubt), doubt))


@custom_jvp
def with_differences(
    mixture: Mixture, log_evidence: Array, ratios: Array, problem: tuple[Array, ...]
) -> tuple[Mixture, Array, Array]:
    """Add the differences. `problem` is the system, its directions, the draws and the ceilings."""
    added = (0, (2 * len(ratios) + 1) * _point_count(mixture, ratios))
    weights, means, variances = mixture
    means, variances = (jnp.pad(x, [(0, 0), added], constant_values=1) for x in (means, variances))
    return Mixture(jnp.pad(weights, added), means, variances), log_evidence, ratios


with_differences.defjvp(lambda primals, tangents: jax.jvp(_differenced, primals, tangents))


def _point_count(mixture: Mixture, ratios: Array) -> int:
    return max(len(mixture.weights) // 8 // (2 * len(ratios) + 1), 4)


def _differenced(
    mixture: Mixture, log_evidence: Array, ratios: Array, problem: tuple[Any, ...]
) -> tuple[Mixture, Array, Array]:
    system, directions, *draws = problem
    weights, x, ceilings = lax.stop_gradient((mixture.weights, *draws))
    chosen = resample(jnp.log(weights), _point_count(mixture, ratios))
    x, ceilings = x[:, chosen], ceilings[:, chosen // (len(weights) // ceilings.shape[1])]
    doubt = system.rows.doubt
    is_small = doubt < _SMALL
    growth = jnp.where(is_small, change(doubt), 0.0) + no_second_derivative(doubt, is_small)
    # A small d's own law would swamp g, so a shape of 1 stands in, and is taken out again.
    wide = system.with_rows(doubt=jnp.where(is_small, 0.5, doubt))
    step = max(float(jnp.finfo(x.dtype).eps) ** 0.25, 1e-3)

    def displaced(direction: Array) -> tuple[Array, ...]:
        moved = x + step * direction[:, None]
        found = evaluate(wide, directions, moved, ceilings)
        law = jnp.where(is_small, descent(moved, jnp.exp(-moved)), 0.0).sum(0)
        return (found.log_density + law)[None], found.means, found.variances, jnp.exp(moved / 2)

    identity = jnp.eye(len(x))
    found = lax.map(displaced, jnp.concatenate([identity, -identity, 0 * identity[:1]]))
    logs = found[0][:, 0] - lax.stop_gradient(found[0][-1])
    bend, slope = growth * (1 + 2 * x / 3) / step**2, growth / (2 * step)
    factors = jnp.concatenate([bend + slope, bend - slope, -2 * bend.sum(0, keepdims=True)])
    is_sound = jnp.isfinite(logs).all(0, keepdims=True)
    added = factors * jnp.exp(jnp.where(is_sound, jnp.minimum(logs, 30.0), -jnp.inf))
    added = added.ravel() * jnp.exp(-change(log_evidence)) / len(chosen)
    added += float(jnp.finfo(x.dtype).tiny) ** 0.5  # so that the slopes survive a logarithm
    total = 1 + added.sum()
    means, variances, roots = joined(found[1:])
    return (
        Mixture(
            jnp.concatenate([mixture.weights, added]) / total,
            jnp.concatenate([mixture.means, means], 1),
            jnp.concatenate([mixture.variances, variances], 1),
        ),
        log_evidence + jnp.log(total),
        (ratios + roots @ added) / total,
    )

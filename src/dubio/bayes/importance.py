"""Adaptive importance sampling of ln τ. Each round of draws shapes the proposal of the next.

A proposal has eight groups of components:

    2   fitted to the draws so far, which suits many scales
    1   the same, reaching down to the quoted errors, where a gamma law's tail is too light
    1   the same, times √τ for a few scales in turn, for the inflations
    1   at the modes in turn, so that none is ever lost
    2   around single draws of the last round, which suits curved ridges and shallow modes
    1   around draws that carry the variance of μ, and with tails as heavy as it needs
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp

from dubio.bayes.draws import Draws, evaluate
from dubio.bayes.mixture import Mixture
from dubio.bayes.modes import find_modes, joined
from dubio.bayes.proposals import (
    Moments,
    Proposal,
    bridged,
    local_laws,
    lowered,
    resample,
    scattered,
)
from dubio.bayes.small_doubts import scored_system, with_differences, without_steep_score
from dubio.fitting.scales import PRECISE, THOROUGH
from dubio.model.system import System, lane_count
from dubio.numerics.batching import on_cpu
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array

_GROUP = 4
_COMPONENTS = 8 * _GROUP
_LEAST_ROUNDS = 8
_THOROUGH_ABOVE = 2**12  # draws; fewer would cost less than the search for modes
_TEMPERING = 0.2  # on the modes' rough masses, so that the lesser ones are tried too
_LEAST_EFFECTIVE_DRAWS = 50
_MOST_LOST_DRAWS = 0.02


class Sample(NamedTuple):
    mixture: Mixture
    log_evidence: Array  # with a flat prior on β/√2π
    ratios: Array  # (K,): E[√τ]
    is_resolved: Array
    is_enough: Array
    ratio_errors: Array  # (K,): relative to the ratios


def gaussian_sample(system: System, directions: Array) -> Sample:
    """Return the exact posterior of a system with no doubted source."""
    nothing = jnp.zeros((0, 1))
    found = evaluate(system, directions, nothing, nothing)
    mixture, log_density = Mixture(jnp.ones(1), found.means, found.variances), found.log_density[0]
    none = nothing[:, 0]
    return Sample(mixture, log_density, none, log_density > -jnp.inf, jnp.array(True), none)


def importance_sample(system: System, directions: Array, words: Array, draws: int) -> Sample:
    """Sample a system of one row, for the parameters `directions` × β."""
    size, scales = len(system.rows.mask), len(system.rows.rank)
    effort = THOROUGH if draws > _THOROUGH_ABOVE else PRECISE
    lanes = lane_count(size if system.matrices else 4, scales)
    lanes = min(lanes, draws // (_LEAST_ROUNDS * _COMPONENTS))
    # On the CPU, one width for both lets XLA compile the evaluation once.
    width = lanes if on_cpu() else min(lanes, 256)
    modes = find_modes(*lax.stop_gradient((system, directions)), effort, width)
    rounds = draws // (lanes * _COMPONENTS)
    at_modes = resample(_TEMPERING * modes.log_importance, _GROUP * _LEAST_ROUNDS)
    at_modes = at_modes.reshape(_GROUP, _LEAST_ROUNDS)

    scored = scored_system(system)

    def one_round(state: tuple[Moments, Proposal], index: Array) -> tuple[Any, Any]:
        moments, local = state
        fitted, defensive = moments.laws(), modes.laws.take(at_modes[:, index % _LEAST_ROUNDS])
        parts = (fitted, fitted, bridged(fitted), _tilted(fitted, index), defensive, local)
        proposal = jax.tree.map(lambda *x: jnp.concatenate(x, 1), *parts)

        def block(component: Array) -> tuple[Array, Draws]:
            first = (index * _COMPONENTS + component) * lanes
            x = proposal.draw(words, component, (first + jnp.arange(lanes)).astype(jnp.uint32))
            x, ceiling = computed_once((x, proposal.ceilings[:, component, None]))
            return x, computed_once(evaluate(scored, directions, x, ceiling))

        x, found = joined(lax.map(block, jnp.arange(_COMPONENTS)))
        each = proposal.log_densities(x)
        log_density = without_steep_score(found.log_density, system.rows.doubt, x)
        log_weights = log_density - logsumexp(each, 0) + np.log(_COMPONENTS).item()
        log_ratios = logsumexp(log_weights[None] + x / 2, 1, keepdims=True)
        claims = log_weights[None] + jax.nn.log_softmax(each[:_GROUP], 0)
        moments = moments.blended(x, claims, 2 / (index + 3.0 + scales / lanes / 2))
        state = lax.stop_gradient((moments, _local(system, proposal, log_weights, found)))
        return state, (log_weights, found.means, found.variances, log_ratios, x, proposal.ceilings)

    fitted, local = (
        modes.laws.take(resample(modes.log_importance / 2, groups * _GROUP)) for groups in (1, 3)
    )
    results = lax.scan(one_round, (Moments.of(scattered(fitted)), local), jnp.arange(rounds))[1]
    adapted = jax.tree.map(lambda x: x[rounds // _LEAST_ROUNDS :], results)
    log_weights, means, variances, log_ratios, *points = joined(adapted)
    log_total = logsumexp(log_weights)
    weights = jnp.exp(log_weights - log_total)
    mixture, log_evidence, ratios = with_differences(
        Mixture(weights, means, variances),
        log_total - np.log(len(weights)).item(),
        jnp.exp(logsumexp(log_ratios, 1) - log_total),
        (system, directions, *points),
    )
    return Sample(
        mixture,
        log_evidence,
        ratios,
        modes.is_resolved & (jnp.mean(log_weights == -jnp.inf) < _MOST_LOST_DRAWS),
        _LEAST_EFFECTIVE_DRAWS * (weights**2).sum() <= 1,
        _ratio_errors(*lax.stop_gradient((weights, log_ratios))),
    )


def _ratio_errors(weights: Array, log_ratios: Array) -> Array:
    """Compare each round's share of a ratio with its share of the weight."""
    rounds = log_ratios.shape[1]
    gaps = jax.nn.softmax(log_ratios, 1) - weights.reshape(1, rounds, -1).sum(2)
    return jnp.sqrt((gaps**2).sum(1) * rounds / (rounds - 1))


def _tilted(laws: Proposal, index: Array) -> Proposal:
    scales = len(laws.shapes)
    period = min(scales, 4 * _GROUP)
    turn = (index * _GROUP + jnp.arange(_GROUP)) % period
    return lowered(laws, jnp.where((jnp.arange(scales) % period)[:, None] == turn[None], 0.5, 0.0))


def _local(system: System, proposal: Proposal, log_weights: Array, found: Draws) -> Proposal:
    by_mass, by_spread = log_weights, found.log_spreads(log_weights)
    chosen = jnp.concatenate([resample(by_mass, 2 * _GROUP), resample(by_spread, _GROUP)])
    found = jax.tree.map(lambda x: x[..., chosen], found)
    ceilings = proposal.ceilings[:, chosen // (len(log_weights) // _COMPONENTS)]
    is_tilted = np.arange(len(chosen))[None] >= 2 * _GROUP
    return lowered(local_laws(system.rows, found, ceilings), is_tilted * found.shares)

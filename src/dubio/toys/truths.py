"""The true errors that a calibration's toys are drawn from. docs/methods.md gives the reasons.

`doubt` is 2ε². A `leverage` is τ tr(ΠU): for one measurement, the doubted share of its variance.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp

from dubio.model.likelihood import bias, updated_scale, weight
from dubio.model.solution import solve_at
from dubio.model.system import System
from dubio.model.terms import Terms
from dubio.numerics.elementary import computed_once, log
from dubio.numerics.precision import Array

_STEPS = 5
_NODES, _SHARED_NODES = 20, 80  # many directions make a scale's posterior narrow
_CONDITIONED_ABOVE = 0.5 + 1e-6  # 2ε², in a correlated model


def averaged_scale(
    doubt: Array,
    rank: Array | float,
    known: Array,
    square: Array,
    power: Array | None = None,
    nodes: int = _NODES,
) -> Array:
    """Return Cowan's update of τ, averaged over the posterior: in the mean, or a `power` mean.

    The source has `rank` equal directions. In units of its quoted variance, each has the `known`
    variance too, and their residuals' squares add up to `square`. The most probable τ will not do:
    a quoted error that came out far too small keeps it there, whatever the residual.
    """
    largest = 1e-8 * float(jnp.finfo(square.dtype).max)
    known, square = jnp.minimum(known, largest), jnp.minimum(square, largest)
    doubt, rank, known, square = (x[None] for x in jnp.broadcast_arrays(doubt, rank, known, square))
    spread = jnp.maximum(doubt, 1e-6)
    margin = log(1 + 5.6 * jnp.sqrt(spread) + 16 * spread)  # the prior's left side falls by e⁸
    low, high = computed_once(
        (-log(1 + doubt * rank) - margin, log(1 + doubt * (square + known)) + 2 * margin)
    )
    logs = low + (high - low) * ((np.arange(nodes) + 0.5) / nodes)[:, None, None].astype(low.dtype)
    scales = computed_once(jnp.exp(logs))
    variances = known + scales
    line = computed_once((logs + 1 / scales) / spread + square / variances + rank * log(variances))
    log_weights, share = (line.min(0, keepdims=True) - line) / 2, scales / variances
    updates = updated_scale(doubt, share * (share * square + rank * known), rank)
    weights = computed_once(jnp.exp(log_weights))
    if power is None:
        return (weights * updates).sum(0) / weights.sum(0)
    terms = computed_once(log_weights + power[None] * log(updates))
    return jnp.exp((logsumexp(terms, 0) - log(weights.sum(0))) / power)


def is_conditioned(system: System) -> Array:
    """Return for each scale whether its toys are. That costs the control variate."""
    doubt = system.rows.doubt
    is_own = np.arange(len(doubt))[:, None] < len(doubt) - system.shared_count
    return is_own & (doubt > _CONDITIONED_ABOVE)


def _power(doubt: Array, rank: Array | float, is_conditioned: Array | bool, of_toy: bool) -> Array:
    """Return the power of each scale's mean, as chosen by coverage.

    The data's estimate is above a toy's wherever the residuals may be the known errors' doing.
    Without that gap, the double bootstrap corrects too little there. Conditioning does most of it.
    """
    square = jnp.clip(doubt / 2, 0.01, 1.0)
    if of_toy:
        return jnp.where(is_conditioned, 1.0, -2 * jnp.sqrt(square))
    unconditioned = jnp.minimum(square * (0.5 + 1 / jnp.maximum(rank, 1)), 1.0)
    return jnp.where(is_conditioned, 1 + 0.2 * square, unconditioned)


def true_variances(system: System, log_scales: Array, of_toy: bool = False) -> Array:
    """Descend D'Agostini's line from Cowan's fit, whose own scales shrink too far.

    Each scale is then averaged, with the others held.
    """
    rows = system.rows

    def update(_: Array, log_scales: Array) -> Array:
        return log(solve_at(system, log_scales).next_marginal_scales)

    log_scales = lax.fori_loop(0, _STEPS - 1, update, log_scales)
    found, least = solve_at(system, log_scales), float(jnp.finfo(log_scales.dtype).tiny) ** 0.4
    # A source's directions are unequal, and those along its biases stand for all.
    share = jnp.clip(found.bias_leverages, least, 1.0)
    leverages, share, biases = computed_once((found.leverages, share, found.squared_biases))
    known, square = found.scales * (1 - share) / share, jnp.maximum(biases, 0.0) / share**2
    rank = jnp.maximum(leverages / share, 1.0)
    nodes = _SHARED_NODES if system.shared_count else _NODES
    power = _power(rows.doubt, rows.rank, is_conditioned(system), of_toy)
    averaged = averaged_scale(rows.doubt, rank, known, square, power, nodes)
    return jnp.where(share > 2 * least, averaged, found.scales) * rows.quoted


def true_errors(terms: Terms, mu: Array, is_free: bool = False, of_toy: bool = False) -> Array:
    """Average each scale with μ fixed, or else descend D'Agostini's line with μ free."""
    is_used, residuals = terms.precision > 0, terms.values - mu[None]
    known = 0.0 if terms.known is None else terms.known
    doubt = terms.doubt / (1 - terms.doubt)
    quoted = (1 + doubt) / jnp.where(is_used, terms.precision, 1.0)

    def update(_: Array, variances: Array) -> Array:
        weights = jnp.where(is_used, 1 / (known + variances), 0.0)
        shares = weights / weights.sum(0, keepdims=True)
        own = residuals - (shares * residuals).sum(0, keepdims=True)
        fraction = variances * weights
        return quoted * updated_scale(
            doubt, (fraction * own) ** 2 / quoted, fraction * (1 - shares)
        )

    if is_free or terms.known is None:
        variances = 1 / jnp.where(is_used, weight(terms, bias(terms, residuals)), 1.0)
    else:
        power = None if of_toy else _power(doubt, 1.0, True, of_toy)  # the mean is the faster
        square = residuals**2 / quoted
        variances = quoted * averaged_scale(doubt, 1.0, known / quoted, square, power)
    return jnp.sqrt(lax.fori_loop(0, _STEPS, update, variances) if is_free else variances)


def conditioning(doubt: Array, leverage: Array, square: Array, log_omega: Array) -> Array:
    """Return the factor on a true variance that makes a toy estimate what the data did.

    `square` is the toy's squared bias over that variance. For a whole error the estimate is
    sufficient, so the toys then have the data's exact conditional law. A known error spoils that.
    The factor then fades as a power of the leverage, which was chosen by coverage.
    """
    power = jnp.maximum(2 * jnp.maximum(doubt / 2, 1e-6) ** -0.5, 1.0)
    tiny = float(jnp.finfo(square.dtype).tiny)
    strength = jnp.exp(power * log(jnp.clip(leverage, tiny, 1.0)))
    estimate = (jnp.exp(log_omega) + doubt * square) / (1 + doubt * leverage)
    return jnp.exp(-strength * log(jnp.maximum(estimate, tiny)))

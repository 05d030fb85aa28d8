"""The true errors that a calibration's toys are drawn from. docs/methods.md gives the reasons.

`doubt` is 2ε². A `leverage` is τ tr(ΠU): for one measurement, the doubted share of its variance.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.model.likelihood import updated_scale
from dubio.model.solution import solve_at
from dubio.model.system import System
from dubio.numerics.elementary import computed_once, log
from dubio.numerics.precision import Array

ESTIMATE_STEPS = 5
_NODES, _SHARED_NODES = 20, 80  # many directions make a scale's posterior narrow
_RAISED_FROM, _RAISED_SLOPE, _MOST_RAISED = 0.5, 5.0, 0.9  # by ε; chosen by coverage


def averaged_scale(
    doubt: Array, rank: Array | float, known: Array, square: Array, nodes: int = _NODES
) -> Array:
    """Return Cowan's update of τ, with the squared biases averaged over their posterior.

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
    weights = computed_once(jnp.exp((line.min(0, keepdims=True) - line) / 2))
    share = scales / variances
    biases = (weights * share * (share * square + rank * known)).sum(0) / weights.sum(0)
    return updated_scale(doubt[0], biases, rank[0])


def true_variances(system: System, log_scales: Array, is_free: bool = False) -> Array:
    """Descend D'Agostini's line from Cowan's fit, whose own scales shrink too far.

    Unless μ `is_free`, each scale is then averaged, with the others held.
    """
    rows = system.rows

    def update(_: Array, log_scales: Array) -> Array:
        return log(solve_at(system, log_scales).next_marginal_scales)

    log_scales = lax.fori_loop(0, ESTIMATE_STEPS - (not is_free), update, log_scales)
    if is_free:
        return jnp.exp(log_scales) * rows.quoted
    found, least = solve_at(system, log_scales), float(jnp.finfo(log_scales.dtype).tiny) ** 0.4
    # A source's directions are unequal. Counting more of them raises the estimate, which keeps the
    # coverage up above ε = 0.5, at the price of wider intervals where the source is small.
    share = jnp.clip(found.bias_leverages, least, 1.0)
    mean = jnp.clip(found.leverages / jnp.maximum(rows.rank, 1), least, 1.0)
    raised = jnp.clip(_RAISED_SLOPE * (jnp.sqrt(rows.doubt / 2) - _RAISED_FROM), 0, _MOST_RAISED)
    share *= jnp.exp(raised * log(mean / share))
    leverages, share, biases = computed_once((found.leverages, share, found.squared_biases))
    known, square = found.scales * (1 - share) / share, jnp.maximum(biases, 0.0) / share**2
    rank, nodes = (
        jnp.maximum(leverages / share, 1.0),
        _SHARED_NODES if system.shared_count else _NODES,
    )
    averaged = averaged_scale(rows.doubt, rank, known, square, nodes)
    return jnp.where(share > 2 * least, averaged, found.scales) * rows.quoted


def conditioning(doubt: Array, leverage: Array, square: Array, log_omega: Array) -> Array:
    """Return the factor on a true variance that makes a toy estimate what the data did.

    `square` is the toy's squared bias over that variance. For a whole error the estimate is
    sufficient, so the toys then have the data's exact conditional law. A known error spoils that.
    The factor then fades as a power of the leverage, which was chosen by coverage.
    """
    power = jnp.maximum(2 * jnp.maximum(doubt / 2, 1e-6) ** -1.5, 1.0)
    tiny = float(jnp.finfo(square.dtype).tiny)
    strength = jnp.exp(power * log(jnp.clip(leverage, tiny, 1.0)))
    estimate = (jnp.exp(log_omega) + doubt * square) / (1 + doubt * leverage)
    return jnp.exp(-strength * log(jnp.maximum(estimate, tiny)))

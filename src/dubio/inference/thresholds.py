"""The analytic thresholds on q.

Bartlett's corrections are to order ε², and are taken at the fit. They are those of Canonero and
Cowan (arXiv:2407.05322), rewritten so that they need no matrix over the biases.
"""

import jax.numpy as jnp
from jax.scipy.special import erfinv

from dubio.model.likelihood import bias, weight
from dubio.model.solution import Solution, solve_at
from dubio.model.system import held_at, split_scales
from dubio.model.terms import Terms
from dubio.numerics.precision import Array


def wilks_threshold(cl: Array, parameters: int = 1) -> Array:
    """Return the quantile of χ² with one or two degrees of freedom."""
    return 2 * erfinv(cl) ** 2 if parameters == 1 else -2 * jnp.log1p(-cl)


def _excess(doubt: Array, rank: Array | int, leverage: Array, squared: Array) -> Array:
    """Return E[Q] above its degrees of freedom, from each scale's τ tr(ΠU) and τ² tr(ΠUΠU)."""
    return jnp.sum(doubt / 2 * (2 * squared + 2 * rank * leverage - leverage**2), 0)


def independent_bartlett(terms: Terms, best: Array) -> tuple[Array, Array]:
    """Return E[q], and E[least Q] above its degrees of freedom."""
    own = weight(terms, bias(terms, terms.values - best[None]))
    held = jnp.where(own > 0, 1.0 if terms.known is None else 1 / (1 + terms.known * own), 0.0)
    free = held * (1 - held * own / jnp.sum(held * own, 0, keepdims=True))
    held, free = (_excess(terms.doubt / (1 - terms.doubt), 1, x, x**2) for x in (held, free))
    return 1 + held - free, free


def correlated_bartlett(fit: Solution, tested: int) -> tuple[Array, Array]:
    """Return E[q] over the number of tested parameters, and E[least Q] above its freedom."""
    held = solve_at(held_at(fit.system, jnp.zeros((tested, 1))), jnp.log(fit.scales))
    excess = _correlated_excess(fit)
    return 1 + (_correlated_excess(held) - excess) / tested, excess


def _correlated_excess(solution: Solution) -> Array:
    system, leverages = solution.system, solution.leverages
    squared = leverages[: len(leverages) - system.shared_count] ** 2
    if system.matrices is not None:
        products = jnp.einsum("sij,jkl->sikl", system.matrices.doubted, solution.projector)
        traces = (products * products.swapaxes(1, 2)).sum((1, 2))
        squared = jnp.concatenate(
            [squared, split_scales(system, solution.variances)[1] ** 2 * traces]
        )
    return _excess(system.rows.doubt, system.rows.rank, leverages, squared)

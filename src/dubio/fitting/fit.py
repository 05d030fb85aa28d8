"""The maximum-likelihood fit and the likelihood ratio."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from dubio.errors import Status
from dubio.fitting.search import local_minima, lowest, polish
from dubio.model.checks import checked_mu
from dubio.model.independent import Independent, downgrade, nan_unless_converged, with_arguments
from dubio.model.likelihood import Profile, deviance
from dubio.model.terms import Standardised, standardise
from dubio.numerics.batching import on_cpu, over_batch, rows_within
from dubio.numerics.precision import Array


class HasStatus:
    status: Array

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Fit(HasStatus):
    mu: Array
    status: Array  # a Status code for each fit


def fit(model: Independent) -> Fit:
    """Return the global maximum of the likelihood, for each row of the batch.

    >>> import dubio
    >>> model = dubio.independent([1, 3, 2.5], 1, dubio.ErrorOnError.from_epsilon(0.3))
    >>> round(float(fit(model).mu), 4)
    2.2279
    """
    (model,) = with_arguments(model)
    block = rows_within(2**12 if on_cpu() else 2**26, model.size * min(model.size, 8))
    return over_batch(_fit, model.batch_shape, (model,), block=block, blocks_per_call=16)


def likelihood_ratio(model: Independent, mu: Any) -> Array:
    """Return q(mu) = 2 ln[L(best fit) / L(mu)] ≥ 0. `mu` broadcasts against the batch axes."""
    best = fit(model).mu
    model, mu, best = with_arguments(model, mu=checked_mu(mu), best=best)
    block = rows_within(2**13 if on_cpu() else 2**22, model.size)
    return over_batch(_ratio, mu.shape, (model, mu, best), block=block, blocks_per_call=4)


def best_fit(standard: Standardised, minima: Array) -> Fit:
    """Return the best of `local_minima`, in the standard units."""
    terms = standard.terms
    start = lowest(minima, deviance(jax.lax.stop_gradient(terms), minima))
    mu, is_settled = polish(terms, start, final_step=True)
    status = downgrade(standard.status, jnp.isfinite(mu), Status.NOT_FINITE)
    return Fit(mu, downgrade(status, is_settled, Status.STEP_LIMIT))


def floored(ratio: Array) -> Array:
    """Return max(q, 0). The floor only removes rounding, so it leaves the derivatives alone."""
    return ratio - jax.lax.stop_gradient(jnp.minimum(ratio, 0.0))


def _fit(model: Independent) -> Fit:
    standard = standardise(model)
    best = best_fit(standard, local_minima(standard.terms))
    return Fit(nan_unless_converged(best.status, best.mu * standard.unit), best.status)


def _ratio(model: Independent, mu: Array, best: Array) -> Array:
    standard = standardise(model)
    return floored(Profile(standard.terms, best / standard.unit).at(mu / standard.unit))

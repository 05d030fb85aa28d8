"""Tail probabilities of q, by importance sampling."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from dubio.errors import InputError, Status
from dubio.model.checks import require
from dubio.model.datasets import Data
from dubio.model.independent import Model, checked_parameters, with_arguments
from dubio.model.status import HasStatus, downgrade, nan_unless_converged
from dubio.numerics.batching import on_cpu
from dubio.numerics.precision import Array, as_floats, evaluate, is_traced, namespace
from dubio.toys.ensembles import checked_count, over_toys
from dubio.toys.importance import SMALLEST_P_VALUE, tilted_block

_LEAST_EFFECTIVE_TOYS = 400  # an error of 5%; a larger one is itself too uncertain
_TOYS_PER_PART = 2**21


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class TailProbability(HasStatus):
    p_value: Array
    p_value_error: Array  # with the weight of the failed toys, which might all lie in the tail
    sigmas: Array  # the two-sided Gaussian equivalent
    effective_toys: Array  # how many plain toys in the tail would be as precise
    failed: Array
    status: Array


class TailSums(NamedTuple):
    """Sums over toys, which add up from part to part."""

    toys: Array
    failed: Array
    failed_weight: Array
    weight: Array  # of the toys in the tail
    squared_weight: Array


def tail_probability(
    key: Any,
    model: Model,
    q: Any,
    n: int = 1_000_000,
    ensemble: str = "cowan",
    *,
    parameter: int | None = None,
) -> TailProbability:
    """Return the chance that a toy's likelihood ratio at the true μ is at least `q`.

    The toys are those of `toy_likelihood_ratios`, but `n` of them are drawn mostly in the tail,
    and weighted. `q` broadcasts against the batch axes, and all its entries share the toys.

    >>> import dubio
    >>> model = dubio.independent([0], 1, dubio.ErrorOnError.from_epsilon(0.0))
    >>> round(float(tail_probability(1, model, 25.0, 100_000).sigmas), 1)
    5.0
    """
    n, q, (model,) = checked_count("n", n, 1), as_floats("q", q), with_arguments(model)
    require("q", q, namespace(q).isfinite(q) & (q >= 0), "give a finite number, zero or above")
    if len(checked_parameters(model, parameter)) > 1:
        raise InputError("the model has several parameters; name one with parameter=")
    q, zero = with_arguments(model, q=q)[1], namespace(q).zeros(model.parameter_shape)
    step, total = max(_TOYS_PER_PART // q.size, 2**12), None
    for first in range(0, n, step):
        place = min(step, n - first), ensemble, first
        toys = over_toys(_weighted_ratios, key, model, zero, *place, parameters=parameter)
        sums = evaluate(tail_sums, *toys, q)
        total = sums if total is None else TailSums(*map(sum, zip(total, sums, strict=True)))
    return evaluate(tail_from, total)


def _weighted_ratios(data: Data, mu: Array, *place: Array, **options: Any) -> tuple[Array, Array]:
    (experiments, toys, _, status), weights = tilted_block(data, mu, *place, **options)
    return nan_unless_converged(
        status, (experiments.fit(experiments.prepared(toys)).ratios, weights)
    )


def tail_sums(ratios: Array, weights: Array, q: Array) -> TailSums:
    """Sum over the first axis. The other axes of the toys broadcast against `q`."""
    # The rounding of XLA's sums on the CPU depends on the number of cores, and NumPy's does not.
    xp = np if on_cpu() and not is_traced(ratios, weights, q) else jnp
    ratios, weights = (xp.moveaxis(xp.asarray(x), 0, -1) for x in (ratios, weights))
    q = xp.asarray(q)[..., None]
    ratios, weights = (x[(None,) * (q.ndim - x.ndim)] for x in (ratios, weights))
    has_failed, inside = xp.isnan(ratios), xp.where(ratios >= q, weights, 0.0)
    sums = (x.sum(-1) for x in (has_failed, xp.where(has_failed, weights, 0.0), inside, inside**2))
    toys = xp.where(q[..., 0] >= 0, ratios.shape[-1], np.nan)
    return TailSums(*xp.broadcast_arrays(toys, *sums))


@jax.jit
def tail_from(sums: TailSums) -> TailProbability:
    """Return the estimate. If no toy reached the tail, the p-value is NaN."""
    p_value, lost = sums.weight / sums.toys, sums.failed_weight / sums.toys
    error = jnp.sqrt(jnp.maximum(sums.squared_weight / sums.toys - p_value**2, 0.0) / sums.toys)
    effective = jnp.where(sums.weight > 0, sums.weight**2 / sums.squared_weight, 0.0)
    status = jnp.full(p_value.shape, Status.CONVERGED, jnp.int32)
    status = downgrade(status, jnp.isfinite(lost), Status.INVALID_INPUT)
    status = downgrade(status, (p_value == 0) | (p_value >= SMALLEST_P_VALUE), Status.UNRESOLVED)
    p_value = jnp.where(p_value > 0, jnp.minimum(p_value, 1.0), jnp.nan)
    p_value, error = nan_unless_converged(status, (p_value, error + lost + 0 * p_value))
    is_precise = (effective >= _LEAST_EFFECTIVE_TOYS) & (lost <= 0.1 * p_value)
    status = downgrade(status, is_precise, Status.IMPRECISE)
    sigmas = jnp.abs(ndtri(p_value / 2))
    return TailProbability(p_value, error, sigmas, effective, sums.failed, status)

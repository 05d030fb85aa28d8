"""An added variance: each measurement has an unknown offset, drawn from Normal(0, τ²).

The posterior is Erler and Ferro-Hernández's (arXiv:2004.01219), with the prior det(V + τ²)^(−α/2N)
on τ². The frequentist twin profiles the likelihood over τ², as in a random-effects meta-analysis.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import erfinv

from dubio.bayes.posterior import summarise, with_levels
from dubio.bayes.prior import Prior
from dubio.errors import InputError, Status
from dubio.fitting.fit import Fit, fit, likelihood_ratio, log_likelihood
from dubio.hierarchy import offsets
from dubio.hierarchy.hyperprior import require_one_parameter
from dubio.hierarchy.profiled import MOST_TOYS, Family, profiled_interval, with_axes_for
from dubio.inference.interval import interval, not_differentiable
from dubio.model.checks import checked_mu, is_positive, require
from dubio.model.correlated import Correlated
from dubio.model.dispatch import extend
from dubio.model.independent import Model, with_arguments
from dubio.model.status import downgrade, measurement_status, nan_unless_converged
from dubio.model.terms import error_unit
from dubio.numerics.batching import each_row, over_batch
from dubio.numerics.derivatives import floored, steep
from dubio.numerics.precision import Array, as_floats, evaluate, is_traced, namespace
from dubio.toys.variates import key_words

_BLOCK = 8


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class AddedVariance:
    """Build it with `with_added_variance`."""

    base: Model
    alpha: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class AddedFit(Fit):
    added_error: Array  # the likeliest τ


def with_added_variance(model: Model, alpha: Any = 6.0) -> Any:
    """Return the model with its quoted errors trusted, and one unknown variance added to them all.

    A larger `alpha` makes the posterior favour a smaller one. `fit`, `log_likelihood`,
    `likelihood_ratio`, `interval`, `posterior` and `sample` take the result.

    >>> import dubio
    >>> model = dubio.independent([0, 4], 1, dubio.ErrorOnError(1, 1))
    >>> round(float(fit(with_added_variance(model)).added_error ** 2), 6)
    3.0
    """
    require_one_parameter(model)
    alpha = as_floats("alpha", alpha)
    require("alpha", alpha, (alpha >= 0) & (alpha < np.inf), "give zero or more")
    return AddedVariance(*with_arguments(model, alpha=alpha))


def rotated(model: Model) -> offsets.Rotated:
    """Return the datasets in the eigenvectors of their covariance, with the batch axes first."""
    xp, shape = namespace(model), model.values.shape
    errors, mask = (xp.broadcast_to(xp.asarray(x), shape) for x in (model.total_errors, model.mask))
    is_valid = is_positive(errors) & xp.isfinite(xp.asarray(model.values))
    if not isinstance(model, Correlated):
        return evaluate(_rotated, model.values, errors, mask, is_valid, None)
    is_valid &= xp.asarray(model.is_valid)[..., None]
    covariance = xp.broadcast_to(xp.asarray(model.covariance), (*shape, model.size))
    return evaluate(_rotated, model.values, errors, mask, is_valid, covariance)


@jax.jit
def _rotated(
    values: Array, errors: Array, mask: Array, is_valid: Array, covariance: Array | None
) -> offsets.Rotated:
    status = measurement_status(values, errors, mask, is_valid)
    mask = mask & (status == Status.CONVERGED)[..., None]
    unit = error_unit(errors, mask)
    values, quoted = (
        jnp.where(mask, values, 0.0),
        (jnp.where(mask, errors, 1.0) / unit[..., None]) ** 2,
    )
    quoted = jnp.where(mask, quoted, 1.0)
    weights = lax.stop_gradient(mask / quoted)
    offset = lax.stop_gradient((weights * values).sum(-1) / jnp.maximum(weights.sum(-1), 1e-3))
    parts = [mask * (values - offset[..., None]) / unit[..., None], mask * 1.0]
    if covariance is None:
        order = jnp.argsort(~mask, -1, stable=True)
        turned = [jnp.take_along_axis(x, order, -1) for x in (*parts, quoted)]
        values, design, variances = turned
        return offsets.Rotated(values, design, variances, quoted, mask, offset, unit, status)
    # Masked measurements get the largest eigenvalues, and so come last.
    size, is_pair = mask.shape[-1], mask[..., None] & mask[..., None, :]
    distinct = lax.broadcast_to_rank(jnp.diag(2 + jnp.arange(size) / size), is_pair.ndim)
    filler = quoted.sum(-1)[..., None, None] * distinct
    matrices = jnp.where(is_pair, covariance / unit[..., None, None] ** 2, filler)
    variances, vectors = lax.map(_eigenvectors, matrices.reshape(-1, size, size))
    variances, vectors = variances.reshape(mask.shape), vectors.reshape(matrices.shape)
    is_resolved = variances[..., 0] > 1e3 * jnp.finfo(unit.dtype).eps * variances[..., -1]
    values, design = ((vectors * x[..., None]).sum(-2) for x in parts)
    status = downgrade(status, is_resolved, Status.UNRESOLVED)
    return offsets.Rotated(values, design, variances, quoted, mask, offset, unit, status)


def _eigenvectors(matrix: Array) -> tuple[Array, Array]:
    """Equal eigenvalues leave the vectors, and so all that follows, without a derivative."""
    values = jnp.linalg.eigvalsh(lax.stop_gradient(matrix))
    is_repeated = (jnp.diff(values) < jnp.finfo(values.dtype).eps ** 0.4 * values[1:]).any()
    return tuple(jnp.linalg.eigh(matrix + steep(matrix, is_repeated)))


def _summarise(
    model: AddedVariance, *probabilities: Any, prior: Prior | None = None, **_: Any
) -> tuple[dict[str, Any], list[Array]]:
    base, levels = with_levels(model.base, probabilities, prior)
    require_proper(model)
    rows = rotated(base), with_arguments(base, alpha=model.alpha)[1], levels
    return over_batch(offsets.summarise_added, base.batch_shape, rows, block=_BLOCK, shared=prior)


def require_proper(model: AddedVariance) -> None:
    if not (is_traced(model) or model.base.batch_shape):
        total = np.broadcast_to(model.base.mask, model.base.size).sum() + model.alpha
        require("N + alpha", total, total > 3, "the posterior is improper unless it is above 3")


def _fit(model: AddedVariance) -> AddedFit:
    return over_batch(_fit_row, model.base.batch_shape, (rotated(model.base),), block=_BLOCK)


@each_row
def _fit_row(data: offsets.Rotated) -> AddedFit:
    added, found = offsets.likeliest(data, None)
    status = downgrade(data.status, jnp.isfinite(found.deviance()), Status.NOT_FINITE)
    added_error = jnp.where(added > 0, data.unit * jnp.sqrt(jnp.where(added > 0, added, 1.0)), 0.0)
    numbers = data.offset + data.unit * found.means, found.chi_squared, added_error
    mu, chi_squared, added_error = nan_unless_converged(status, numbers)
    return AddedFit(mu, chi_squared, status, added_error)


def _at(model: AddedVariance, mu: Any) -> tuple[Array, Array]:
    base, mu = with_arguments(model.base, mu=checked_mu(mu))
    return over_batch(_at_row, base.batch_shape, (rotated(base), mu), block=_BLOCK)


@each_row
def _at_row(data: offsets.Rotated, mu: Array) -> tuple[Array, Array]:
    """Return ln L and q."""
    x = (mu - data.offset) / data.unit
    held = offsets.likeliest(data, x)[1].deviance(x)
    constant = data.count * (jnp.log(2 * jnp.pi) / 2 + jnp.log(data.unit))
    ratio = floored(held - offsets.likeliest(data, None)[1].deviance())
    return nan_unless_converged(data.status, (-held / 2 - constant, ratio))


def _family(model: AddedVariance) -> Family:
    # The ends come from a grid of τ, whose derivatives would be only roughly theirs.
    model = not_differentiable(model) if is_traced(model) else model
    data, batch = rotated(model.base), model.base.batch_shape
    found = over_batch(offsets.members, batch, (data,), block=_BLOCK)
    means, errors, heights = (namespace(x).moveaxis(x, -1, 0) for x in found)

    def toy_ratios(key: Any, count: int) -> Array:
        words = key_words(key)
        rows = data, namespace(words).broadcast_to(words, (*batch, 2))
        ratios = over_batch(offsets.toy_ratios, batch, rows, block=1, count=count)
        return namespace(ratios).moveaxis(ratios, (-2, -1), (0, 1))

    def pieces(levels: Array) -> tuple[Array, Array]:
        return evaluate(_pieces, means, errors, levels, data.mask)

    return Family(_fit(model), heights, pieces, toy_ratios, MOST_TOYS)


@jax.jit
def _pieces(means: Array, errors: Array, levels: Array, mask: Array) -> tuple[Array, Array]:
    half = errors[None] * 2**0.5 * erfinv(levels)
    status = jnp.where(mask.sum(-1) > 1, Status.CONVERGED, Status.UNDEFINED)
    ends = jnp.stack([means[None] - half, means[None] + half], -1)
    return ends[..., None, :], jnp.broadcast_to(status, levels.shape)


def _interval(model: AddedVariance, cl: Any = 0.6827, method: str = "toys", **settings: Any) -> Any:
    if model.base.size < 2:
        raise InputError("one measurement says nothing of an added variance; give two or more")
    model = AddedVariance(*with_arguments(with_axes_for(model.base, cl), alpha=model.alpha))
    return profiled_interval(_family, model, cl, method, **settings)


extend(summarise, AddedVariance, _summarise)
extend(fit, AddedVariance, _fit)
extend(log_likelihood, AddedVariance, lambda model, mu: _at(model, mu)[0])
extend(likelihood_ratio, AddedVariance, lambda model, mu: _at(model, mu)[1])
extend(interval, AddedVariance, _interval)

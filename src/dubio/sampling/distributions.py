"""Errors on errors for a user's own NumPyro model."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro
from numpyro import distributions
from numpyro.distributions import constraints

from dubio.bayes.convolution import factors_of
from dubio.bayes.scale_law import descent, finite_shape
from dubio.errors import InputError
from dubio.model.checks import common_shape, require_law
from dubio.model.correlated import Correlated
from dubio.model.gamma import ErrorOnError, log_peak_density
from dubio.model.independent import Independent, Model, require_model
from dubio.model.likelihood import log_normalisation, term_deviance
from dubio.model.sources import aligned
from dubio.model.status import nan_unless_converged
from dubio.model.system import System, covariance_of, system_of
from dubio.model.terms import standardise
from dubio.numerics.precision import Array
from dubio.sampling.residuals import convolved


class ErrorRatio(distributions.Distribution):
    """The ratio r of a true error to the quoted one, Eq. (19). It needs ε > 0."""

    support = constraints.positive
    pytree_data_fields = ("eoe",)

    def __init__(self, eoe: ErrorOnError, *, validate_args: bool | None = None) -> None:
        require_law("eoe", eoe)
        self.eoe = eoe
        super().__init__(jnp.shape(eoe.epsilon_squared), validate_args=validate_args)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        shape = sample_shape + self.batch_shape
        doubt, scale = (jnp.broadcast_to(x, shape) for x in _doubt_and_scale(self.eoe))
        inverse = jnp.where(doubt > 0, doubt, 1.0) * 2
        log_omega = jax.random.loggamma(key, 1 / inverse) + jnp.log(inverse)
        return jnp.sqrt(scale) * jnp.exp(jnp.where(doubt == 0, 0.0, -log_omega / 2))

    def log_prob(self, value: Any) -> Array:
        ratio, doubt, scale = aligned(jnp.asarray(value), *_doubt_and_scale(self.eoe))
        shape, safe = finite_shape(doubt), jnp.where(ratio <= 0, 1.0, ratio)
        log_scale = 2 * jnp.log(safe) - jnp.log(scale)
        height = log_peak_density(shape) - shape * descent(log_scale, jnp.exp(-log_scale))
        return jnp.where(ratio <= 0, -jnp.inf, height + jnp.log(2 / safe))

    @property
    def mean(self) -> Array:
        return self.eoe.ratio_moments()[0]

    @property
    def variance(self) -> Array:
        return self.eoe.ratio_moments()[1]


def _doubt_and_scale(eoe: ErrorOnError) -> tuple[Array, Array]:
    return 2 * jnp.asarray(eoe.epsilon_squared), jnp.asarray(eoe.variance_scale)


class DoubtedNormal(distributions.Distribution):
    """A measurement of `loc`, with its true error integrated out.

    `error` is doubted and `stat` is known. Without `stat` this is Student's t of Eq. (30), and at
    ε = 0 it is Gaussian. The arguments broadcast.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {
        "loc": constraints.real,
        "error": constraints.nonnegative,
    }
    reparametrized_params: ClassVar[list[str]] = ["loc", "error"]
    support = constraints.real
    pytree_data_fields = ("loc", "error", "eoe", "stat")

    def __init__(
        self,
        loc: Any,
        error: Any,
        eoe: ErrorOnError,
        *,
        stat: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        require_law("eoe", eoe)
        self.loc, self.error, self.eoe = jnp.asarray(loc, float), jnp.asarray(error, float), eoe
        self.stat = None if stat is None else jnp.asarray(stat, float)
        shapes = {"loc": self.loc.shape, "error": self.error.shape}
        shapes |= {"eoe": jnp.shape(eoe.epsilon_squared)}
        shapes |= {} if self.stat is None else {"stat": self.stat.shape}
        super().__init__(common_shape(**shapes), validate_args=validate_args)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        shape, (first, second) = sample_shape + self.batch_shape, jax.random.split(key)
        eoe = jax.tree.map(lambda x: jnp.broadcast_to(x, shape), self.eoe)
        spread = jnp.broadcast_to(self.error, shape) * ErrorRatio(eoe).sample(first)
        if self.stat is not None:
            spread = jnp.hypot(spread, jnp.broadcast_to(self.stat, shape))
        return jnp.broadcast_to(self.loc, shape) + spread * jax.random.normal(second, shape)

    def log_prob(self, value: Any) -> Array:
        value, loc = aligned(jnp.asarray(value, float), self.loc)
        shape = jnp.broadcast_shapes(value.shape, self.batch_shape)
        model = Independent(value - loc, self.error, self.eoe, jnp.array(True), self.stat)
        model = jax.tree.map(lambda x: jnp.broadcast_to(x, shape).reshape(-1, 1), model)
        return _log_densities(model).reshape(shape)


@jax.jit
def _log_densities(model: Independent) -> Array:
    """Return the log density about zero of a batch of single measurements."""
    residuals = model.values[:, 0]
    standard = standardise(dataclasses.replace(model, values=jnp.zeros_like(model.values)))
    terms, residuals = jax.tree.map(lambda x: x[0], standard.terms), residuals / standard.unit
    if model.stat is None:
        found = log_normalisation(standard) - term_deviance(terms, residuals) / 2
    else:
        found = convolved(factors_of(terms), residuals[:, None])[:, 0] - jnp.log(standard.unit)
    return nan_unless_converged(standard.status, found)


def observe(name: str, model: Model, predicted: Any) -> Array:
    """Add the sample sites of one dataset, whose mean is `predicted`, to a NumPyro model.

    A correlated model also gets the latent site `name`_ratios: the r of all its doubted scales, in
    the order of `model.split_by_source`. A design matrix is not applied.
    """
    require_model(model)
    if model.batch_shape:
        raise InputError(f"the model is a batch of shape {model.batch_shape}; give one dataset")
    if jnp.shape(predicted) not in ((), (model.size,)):
        raise InputError(
            f"predicted has shape {jnp.shape(predicted)}; give one number, or {model.size}"
        )
    predicted = jnp.where(model.mask, predicted, 0.0)
    values = jnp.where(model.mask, model.values, 0.0)
    if isinstance(model, Correlated):
        covariance = _sampled_covariance(f"{name}_ratios", model)
        return numpyro.sample(name, distributions.MultivariateNormal(predicted, covariance), values)
    errors, stat = jax.tree.map(lambda x: jnp.where(model.mask, x, 1.0), (model.errors, model.stat))
    law = DoubtedNormal(predicted, errors, model.eoe, stat=stat)
    return numpyro.sample(name, law.mask(model.mask).to_event(1), obs=values)


def _sampled_covariance(name: str, model: Correlated) -> Array:
    """Return V at sampled scales. A masked measurement is independent, with a variance of 1."""
    matrices, rows = jax.tree.map(jnp.asarray, system_of(model))
    system = System(matrices, jax.tree.map(lambda x: x[..., None], rows))
    doubt, quoted, scale = rows.doubt, rows.quoted, rows.variance_scale
    is_doubted = (doubt > 0) & (rows.rank > 0)
    if len(doubt):
        # A scale that is not in doubt gets a harmless law, and its draws are ignored.
        law = ErrorOnError.tree_unflatten(None, (jnp.where(is_doubted, doubt / 2, 0.01), scale))
        ratios = numpyro.sample(name, ErrorRatio(law).to_event(1))
        quoted = jnp.where(is_doubted, quoted / scale * ratios**2, quoted)
    covariance = covariance_of(system, quoted[:, None])[..., 0]
    covariance = jnp.diag(covariance) if covariance.ndim == 1 else covariance
    return jnp.where(model.mask[:, None] & model.mask[None], covariance, jnp.eye(model.size))

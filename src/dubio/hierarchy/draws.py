"""Draws of μ from the hierarchical posteriors."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from dubio.bayes.posterior import with_levels
from dubio.bayes.prior import Prior
from dubio.errors import Status
from dubio.hierarchy import offsets
from dubio.hierarchy.added import AddedVariance, require_proper, rotated
from dubio.hierarchy.hyperprior import Hyperprior, members_of, require_few_laws
from dubio.model.dispatch import extend
from dubio.numerics.batching import each_row, over_batch
from dubio.numerics.precision import Array, evaluate
from dubio.sampling.chains import (
    CHAINS,
    DRAWS,
    WARMUP,
    Samples,
    assembled,
    checked_settings,
    for_each_row,
    sample,
)
from dubio.sampling.posteriors import Chains
from dubio.toys.variates import key_words

_NEGLIGIBLE = 1e-4  # the weight of a law whose chains may have failed


def _sample_laws(
    key: Any, model: Hyperprior, *, prior: Prior | None = None, **sizes: int
) -> Samples:
    """Run chains under every law, and take each draw from one of them, by the laws' posterior."""
    require_few_laws(model)
    each, members = (
        sample(key, model.family(), prior=prior, **sizes),
        members_of(model, prior=prior),
    )
    log_weights = model.log_weights_for(model.base.batch_shape)
    found = evaluate(_mixed, key_words(key), each, members["log_evidence"], log_weights)
    return assembled(found, lambda x: x[..., 0][()])


@jax.jit
def _mixed(words: Array, each: Samples, log_evidences: Array, log_weights: Array) -> Chains:
    weights = jnp.moveaxis(jax.nn.softmax(log_evidences + log_weights, -1), -1, 0)
    has_failed = (each.status != Status.CONVERGED) & (each.status != Status.IMPRECISE)
    status = jnp.where(has_failed & ~(weights < _NEGLIGIBLE), each.status, 0).max(0)
    logits = jnp.log(jnp.where(has_failed, 0.0, weights))
    shape = each.log_density.shape
    key = jax.random.wrap_key_data(words, impl="threefry2x32")
    logits = jnp.broadcast_to(logits, shape)
    choices = jax.random.categorical(key, logits, 2)[:, :, None]
    mu, log_density, is_divergent = (
        jnp.moveaxis(jnp.take_along_axis(x.reshape(shape), choices, 2)[:, :, 0], (0, 1), (-2, -1))
        for x in (each.mu, each.log_density, each.is_divergent)
    )
    is_known = jnp.isfinite(weights).all(0)
    status = jnp.where((status == Status.CONVERGED) & ~is_known, Status.NOT_FINITE, status)
    return Chains(mu[..., None, :, :], log_density, is_divergent, status)


def _sample_added(
    key: Any,
    model: AddedVariance,
    *,
    prior: Prior | None = None,
    draws: int = DRAWS,
    chains: int = CHAINS,
    warmup: int = WARMUP,
) -> Samples:
    """Invert the distribution function, which gives independent draws."""
    base = with_levels(model.base, (), prior)[0]
    checked_settings(base, prior, (), chains, warmup, draws)
    require_proper(dataclasses.replace(model, base=base))
    rows = rotated(base), model.alpha, *for_each_row(base.batch_shape, key_words(key))
    found = over_batch(
        _inverted, base.batch_shape, rows, block=1, shared=prior, shape=(chains, draws)
    )
    return assembled(found, lambda x: x[..., 0][()])


@each_row
def _inverted(
    data: offsets.Rotated,
    alpha: Array,
    words: Array,
    shape: tuple[int, int],
    shared: Prior | None = None,
) -> Chains:
    key, least = jax.random.wrap_key_data(words, impl="threefry2x32"), jnp.finfo(alpha.dtype).eps
    levels = jax.random.uniform(key, shape, alpha.dtype, least, 1 - least)
    weights, (means,), (variances,) = offsets.mixture_of(data, alpha)[0]

    def chain(levels: Array) -> tuple[Array, Array, Array]:
        summary, mu = offsets.summary_of(data, alpha, levels, shared)
        x = (mu - data.offset) / data.unit
        each = jax.scipy.stats.norm.logpdf(x[:, None], means[None], jnp.sqrt(variances)[None])
        log_density = jax.nn.logsumexp(each, 1, weights[None])
        log_prior = 0.0 if shared is None else jax.vmap(shared.log_inside)(mu)
        return mu, log_density + log_prior, summary["status"]

    mu, log_density, status = lax.map(chain, levels)
    status = status.max()
    return Chains(mu[None], log_density, jnp.zeros(shape, bool), status)


extend(sample, Hyperprior, _sample_laws)
extend(sample, AddedVariance, _sample_added)

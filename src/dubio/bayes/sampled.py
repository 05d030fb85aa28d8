"""The posterior of a correlated model, from draws of its scales.

Given τ, μ is Gaussian and integrates out. So its posterior is a weighted mixture of Gaussians,
with one for each draw of ln τ.
"""

import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dubio.bayes.gaussians import under_prior
from dubio.bayes.importance import gaussian_sample, importance_sample
from dubio.bayes.mixture import Mixture
from dubio.bayes.prior import Prior
from dubio.bayes.tails import has_moment, tails_of
from dubio.errors import InputError, Status
from dubio.model.correlated import Correlated
from dubio.model.status import downgrade, nan_unless_converged
from dubio.model.system import System, centre, over_systems, system_of
from dubio.numerics.batching import each_row, over_batch
from dubio.numerics.precision import Array, namespace
from dubio.toys.variates import key_words

MIN_DRAWS, MAX_DRAWS = 2**9, 2**24
_DEFAULT_DRAWS = (2**12, 2**16)
_DEFAULT_WORK = 8e9  # multiplications, which take a few seconds

_USUAL_LEVELS = (0.158655, 0.5, 0.841345)
_QUANTILE_PRECISION = 0.02  # of the width of the central interval
_STD_PRECISION = 0.05
_OUT_OF_REACH = 2.3  # degrees of freedom of two sources, whose variance then lies beyond the draws


class Sampled(NamedTuple):
    """What the flat prior gives. The draws and the tail's freedom are there only if kept."""

    summary: dict[str, Any]
    quantiles: list[Array]
    mixture: Mixture | None = None
    freedom: Array = None


def summarise_correlated(
    model: Correlated, levels: list[Array], key: Any, draws: int | None, prior: Prior | None
) -> tuple[dict[str, Any], list[Array]]:
    """Do as `summarise`, for levels that have the model's batch shape."""
    found = sample_scales(model, levels, key, draws, keeps_draws=prior is not None)
    return (found.summary, found.quantiles) if prior is None else reweighted(found, levels, prior)


def sample_scales(
    model: Correlated, levels: list[Array], key: Any, draws: int | None, keeps_draws: bool
) -> Sampled:
    system, words, batch = system_of(model), key_words(key), model.batch_shape
    draws = _default_draws(system) if draws is None else _checked_draws(draws)
    arguments = (namespace(words).broadcast_to(words, (*batch, 2)), levels)
    found = over_systems(_summarise, system, batch, arguments, draws=draws, keeps_draws=keeps_draws)
    summary, quantiles = found[:2]
    inflation = model.named_by_source(summary["error_inflation"])
    if not model.parameter_shape:
        quantiles = [x[..., 0][()] for x in quantiles]
        summary |= {
            name: summary[name][..., 0][()] for name in ("mean", "std", "monte_carlo_error")
        }
    return Sampled(summary | {"error_inflation": inflation}, quantiles, *found[2:])


def reweighted(
    found: Sampled, levels: list[Array], prior: Prior
) -> tuple[dict[str, Any], list[Array]]:
    batch = np.shape(found.summary["status"])
    return over_batch(_reweighted, batch, (found, levels), block=1, shared=prior)


@each_row
def _reweighted(
    flat: Sampled, levels: list[Array], shared: Prior
) -> tuple[dict[str, Any], list[Array]]:
    assert flat.mixture is not None
    is_imprecise = flat.summary["status"] == Status.IMPRECISE
    status = jnp.where(is_imprecise, Status.CONVERGED, flat.summary["status"])
    probabilities = jnp.stack([*levels, *_USUAL_LEVELS[::2]])
    is_exact = len(flat.mixture.weights) == 1
    found, noise = under_prior(
        flat.mixture, flat.freedom[0], shared, probabilities, status, is_exact
    )
    width = found.quantiles[-1] - found.quantiles[-2]
    summary = {
        "mean": found.mean,
        "std": found.std,
        "log_evidence": flat.summary["log_evidence"] + found.log_evidence,
        "error_inflation": None,
        "monte_carlo_error": jnp.hypot(flat.summary["monte_carlo_error"], noise * width),
    }
    summary, quantiles = nan_unless_converged(found.status, (summary, list(found.quantiles[:-2])))
    status = downgrade(
        found.status, ~is_imprecise & (noise <= _QUANTILE_PRECISION), Status.IMPRECISE
    )
    return summary | {"status": status}, quantiles


def _default_draws(system: System) -> int:
    (size, parameters), scales = system.rows.design.shape[-2:], system.rows.rank.shape[-1]
    work = 400 * scales + size * parameters**2
    if system.matrices is not None:
        work += size**2 * (size + (3 + parameters) * system.shared_count // 8 + 4 * parameters)
    return int(np.clip(_DEFAULT_WORK / work, *_DEFAULT_DRAWS))


def _checked_draws(draws: Any) -> int:
    if not isinstance(draws, int | np.integer) or not MIN_DRAWS <= draws <= MAX_DRAWS:
        raise InputError(f"draws is {draws!r}; give a whole number from {MIN_DRAWS} to {MAX_DRAWS}")
    return operator.index(draws)


@jax.default_matmul_precision("highest")
def _summarise(
    system: System, words: Array, levels: list[Array], draws: int, keeps_draws: bool
) -> Sampled:
    """Summarise a block of one row."""
    centred = centre(system)
    offset, basis, rows = centred.offset[:, 0], centred.basis[..., 0], centred.system.rows
    unit = jnp.abs(basis).max(1)
    freedom, pair_freedom, scale_freedom = tails_of(centred)
    if len(rows.rank):
        sample = importance_sample(centred.system, basis / unit[:, None], words[0], draws)
    else:
        sample = gaussian_sample(centred.system, basis / unit[:, None])

    probabilities = jnp.concatenate([jnp.array(_USUAL_LEVELS), *levels])
    is_level = (probabilities > 0) & (probabilities < 1)
    quantiles, errors = sample.mixture.quantiles(jnp.where(is_level, probabilities, 0.5))
    mean, variance, variance_error = sample.mixture.moments()
    has_variance = has_moment(freedom, 2)
    widths = jnp.maximum(quantiles[2:3] - quantiles[:1], 2 * jnp.abs(quantiles - quantiles[1:2]))
    is_precise = sample.is_enough & (errors <= _QUANTILE_PRECISION * widths).all()
    is_sampled = (variance_error <= 2 * _STD_PRECISION * variance) & (pair_freedom > _OUT_OF_REACH)
    is_precise &= (is_sampled | ~has_variance).all()

    inflation = jnp.sqrt(rows.variance_scale[:, 0]) * sample.ratios
    own = np.arange(len(inflation) - system.shared_count)
    is_masked = jnp.pad(~rows.mask[own % len(rows.mask), 0], (0, system.shared_count))
    is_given = ~is_masked & has_moment(scale_freedom, 1)
    log_volume = jnp.log(jnp.abs(basis.diagonal()) * np.sqrt(2 * np.pi).item()).sum()
    summary = {
        "mean": jnp.where(has_moment(freedom, 1), offset + unit * mean, jnp.nan),
        "std": jnp.where(has_variance, unit * jnp.sqrt(variance), jnp.inf),
        "log_evidence": sample.log_evidence + log_volume,
        "error_inflation": jnp.select(
            [is_masked, has_moment(scale_freedom, 1)], [jnp.nan, inflation], jnp.inf
        ),
        "monte_carlo_error": unit * errors.max(0),
        "inflation_error": jnp.max(sample.ratio_errors, where=is_given, initial=0.0),
    }
    quantiles = offset[None] + unit[None] * quantiles
    status = downgrade(centred.status, is_level.all(), Status.INVALID_INPUT)
    status = downgrade(status, sample.is_resolved, Status.UNRESOLVED)
    is_finite = jnp.isfinite(quantiles).all() & jnp.isfinite(summary["log_evidence"])
    status = downgrade(status, is_finite, Status.NOT_FINITE)
    results = jax.tree.map(lambda x: x[None], (summary, list(quantiles[len(_USUAL_LEVELS) :])))
    summary, quantiles = nan_unless_converged(status, results)
    summary["status"] = downgrade(status, is_precise, Status.IMPRECISE)
    weights, means, variances = sample.mixture
    kept = Mixture(weights, offset[:, None] + unit[:, None] * means, unit[:, None] ** 2 * variances)
    return Sampled(
        summary, quantiles, *jax.tree.map(lambda x: x[None], (kept, freedom) * keeps_draws)
    )

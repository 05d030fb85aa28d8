"""A hyperprior: the doubted errors share one gamma law, which is itself one of several.

The posterior weighs each law by its evidence. The frequentist twin takes the likeliest law at each
μ, with its weight as a constraint term.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dubio.bayes.posterior import summarise, with_levels
from dubio.bayes.prior import Prior
from dubio.bayes.sampled import reweighted, sample_scales
from dubio.errors import InputError, Status
from dubio.fitting.fit import Fit, fit, fit_with, likelihood_ratio, log_likelihood
from dubio.fitting.scales import PROFILE
from dubio.hierarchy.members import Summary, summarise_draws, summarise_laws
from dubio.hierarchy.profiled import MOST_TOYS, Family, profiled_interval, with_axes_for
from dubio.inference.interval import analytic_interval, interval
from dubio.model.checks import require, require_law
from dubio.model.correlated import Correlated
from dubio.model.dispatch import extend
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Model, require_model, with_arguments
from dubio.model.status import result_of
from dubio.model.variations import with_law
from dubio.numerics.batching import over_batch
from dubio.numerics.derivatives import floored
from dubio.numerics.precision import Array, as_floats, evaluate, namespace
from dubio.toys.budgets import budget_of
from dubio.toys.ensembles import simulate

MAX_LAWS = 256
_EPSILONS = np.linspace(0, 1, 11)
_PROBES = 4  # laws at which the threshold is calibrated
_VALUES_AT_ONCE = 2**22


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Hyperprior:
    """Build it with `with_hyperprior`."""

    base: Model
    laws: ErrorOnError  # (J,)
    log_weights: Array  # (..., J)
    scanned: Summary | None = None  # each law's posterior, where a scan has found it
    trusted: dict[str, Array] | None = None  # by source, the measurements that keep ε = 0

    def family(self) -> Any:
        """Return the model under each law, along a new first axis."""
        axes = (slice(None), *[None] * len(self.base.batch_shape))
        family = with_law(self.base, jax.tree.map(lambda x: x[axes], self.laws))
        if not self.trusted:
            return family
        if not isinstance(family, Correlated):
            return _trusting(family, self.trusted[""])
        sources = (
            _trusting(x, self.trusted[x.name]) if x.name in self.trusted else x
            for x in family.sources
        )
        return dataclasses.replace(family, sources=tuple(sources))

    def log_weights_for(self, batch: tuple[int, ...]) -> Array:
        weights = self.log_weights
        return namespace(weights).broadcast_to(weights, (*batch, weights.shape[-1]))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class LawFit(Fit):
    eoe: ErrorOnError  # the likeliest law


def with_hyperprior(model: Model, laws: ErrorOnError | None = None, weights: Any = None) -> Any:
    """Return the model with one of these `laws`, which are equally likely unless they have weights.

    By default ε is one of 0, 0.1, …, 1. `fit`, `log_likelihood`, `likelihood_ratio`, `interval`,
    `posterior` and `sample` take the result.

    >>> import dubio
    >>> model = dubio.independent([17, 19, 15, 3], 1.5, dubio.ErrorOnError(1, 1))
    >>> round(float(fit(with_hyperprior(model)).eoe.epsilon), 3)
    0.7
    """
    require_one_parameter(model)
    laws = ErrorOnError.from_epsilon(_EPSILONS) if laws is None else laws
    require_law("laws", laws)
    shape = np.shape(laws.epsilon_squared)
    if not 0 < math.prod(shape) <= MAX_LAWS:
        raise InputError(f"there are {math.prod(shape)} laws; give 1 to {MAX_LAWS}, or use scan")
    laws = jax.tree.map(lambda x: namespace(x).ravel(x), laws)
    require("laws", laws.epsilon_squared, laws.variance_scale * laws.shape > 0, "give a valid law")
    owners = {x.name: x for x in model.doubted} if isinstance(model, Correlated) else {"": model}
    squares = {name: x.eoe.epsilon_squared for name, x in owners.items()}
    trusted = {
        name: (x == 0) & (x > 0).any(-1, keepdims=True)
        for name, x in squares.items()
        if x.shape[-1] > 1
    }
    return Hyperprior(model, laws, log_probabilities(weights, shape), trusted=trusted)


def _trusting(owner: Any, is_trusted: Array) -> Any:
    xp = namespace(owner, is_trusted)
    law = jax.tree.map(
        lambda exact, own: xp.where(*xp.broadcast_arrays(is_trusted, exact, own)),
        ErrorOnError.from_epsilon(0.0),
        owner.eoe,
    )
    return dataclasses.replace(owner, eoe=law)


def require_one_parameter(model: Model) -> None:
    require_model(model)
    if model.parameter_shape:
        raise InputError(
            "the hierarchical models combine a single quantity; drop the design matrix"
        )


def require_few_laws(model: Hyperprior) -> None:
    if model.scanned:
        raise InputError("a scan has only a posterior; build a model with with_hyperprior")


def log_probabilities(weights: Any, shape: tuple[int, ...]) -> Array:
    """Return the logarithms of the normalised weights, in one list."""
    weights = as_floats("weights", 1.0 if weights is None else weights)
    if weights.shape not in ((), shape):
        raise InputError(f"weights has shape {weights.shape}; give one for each law: {shape}")
    xp = namespace(weights)
    weights = xp.broadcast_to(weights, shape).ravel()
    require("weights", weights, (weights >= 0) & (weights < np.inf), "give zero or more")
    require("the sum of the weights", weights.sum(), weights.sum() > 0, "make one positive")
    return xp.where(
        weights == 0, -np.inf, xp.log(xp.where(weights == 0, 1, weights / weights.sum()))
    )


def _laws_last(tree: Any, batch: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: namespace(x).moveaxis(x, 0, len(batch)), tree)


def members_of(model: Hyperprior, **settings: Any) -> Summary:
    """Return the moments of each law's posterior, with the laws after the batch axes."""
    return _laws_last(summarise(model.family(), 0.5, 0.5, **settings)[0], model.base.batch_shape)


def _summarise(
    model: Hyperprior,
    *probabilities: Any,
    key: Any = 0,
    draws: int | None = None,
    prior: Prior | None = None,
) -> tuple[Summary, list[Array]]:
    base, levels = with_levels(model.base, probabilities, prior)
    batch, model = base.batch_shape, dataclasses.replace(model, base=base)
    family, log_weights = model.family(), model.log_weights_for(batch)
    if isinstance(family, Correlated):
        halves = [np.full(family.batch_shape, 0.5)] * 2
        flat = sample_scales(family, halves, key, draws, keeps_draws=True)
        members = flat.summary if prior is None else reweighted(flat, halves, prior)[0]
        rows = _laws_last((flat.mixture, flat.summary["log_evidence"], members), batch)
        return over_batch(
            summarise_draws, batch, (*rows, log_weights, levels), block=1, shared=prior
        )
    members = model.scanned or members_of(model, prior=prior)
    if model.scanned:
        members = jax.tree.map(lambda x: namespace(x).broadcast_to(x, log_weights.shape), members)
    rows = _laws_last(family, batch), members, log_weights, levels
    return over_batch(summarise_laws, batch, rows, block=4, shared=prior)


def _peaks(model: Hyperprior, is_toy: bool = False) -> tuple[Fit, Array]:
    """Return each law's best fit, and its weighted log-likelihood there."""
    require_few_laws(model)
    family = model.family()
    best = fit_with(family, PROFILE) if is_toy else fit(family)
    return best, _weighed(model, log_likelihood(family, best.mu))


def _weighed(model: Hyperprior, log_likelihoods: Array) -> Array:
    xp = namespace(model, log_likelihoods)
    log_weights = model.log_weights.reshape(-1, *[1] * (log_likelihoods.ndim - 1))
    return xp.asarray(log_likelihoods) + log_weights


def _fit(model: Hyperprior) -> LawFit:
    return evaluate(_likeliest, *_peaks(model), model.laws)


@jax.jit
def _likeliest(best: Fit, heights: Array, laws: ErrorOnError) -> LawFit:
    index, status = jnp.argmax(heights, 0), best.status.max(0)
    mu, deviance = (jnp.take_along_axis(x, index[None], 0)[0] for x in (best.mu, best.deviance))
    law = jax.tree.map(lambda x: jnp.where(status == Status.CONVERGED, x[index], jnp.nan), laws)
    return LawFit(**vars(result_of(Fit, status, mu, deviance)), eoe=law)


def _log_likelihood(model: Hyperprior, mu: Any) -> Array:
    base, mu = with_arguments(model.base, mu=mu)
    family = dataclasses.replace(model, base=base).family()
    return evaluate(lambda x: x.max(0), _weighed(model, log_likelihood(family, mu)))


def _ratio(model: Hyperprior, mu: Any, is_toy: bool = False) -> Array:
    return evaluate(_gap, _peaks(model, is_toy)[1], _log_likelihood(model, mu))


@jax.jit
def _gap(heights: Array, held: Array) -> Array:
    return floored(2 * (jnp.broadcast_to(heights.max(0), held.shape) - held))


def _toy_ratios(model: Hyperprior, key: Any, count: int) -> Array:
    """Return q(0) of shape (toys, probes, ...), in D'Agostini's ensemble, where it is free of μ."""
    xp, size = namespace(model), len(model.log_weights)
    is_possible = model.log_weights > -np.inf
    order = xp.argsort(xp.where(is_possible, model.laws.epsilon_squared, np.inf), stable=True)
    ranks = xp.round(np.linspace(0, 1, min(size, _PROBES)) * (is_possible.sum() - 1)).astype(int)
    probes = jax.tree.map(lambda x: xp.asarray(x)[order[ranks]], model.laws)
    truth = dataclasses.replace(model, laws=probes).family()
    step = max(_VALUES_AT_ONCE // (math.prod(truth.batch_shape) * size * truth.size), 1)

    def part(first: int) -> Array:
        toys = simulate(key, truth, 0.0, min(step, count - first), "dagostini", first=first)
        return _ratio(dataclasses.replace(model, base=toys), 0.0, is_toy=True)

    return namespace(model, key).concatenate([part(x) for x in range(0, count, step)])


def _family(model: Hyperprior) -> Family:
    best, heights = _peaks(model)
    cost = 8 * _PROBES * len(model.log_weights)

    def pieces(levels: Array) -> tuple[Array, Array]:
        found = analytic_interval(model.family(), levels, False)
        return found.pieces, found.status

    return Family(
        evaluate(_likeliest, best, heights, model.laws),
        heights,
        pieces,
        lambda key, count: _toy_ratios(model, key, count),
        int(np.clip(budget_of(model.base).most / cost, 500, MOST_TOYS)),
    )


def _interval(model: Hyperprior, cl: Any = 0.6827, method: str = "toys", **settings: Any) -> Any:
    base = with_axes_for(model.base, cl)
    return profiled_interval(_family, dataclasses.replace(model, base=base), cl, method, **settings)


extend(summarise, Hyperprior, _summarise)
extend(fit, Hyperprior, _fit)
extend(log_likelihood, Hyperprior, _log_likelihood)
extend(likelihood_ratio, Hyperprior, lambda model, mu: _ratio(model, mu))
extend(interval, Hyperprior, _interval)

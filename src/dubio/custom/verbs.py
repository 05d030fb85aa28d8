"""The ordinary verbs, for a user's own model. Importing this module extends them."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dubio.bayes.prior import Prior
from dubio.custom.curve import Layout
from dubio.custom.draws import ratio_block, sample_curve
from dubio.custom.intervals import calibrated_threshold, constant_threshold, interval_below
from dubio.custom.maxima import Maxima, find_maxima
from dubio.custom.model import CustomModel
from dubio.custom.profile import tabulate
from dubio.errors import InputError, Status
from dubio.fitting.fit import Fit, fit, likelihood_ratio, log_likelihood
from dubio.inference.interval import PRECISION, Interval, budget_for, checked_settings, interval
from dubio.model.correlated import Correlated
from dubio.model.datasets import over_datasets
from dubio.model.dispatch import extend
from dubio.model.independent import as_correlated, with_arguments
from dubio.model.sources import aligned, total
from dubio.model.status import downgrade, nan_unless_converged, result_of
from dubio.model.system import system_of, with_batch_axis
from dubio.numerics.batching import Kernel
from dubio.numerics.derivatives import floored
from dubio.numerics.precision import Array, evaluate, is_traced, namespace
from dubio.sampling import chains as sampling
from dubio.sampling.chains import Samples, assembled, for_each_row
from dubio.toys.ensembles import over_toys, simulate, toy_likelihood_ratios
from dubio.toys.variates import key_words

_MOST_TOYS = 2.0**17  # at one point; where q is flat, an end could take any number


def _general(model: CustomModel) -> Correlated:
    """Return the data in the general form, with a blank design that has the parameters' number."""
    design = np.zeros((model.size, len(model.names)))
    return dataclasses.replace(as_correlated(model.data), design=design)


def _indices(model: CustomModel, parameters: Any) -> list[int]:
    """Return the indices of one parameter, of several, or for None of all."""
    if parameters is None:
        return list(range(len(model.names)))
    known: dict[Any, int] = {x: i for i, name in enumerate(model.names) for x in (i, name)}
    given = list(parameters) if isinstance(parameters, list | tuple | np.ndarray) else [parameters]
    indices = [known.get(x, -1) if isinstance(x, str | int | np.integer) else -1 for x in given]
    if -1 in indices or not 0 < len(set(indices)) == len(indices):
        raise InputError(
            f"parameters is {parameters!r}; give distinct names or indices, from "
            + ", ".join(model.names)
        )
    return indices


def _is_one(parameters: Any) -> bool:
    return isinstance(parameters, str | int | np.integer)


def _flat(model: CustomModel, mu: Any) -> tuple[CustomModel, Array]:
    """Return the model and the parameters (..., P), at one batch shape."""
    return _broadcast(model, model.curve.layout.flattened("mu", mu))


def _broadcast(model: CustomModel, numbers: Array) -> tuple[CustomModel, Array]:
    if numbers.ndim == 1 and not is_traced(numbers) and not np.isfinite(numbers).all():
        raise InputError(f"mu is {numbers.tolist()}; give finite values")
    data, first = with_arguments(model.data, mu=numbers[..., 0])
    numbers = namespace(numbers).broadcast_to(numbers, (*first.shape, numbers.shape[-1]))
    return dataclasses.replace(model, data=data), numbers


def _maxima(model: CustomModel, starts: Array = None, is_free: Array = None) -> Maxima:
    """Search every row, from `starts` (..., S, P) or else the model's."""
    batch = with_arguments(model.data)[0].batch_shape
    is_free = np.ones(len(model.names), bool) if is_free is None else is_free
    curve, own, is_free = for_each_row(batch, model.curve, model.starts, is_free)
    arguments = curve, own if starts is None else starts, is_free
    system = system_of(_general(model))
    return over_datasets(find_maxima, system, batch, arguments, optimizer=model.optimizer)


def _best(model: CustomModel) -> Maxima:
    maxima = _maxima(model)
    status = evaluate(_unless_loose, maxima.status, maxima.is_isolated)
    return maxima._replace(status=status)


def _unless_loose(status: Array, is_isolated: Array) -> Array:
    return downgrade(status, is_isolated, Status.INVALID_INPUT)


def fit_custom(model: CustomModel) -> Fit:
    def result(best: Maxima) -> Fit:
        mu = model.curve.layout.tree(best.points[..., : len(model.names), 0])
        return result_of(Fit, best.status, mu, floored(best.deviance))

    return evaluate(result, _best(model))


def _of_residuals(model: CustomModel, mu: Any) -> Any:
    """Return the ordinary model of the residuals, whose mean should be zero."""
    return dataclasses.replace(model.data, values=total(model.values, -model.predict(mu)))


def log_likelihood_custom(model: CustomModel, mu: Any) -> Array:
    return log_likelihood(_of_residuals(_flat(model, mu)[0], mu), 0.0)


def _rise(deviance: Array, least: Array) -> Array:
    """Return q, or NaN if it shows that the fit was not the best."""
    ratios = total(deviance, -least)
    return jnp.where(ratios > -0.01, floored(ratios), jnp.nan)


def likelihood_ratio_custom(model: CustomModel, mu: Any, *, parameters: Any = None) -> Array:
    if parameters is None:
        here = log_likelihood_custom(model, mu)
        peak = log_likelihood(_of_residuals(model, fit_custom(model).mu), 0.0)
        return evaluate(_rise, -2 * here, -2 * peak)
    indices, count = _indices(model, parameters), len(model.names)
    mu = Layout.of(0.0 if _is_one(parameters) else np.zeros(len(indices))).flattened("mu", mu)
    best, (spread, mu) = _best(model), _broadcast(model, mu)
    is_free, picks = ~np.isin(range(count), indices), np.zeros(count, int)
    picks[indices] = range(len(indices))

    def starts_at(mu: Array, best: Array, starts: Array) -> Array:
        shape = (*mu.shape[:-1], *starts.shape)
        starts = (
            jnp.broadcast_to(starts, shape)
            .at[..., 0, :]
            .set(jnp.broadcast_to(best, mu[..., picks].shape))
        )
        return jnp.where(*aligned(is_free, starts, mu[..., None, picks]))

    held = _maxima(
        spread, evaluate(starts_at, mu, best.points[..., :count, 0], model.starts), is_free
    )

    def ratios(held: Maxima, best: Maxima) -> Array:
        return _rise(*(nan_unless_converged(x.status, x.deviance) for x in (held, best)))

    return evaluate(ratios, held, best)


def interval_custom(
    model: CustomModel,
    cl: Any = 0.6827,
    method: str = "toys",
    *,
    parameters: Any = None,
    key: Any = 0,
    precision: Any = PRECISION,
    double_bootstrap: bool = True,
    toys: int | None = None,
) -> Interval:
    indices = np.array(_indices(model, parameters))
    cl, precision = checked_settings(_general(model), cl, method, precision)
    data, cl, precision = with_arguments(model.data, cl=cl, precision=precision)
    model = dataclasses.replace(model, data=data)
    general, batch = _general(model), (*model.batch_shape, len(indices))
    system = with_batch_axis(system_of(general))

    def repeated(x: Array) -> Array:
        return namespace(x).stack([x] * len(indices), len(batch) - 1)

    maxima, cl, precision = jax.tree.map(repeated, (_best(model), cl, precision))
    common = *for_each_row(batch, model.curve), maxima, np.broadcast_to(indices, batch)

    def run(kernel: Kernel, *arguments: Any, **options: Any) -> Any:
        return over_datasets(kernel, system, batch, (*common, *arguments), **options)

    table = run(tabulate)
    if method == "toys":
        budget = budget_for(general, toys)
        budget = budget if toys else budget._replace(most=min(budget.most, _MOST_TOYS))
        options = {"levels": 2 if double_bootstrap else 1, "budget": budget}
        words = for_each_row(batch, key_words(key))
        threshold = run(calibrated_threshold, table, cl, precision, *words, **options)
    else:
        threshold = run(constant_threshold, table, cl, np.full(batch, method == "bartlett"))
    found = run(interval_below, table, threshold)
    if _is_one(parameters):
        return jax.tree.map(lambda x: x[(*[slice(None)] * (len(batch) - 1), 0)], found)
    if parameters is not None:
        return found
    tree, xp = model.curve.layout.tree, namespace(found.pieces)
    pieces = tree(xp.moveaxis(found.pieces, (-2, -1), (0, 1)))
    pieces = jax.tree.map(lambda x: xp.moveaxis(x, (0, 1), (-2, -1)), pieces)
    numbers = {x: tree(getattr(found, x)) for x in ("mu", "lower", "upper", "monte_carlo_error")}
    return dataclasses.replace(found, pieces=pieces, **numbers)


def simulate_custom(
    key: Any, model: CustomModel, mu: Any, n: int, ensemble: str = "cowan", *, first: int = 0
) -> CustomModel:
    noise = simulate(key, _flat(model, mu)[0].data, 0.0, n, ensemble, first=first)
    values = total(noise.values, model.predict(mu))
    return dataclasses.replace(model, data=dataclasses.replace(noise, values=values))


def toy_likelihood_ratios_custom(
    key: Any,
    model: CustomModel,
    mu: Any,
    n: int,
    ensemble: str = "cowan",
    *,
    first: int = 0,
    parameters: Any = None,
) -> Array:
    tested, (model, mu) = _indices(model, parameters), _flat(model, mu)
    order = np.array([*(i for i in range(len(model.names)) if i not in tested), *tested])
    curve = jax.tree.map(lambda x: namespace(x).asarray(x), model.curve)
    arguments = _general(model), mu, n, ensemble, first, curve, order, model.starts
    return over_toys(ratio_block, key, *arguments, parameters=tested)


def sample_custom(
    key: Any,
    model: CustomModel,
    *,
    prior: Prior | None = None,
    draws: int = sampling.DRAWS,
    chains: int = sampling.CHAINS,
    warmup: int = sampling.WARMUP,
) -> Samples:
    shape, batch = (len(model.names),), with_arguments(model.data)[0].batch_shape
    settings = sampling.checked_settings(model.data, prior, shape, chains, warmup, draws)
    arguments = for_each_row(batch, model.curve, model.starts, key_words(key), prior)
    system = system_of(_general(model))
    found = over_datasets(sample_curve, system, batch, arguments, settings=settings)
    return assembled(found, model.curve.layout.tree)


extend(fit, CustomModel, fit_custom)
extend(log_likelihood, CustomModel, log_likelihood_custom)
extend(likelihood_ratio, CustomModel, likelihood_ratio_custom)
extend(interval, CustomModel, interval_custom)
extend(simulate, CustomModel, simulate_custom)
extend(toy_likelihood_ratios, CustomModel, toy_likelihood_ratios_custom)
extend(sampling.sample, CustomModel, sample_custom)

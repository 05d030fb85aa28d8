"""Goodness of fit, and the tension between results or with a prediction."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaincc, ndtri

from dubio.errors import InputError, Status
from dubio.inference.dataset import Dataset, analyse
from dubio.inference.interval import METHODS, budget_for, ready_for_toys, require_precision
from dubio.inference.laws import toy_p_value
from dubio.model.checks import require, require_choice, require_law
from dubio.model.datasets import Data, data_of, over_datasets
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import (
    Independent,
    Model,
    checked_parameters,
    with_arguments,
)
from dubio.model.status import HasStatus, downgrade, nan_unless_converged
from dubio.model.variations import selected, separated, with_measurement
from dubio.numerics.precision import Array, as_floats, is_traced, namespace
from dubio.toys.budgets import Budget, budget_of
from dubio.toys.ensembles import require_drawable
from dubio.toys.variates import key_words


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Significance(HasStatus):
    statistic: Array  # the least Q or a ratio q; Bartlett's method has corrected it
    freedom: Array
    p_value: Array
    p_value_error: Array  # from the toys; if none reached the statistic, it equals the p-value
    sigmas: Array  # the two-sided Gaussian equivalent
    bartlett_p_value: Array  # for comparison, whatever the method
    status: Array


@dataclasses.dataclass(frozen=True)
class _Settings:
    method: str = "toys"
    key: Any = 0
    precision: Any = 0.05
    toys: int | None = None
    errors: str = "fitted"


def goodness_of_fit(model: Model, method: str = "toys", **settings: Any) -> Significance:
    """Return the probability of a least deviance above the observed one.

    The methods are those of `interval`. For "toys", the settings are a `key`; the relative
    `precision` of the p-value; the most `toys` to draw; and the true `errors` to draw them with,
    which are "fitted", with the fast double bootstrap, or "quoted".

    >>> import dubio
    >>> model = dubio.independent([1, 3], 1, dubio.ErrorOnError.from_epsilon(0))
    >>> round(float(goodness_of_fit(model, "wilks").p_value), 4)
    0.1573
    """
    return _test(model, None, None, _Settings(method, **settings))


def tension(
    model: Model,
    between: tuple[Any, Any] | None = None,
    *,
    prediction: Any = None,
    error: Any = None,
    eoe: ErrorOnError | None = None,
    parameter: int | None = None,
    method: str = "toys",
    **settings: Any,
) -> Significance:
    """Return the significance of a difference, with the settings of `goodness_of_fit`.

    `between` is two measurements' indices, or two lists of them. Or else the combination is tested
    against a `prediction`, which may have an `error`, and a law `eoe` for that. With a design
    matrix, `parameter` is the index of the one that may differ.
    """
    (model,), chosen = with_arguments(model), _Settings(method, **settings)
    tested = checked_parameters(model, parameter)
    if len(tested) > 1:
        raise InputError(f"the model has {len(tested)} parameters; name one with parameter=")
    if (between is None) == (prediction is None):
        raise InputError("give either between=(first, second), or prediction=")
    if (error is None and eoe is not None) or (between is not None and error is not None):
        raise InputError("error= belongs to a prediction, and eoe= to its error")
    if between is None:
        prediction = as_floats("prediction", prediction)
        require(
            "prediction",
            prediction,
            namespace(prediction).isfinite(prediction),
            "give a finite value",
        )
        if error is None or (np.ndim(error) == 0 and not is_traced(error) and error == 0):
            return _test(model, prediction, tested, chosen)
        between = range(model.size), model.size
        model = _with_prediction(model, prediction, as_floats("error", error), eoe, tested[0])
    first, second = _checked_groups(between, model.size)
    model = selected(model, np.concatenate([first, second]))
    if isinstance(model, Independent) and model.size == 2:  # apart, they fit perfectly
        return _test(model, None, None, chosen)
    is_second = np.arange(model.size) >= len(first)
    apart = separated(model, ~is_second, is_second, tested[0])
    return _test(apart, 0.0, apart.parameter_shape[0] - 1, chosen)


def _with_prediction(model: Model, value: Array, error: Array, eoe: Any, parameter: int) -> Model:
    eoe = ErrorOnError.from_epsilon(0.0) if eoe is None else eoe
    require_law("eoe", eoe)
    eoe = jax.tree.map(lambda x: namespace(x).asarray(x)[..., None], eoe)  # one law for each row
    require("error", error, (error > 0) & (error < np.inf), "give a positive, finite error")
    model, value, _ = with_arguments(model, prediction=value, error=error)
    model = with_arguments(model, eoe=eoe.epsilon_squared[..., 0])[0]
    error = namespace(error).where(error > 0, error, np.nan)
    return with_measurement(
        model, value, error, eoe, np.eye(*model.parameter_shape or (1,))[parameter]
    )


def _checked_groups(between: Any, size: int) -> list[Array]:
    groups = [np.atleast_1d(group) for group in between] if np.iterable(between) else []
    if len(groups) == 2 and all(x.ndim == 1 and x.size and x.dtype.kind in "iu" for x in groups):
        both = np.concatenate(groups)
        if np.isin(both, range(size)).all() and len(set(both)) == len(both):
            return groups
    raise InputError(
        f"between is {between!r}; give two indices from 0 to {size - 1}, or two lists with "
        "none in common"
    )


def _test(model: Model, point: Any, parameter: Any, settings: _Settings) -> Significance:
    """Test q at a `point`, or for None the least deviance."""
    require_choice("method", settings.method, METHODS)
    require_choice("errors", settings.errors, ("fitted", "quoted"))
    model, place = with_arguments(model, prediction=0.0 if point is None else point)
    data, batch = data_of(model, parameter)[0], model.batch_shape
    if settings.method != "toys":
        options = {"is_free": point is None, "is_corrected": settings.method == "bartlett"}
        return over_datasets(_analytic, data, batch, (place,), block=16, **options)
    require_drawable(model)
    budget = budget_of(model)
    toys = budget_for(model, settings.toys).most
    precision, words = require_precision(settings.precision), key_words(settings.key)
    arguments = with_arguments(model, precision=precision, toys=toys)[1:]
    return over_datasets(
        _by_toys,
        data,
        batch,
        (place, *arguments, namespace(words).broadcast_to(words, (*batch, 2))),
        is_free=point is None,
        is_fitted=settings.errors == "fitted",
        budget=budget,
    )


def _observed(dataset: Dataset, place: Array, is_free: bool) -> tuple[Any, Array, Array, Array]:
    """Return the point in standard units, the statistic, its degrees of freedom and the status."""
    if is_free:
        status = downgrade(dataset.status, dataset.freedom > 0, Status.UNDEFINED)
        return None, jnp.maximum(dataset.least, 0.0), dataset.freedom, status
    point = (place - dataset.offset) / dataset.basis[0]
    ratio = dataset.profile.at(lax.stop_gradient(point))[0]
    status = downgrade(dataset.status, jnp.isfinite(place), Status.INVALID_INPUT)
    status = downgrade(status, jnp.isfinite(ratio), Status.UNRESOLVED)
    return point, jnp.maximum(ratio, 0.0), jnp.ones((), int), status


def _analytic(data: Data, place: Array, is_free: bool, is_corrected: bool) -> Significance:
    dataset = analyse(data)
    point, statistic, freedom, status = _observed(dataset, place, is_free)
    if not is_free:
        statistic = jnp.maximum(dataset.profile.exactly_at(point)[0], 0.0)
    corrected = _corrected(dataset, statistic, is_free)
    return _assembled(corrected if is_corrected else statistic, corrected, freedom, status)


def _corrected(dataset: Dataset, statistic: Array, is_free: bool) -> Array:
    return statistic / (
        dataset.expected_least / dataset.freedom if is_free else dataset.bartlett_factor
    )


def _by_toys(
    data: Data,
    place: Array,
    precision: Array,
    toys: Array,
    words: Array,
    is_free: bool,
    is_fitted: bool,
    budget: Budget,
) -> Significance:
    dataset, _, precision = ready_for_toys(data, jnp.full_like(precision, 0.5), precision)
    point, statistic, freedom, status = _observed(dataset, place, is_free)
    is_gaussian = (dataset.epsilon_squared == 0).all()  # χ² is then exact
    toys = jnp.where(is_gaussian | (status != Status.CONVERGED), 1, toys)
    truth = dataset.truth_at(point) if is_fitted else dataset.experiments.quoted
    options = {"levels": 1 + is_fitted, "is_free": is_free, "block": budget.block}
    p_value, error = toy_p_value(dataset, truth, statistic, words, precision, toys, **options)  # type: ignore[arg-type]
    status = downgrade(status, is_gaussian | jnp.isfinite(p_value), Status.STEP_LIMIT)
    exact = _assembled(statistic, _corrected(dataset, statistic, is_free), freedom, status)
    p_value, error = nan_unless_converged(status, (p_value, error))
    drawn = dataclasses.replace(
        exact,
        p_value=p_value,
        p_value_error=error,
        sigmas=jnp.abs(ndtri(p_value / 2)),
        status=downgrade(status, error <= 2 * precision * p_value, Status.IMPRECISE),
    )
    return jax.tree.map(lambda *both: jnp.where(is_gaussian, *both), exact, drawn)


def _assembled(statistic: Array, corrected: Array, freedom: Array, status: Array) -> Significance:
    """Return the result for a statistic that follows χ²."""
    statistic, corrected = nan_unless_converged(status, (statistic, corrected))
    p_value, bartlett = gammaincc(jnp.full(2, freedom / 2), jnp.stack([statistic, corrected]) / 2)
    sigmas = jnp.where(freedom == 1, jnp.sqrt(statistic), jnp.abs(ndtri(p_value / 2)))
    return Significance(statistic, freedom, p_value, 0 * statistic, sigmas, bartlett, status)

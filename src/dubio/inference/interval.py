"""Confidence intervals: all μ whose likelihood ratio is below a threshold."""

import dataclasses
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.errors import InputError, Status
from dubio.fitting.landmarks import sparse_if_enough, sparse_survey
from dubio.inference.calibration import PILOT_TAIL, calibrate
from dubio.inference.crossings import AnyProfile, crossings, reach_to, turning_points
from dubio.inference.dataset import CORRELATED_MODES, Dataset, analyse
from dubio.inference.thresholds import wilks_threshold
from dubio.model.checks import require, require_choice, require_probability
from dubio.model.datasets import Data, data_of, over_datasets
from dubio.model.dispatch import extensible
from dubio.model.independent import Independent, Model, checked_parameters, with_arguments
from dubio.model.status import HasStatus, downgrade, result_of
from dubio.model.system import System
from dubio.model.terms import standardise
from dubio.numerics.batching import Kernel, on_cpu, rows_within
from dubio.numerics.derivatives import custom_jvp
from dubio.numerics.precision import Array, as_floats, namespace
from dubio.numerics.roots import implicit_root
from dubio.toys.budgets import Budget, budget_of
from dubio.toys.ensembles import checked_count, drawable, require_drawable
from dubio.toys.variates import key_words

METHODS = ("toys", "bartlett", "wilks")
PRECISION = 0.01
MAX_CALIBRATED_SIZE = 500
CALIBRATED_LEVELS = (0.1, 0.99995)  # to just beyond four standard deviations
LEVELS_REMEDY = "toys calibrate levels from {} to {}".format(*CALIBRATED_LEVELS)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Interval(HasStatus):
    mu: Array  # the best fit
    lower: Array  # with `upper`, the hull of the pieces
    upper: Array
    pieces: Array  # (..., pieces, 2), ascending, padded with NaN
    monte_carlo_error: Array  # a bound on the standard error of any end; zero without toys
    status: Array


@extensible
def interval(
    model: Model,
    cl: Any = 0.6827,
    method: str = "toys",
    *,
    parameters: Any = None,
    key: Any = 0,
    precision: Any = PRECISION,
    double_bootstrap: bool = True,
    toys: int | None = None,
) -> Interval:
    """Return the confidence interval at the level `cl`, for each row of the batch.

    "toys" calibrates the threshold on q at each μ, in Cowan's ensemble, until the Monte Carlo error
    of every end is below `precision` times the half-width, or a point has had the most `toys`
    that the model's size allows. "wilks" takes it from χ², and "bartlett"
    corrects that to order ε²; both are far cheaper, and under-cover as ε grows.

    With a design matrix, each of the `parameters` (by default all) gets its profile interval, along
    a further axis; a single index adds no axis.

    >>> import dubio
    >>> model = dubio.independent([1, 3, 2.5], 1, dubio.ErrorOnError.from_epsilon(0.3))
    >>> round(float(interval(model, method="wilks").lower), 3)
    1.585
    """
    cl, precision = checked_settings(model, cl, method, precision)
    if method != "toys":
        return analytic_interval(model, cl, method == "bartlett", parameters)
    levels = 2 if double_bootstrap else 1
    return calibrated_interval(model, cl, key_words(key), precision, levels, parameters, toys)


def checked_settings(model: Model, cl: Any, method: str, precision: Any) -> tuple[Array, Array]:
    require_choice("method", method, METHODS)
    cl, precision = as_floats("cl", cl), as_floats("precision", precision)
    require_probability("cl", cl)
    if method == "toys":
        require_calibratable(model, cl)
        require_precision(precision)
    return cl, precision


def require_precision(precision: Any) -> Array:
    precision = as_floats("precision", precision)
    require("precision", precision, _is_precision(precision), "give a fraction from 0.001 to 0.2")
    return precision


def analytic_interval(model: Model, cl: Any, is_corrected: Any, parameters: Any = None) -> Interval:
    """Return Bartlett's interval in the rows where `is_corrected`, and Wilks's in the others."""
    model, *arguments = with_arguments(model, cl=cl, is_corrected=is_corrected)
    block = rows_within(2**13 if on_cpu() else 2**22, model.size * max(model.size, 8))

    def run(is_sparse: bool) -> Interval:
        options = {"block": block, "is_sparse": is_sparse}
        return _each_parameter(_analytic, model, parameters, arguments, **options)

    if not isinstance(model, Independent):
        return run(False)
    return sparse_if_enough(run, model, lambda found: found.status)


def calibrated_interval(
    model: Model,
    cl: Any,
    words: Array,
    precision: Any,
    levels: int,
    parameters: Any = None,
    toys: int | None = None,
) -> Interval:
    """Return the interval calibrated by toys, where each row may have seed words of its own."""
    model, cl, precision = with_arguments(model, cl=cl, precision=precision)
    arguments = [cl, precision, namespace(words).broadcast_to(words, (*cl.shape, 2))]
    options = {"levels": levels, "budget": budget_for(model, toys)}
    return _each_parameter(_calibrated, model, parameters, arguments, **options)


def every_interval(
    model: Model, cl: Array, key: Any, toys: int | None
) -> tuple[Interval, Interval, Interval]:
    """Return the default interval by each of the `METHODS`, from one scan of the likelihood."""
    model, cl, precision = with_arguments(model, cl=cl, precision=PRECISION)
    arguments = [cl, precision, jnp.broadcast_to(key_words(key), (*cl.shape, 2))]
    options = {
        "levels": 2,
        "budget": budget_for(model, toys, is_hurried=True),
        "with_analytic": True,
    }
    return _each_parameter(_calibrated, model, None, arguments, **options)


def budget_for(model: Model, toys: int | None, is_hurried: bool = False) -> Budget:
    budget = budget_of(model, is_hurried)
    return budget if toys is None else budget._replace(most=float(checked_count("toys", toys, 1)))


def _each_parameter(
    kernel: Kernel, model: Model, parameters: Any, arguments: list[Array], **options: Any
) -> Any:
    batch, indices = model.batch_shape, checked_parameters(model, parameters)
    if not model.parameter_shape or (parameters is not None and np.ndim(parameters) == 0):
        return over_datasets(kernel, data_of(model, indices)[0], batch, tuple(arguments), **options)
    system, everything, _ = data_of(model, is_repeated=True)
    assert isinstance(system, System)
    design = system.rows.design
    design = design if design.ndim > 2 else design[None]
    designs = [design[..., np.roll(everything, -1 - index)] for index in indices]
    system = system.with_rows(design=namespace(design).concatenate(designs, -3))
    repeated = (namespace(x).stack([x] * len(indices), len(batch)) for x in arguments)
    return over_datasets(kernel, system, (*batch, len(indices)), tuple(repeated), **options)


def require_calibratable(model: Model, cl: Array) -> None:
    require_drawable(model)
    require("cl", cl, is_calibratable(cl), LEVELS_REMEDY)
    if model.size > MAX_CALIBRATED_SIZE:
        raise InputError(
            f"there are {model.size} measurements; toys calibrate {MAX_CALIBRATED_SIZE} at most"
        )
    tail = PILOT_TAIL / (4 * budget_of(model).most)
    remedy = f"toys calibrate a model of this size up to a level of {1 - tail:.6g}"
    require("cl", cl, 1 - cl >= tail, remedy)


def is_calibratable(cl: Array) -> Array:
    return (cl >= CALIBRATED_LEVELS[0]) & (cl <= CALIBRATED_LEVELS[1])


def _is_precision(precision: Array) -> Array:
    return (precision >= 0.001) & (precision <= 0.2)


def analytic_threshold(dataset: Dataset, cl: Array, is_corrected: Array) -> tuple[Array, Array]:
    """Return the threshold, and the status with the level checked."""
    is_level = (cl > 0) & (cl < 1)
    threshold = wilks_threshold(jnp.where(is_level, cl, 0.5), len(dataset.best))
    threshold = threshold * jnp.where(is_corrected, dataset.bartlett_factor, 1.0)
    return threshold, downgrade(dataset.status, is_level, Status.INVALID_INPUT)


def ready_for_toys(
    data: Data, cl: Array, precision: Array, tested: int = 1
) -> tuple[Dataset, Array, Array]:
    """Return the dataset and the settings. If either is invalid, they cost few toys."""
    data, cl = not_differentiable((data, cl))
    dataset = analyse(_in_order(data) if isinstance(data, Independent) else data, tested)
    are_valid = is_calibratable(cl) & _is_precision(precision)
    status = drawable(
        downgrade(dataset.status, are_valid, Status.INVALID_INPUT), dataset.epsilon_squared
    )
    is_usable = status == Status.CONVERGED
    cl, precision = jnp.where(is_usable, cl, 0.5), jnp.where(is_usable, precision, 1.0)
    return dataset._replace(status=status), cl, precision


def _analytic(data: Data, cl: Array, is_corrected: Array, is_sparse: bool) -> Interval:
    dataset = analyse(data)
    threshold, status = analytic_threshold(dataset, cl, is_corrected)
    status = dataset.with_every_mode(status, lambda _: threshold)
    problem, landmarks, pieces = (dataset.profile, threshold), dataset.landmarks, _piece_count(data)
    if is_sparse and isinstance(data, Independent):
        _, landmarks, left_out = sparse_survey(standardise(data))
        status = downgrade(status, left_out > threshold, Status.TOO_MANY_MAXIMA)
    profile, level = lax.stop_gradient(problem)
    points = turning_points(profile, landmarks, reach_to(profile, landmarks, level))
    most = min(pieces, len(landmarks.anchors))
    ends, count = crossings(lambda mu: profile.at(mu) / level - 1, points, most)
    ends = jnp.pad(implicit_root(_surplus, ends, problem), (0, 2 * (pieces - most)), "edge")
    return _assembled(dataset, ends, count, jnp.zeros_like(cl), status)


def _surplus(mu: Array, problem: tuple[AnyProfile, Array]) -> Array:
    return problem[0].exactly_at(mu) / problem[1] - 1


@custom_jvp
def not_differentiable(arguments: Any) -> Any:
    return arguments


@not_differentiable.defjvp
def _refuse_derivative(primals: Any, tangents: Any) -> Any:
    raise InputError('a result calibrated by toys has no derivative; use method="bartlett"')


def _calibrated(
    data: Data,
    cl: Array,
    precision: Array,
    words: Array,
    levels: int,
    budget: Budget,
    with_analytic: bool = False,
) -> Any:
    dataset, cl, precision = ready_for_toys(data, cl, precision)
    found = calibrate(dataset, cl, words, precision, levels, budget)

    def below(thresholds: Array, error: Array) -> Interval:
        def threshold(mu: Array) -> Array:
            return jnp.interp(mu, found.knots, thresholds)

        known = found.ratios - threshold(found.points)
        ends, count = crossings(
            lambda mu: dataset.profile.at(mu) - threshold(mu),
            found.points,
            _piece_count(data),
            known,
        )
        status = dataset.with_every_mode(dataset.status, threshold)
        return _assembled(dataset, ends, count, error, status)

    thresholds, errors = found.thresholds[None], found.error[None]
    if with_analytic:
        analytic, _ = analytic_threshold(dataset, cl, jnp.array([True, False]))
        thresholds = jnp.concatenate(
            [thresholds, jnp.repeat(analytic[:, None], len(found.knots), 1)]
        )
        errors = jnp.pad(errors, (0, 2))
    stacked = lax.map(lambda row: below(*row), (thresholds, errors))
    result, *others = (jax.tree.map(operator.itemgetter(i), stacked) for i in range(len(errors)))
    status = downgrade(result.status, found.is_precise, Status.IMPRECISE)
    result = dataclasses.replace(result, status=status)
    return (result, *others) if with_analytic else result


def _piece_count(data: Data) -> int:
    return data.size if isinstance(data, Independent) else CORRELATED_MODES


def _in_order(model: Independent) -> Independent:
    """Sort the measurements, so that the variates they get do not depend on their order."""
    keys = jax.tree.leaves((model.eoe, model.stat, model.errors, model.values, ~model.mask))
    order = jnp.lexsort(jnp.broadcast_arrays(*keys))
    return jax.tree.map(lambda x: x[order] if len(x) > 1 else x, model)


def _assembled(
    dataset: Dataset, ends: Array, count: Array, error: Array, status: Array
) -> Interval:
    ends, best = dataset.in_user_units(ends), dataset.in_user_units(dataset.best[-1])
    status = downgrade(status, jnp.isfinite(ends).all(), Status.NOT_FINITE)
    pieces = jnp.where(np.arange(len(ends)) < count, ends, jnp.nan).reshape(-1, 2)
    numbers = best, ends[0], ends[-1], pieces, error * dataset.basis[-1, -1]
    return result_of(Interval, status, *numbers)

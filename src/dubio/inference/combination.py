"""Every method on one dataset, side by side, and the checks that a combination reports.

The work is cut into a few jobs, each one compiled program that takes models and plain numbers.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dubio.bayes.posterior import summarise
from dubio.errors import InputError, Status
from dubio.fitting.averages import least_squares, pdg_average, weighted_mean
from dubio.fitting.fit import fit_with
from dubio.fitting.scales import PROFILE
from dubio.inference.breakdown import Breakdown, by_source, stacked_breakdown
from dubio.inference.interval import Interval, every_interval, require_calibratable
from dubio.inference.significance import Significance, goodness_of_fit, tension
from dubio.inference.thresholds import wilks_threshold
from dubio.model.checks import require_probability
from dubio.model.correlated import Correlated, dense_least_squares
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Independent, Model, independent
from dubio.model.variations import leave_one_out, linked_sets, with_total_doubted
from dubio.numerics.batching import core_count
from dubio.numerics.precision import Array, float64_scope
from dubio.toys.budgets import budget_of

Result = dict[str, Any]  # "value", "lower", "upper", "status", and what is particular to a method
Jit = Callable[[Callable[..., Any], bool], Callable[..., Any]]  # and whether the job is brief
_METHODS = ("cowan", "bayesian", "bartlett", "wilks", "dagostini", "pdg", "weighted_mean")
_TEST_SHARE = 1 / 16  # of the toys that one point of an interval may have


class Combination(NamedTuple):
    """Plain Python. With a design matrix, a result's numbers are lists over the parameters."""

    methods: dict[str, Result]  # the headline first
    goodness_of_fit: Result
    breakdown: Result
    tensions: list[Result]
    variations: list[Result]  # the headline for each


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Limit:
    toys: int | None


def combine(
    model: Model,
    sides: Sequence[Array],
    apart: list[Correlated],
    variations: list[Model],
    cl: float,
    seed: int,
    toys: int | None,
    jit: Jit,
) -> Combination:
    """`sides` are the total errors up and down. Each batch in `apart` is from `separated`."""
    require_probability("cl", np.asarray(cl))
    for each in (model, *variations):
        require_calibratable(each, np.asarray(cl))
    settings, generic = (np.float64(cl), np.int64(seed)), _generic(model)
    total = _generic(_for_dagostini(model)) if isinstance(model, Correlated) else None
    sides = tuple(np.pad(x, (0, generic.size - model.size), "edge") for x in sides)

    def run(job: tuple[Any, ...]) -> Any:
        with float64_scope():
            return jax.device_get(jit(job[0], job[0] is _conventional)(*settings, *job[1:]))

    jobs = [
        (_intervals, generic, _Limit(toys)),
        (_others, generic, total if model.parameter_shape else None, leave_one_out(generic)),
        (_conventional, generic, None if model.parameter_shape else total, sides),
        *((_tensions, _generic(x), _Limit(toys)) for x in apart),
    ]
    with ThreadPoolExecutor(max(core_count(), 2)) as pool:
        (found, fitness, parts), (others, without), usual, *tensions = pool.map(run, jobs)
        scan = [(_intervals, _generic(x), _Limit(toys)) for x in variations]
        varied = [methods["cowan"] for methods, *_ in pool.map(run, scan)]
    found |= others | usual
    if isinstance(model, Correlated):
        del found["dagostini"]["log_evidence"]  # it would be that of the pooled measurements
        for name in ("bayesian", "dagostini"):
            del found[name]["error_inflation"]  # the sources have their fitted ones
    return Combination(
        {name: finished(name, found[name], model) for name in _METHODS},
        _plain(fitness, model),
        _plain(vars(by_source(generic, Breakdown(**parts))) | {"leave_one_out": without}, model),
        [_plain(_row(x, i), model) for x in tensions for i in range(len(x["status"]))],
        [finished(f"cowan at scan point {i}", x, model) for i, x in enumerate(varied, 1)],
    )


def _for_dagostini(model: Model) -> Model:
    """Return the model with his law on the total errors.

    For one parameter, n linked measurements have the likelihood of their least-squares mean with
    k + (n − 1)/2 and λ + χ²/2. Pooling them so lets quadrature replace sampling.
    """
    law = ErrorOnError.dagostini()
    if isinstance(model, Independent) or model.parameter_shape:
        return with_total_doubted(model, law)
    covariance, pooled = model.covariance, []
    for members in linked_sets(covariance):
        mean, error, chi_squared = dense_least_squares(model, covariance, members)
        pooled.append(
            (*mean, *error, law.shape + (len(members) - 1) / 2, law.rate + chi_squared / 2)
        )
    means, errors, shapes, rates = np.transpose(pooled)
    return independent(means, errors, ErrorOnError(shapes, rates))


def _generic(model: Model) -> Any:
    """Return the model in a form that many files share, so that its code is already compiled.

    Sources are renamed by number. Independent measurements are mask-padded to one of a few sizes.
    """
    if isinstance(model, Correlated):
        sources = (dataclasses.replace(x, name=str(i)) for i, x in enumerate(model.sources))
        return dataclasses.replace(model, sources=tuple(sources), notes=())
    step = 20 if model.size > 40 else 8
    size = next((n for n in (6, 10) if n >= model.size), step * math.ceil(model.size / step))
    extra = (0, size - model.size)
    padded = jax.tree.map(lambda x: np.pad(x, extra, "edge") if len(x) == model.size else x, model)
    law = model.eoe if len(model.eoe.epsilon_squared) == 1 else padded.eoe
    return dataclasses.replace(padded, eoe=law, mask=np.pad(model.mask, extra))


def _intervals(
    cl: Array, seed: Array, model: Model, limit: _Limit
) -> tuple[Result, Result, Result]:
    """These share most of their kernels, which one program compiles only once."""
    found = every_interval(model, cl, seed, limit.toys)
    methods = dict(zip(("cowan", "bartlett", "wilks"), map(_frequentist, found), strict=True))
    methods["cowan"]["monte_carlo_error"] = found[0].monte_carlo_error
    fitness = _tested(goodness_of_fit, model, seed, limit)
    return methods, fitness, dict(vars(stacked_breakdown(model)))


def _others(
    cl: Array, seed: Array, model: Model, total: Model | None, fewer: Model
) -> tuple[dict[str, Result], Array]:
    if isinstance(model, Independent) and model.stat is None:
        # As a batch of two, they share one compilation.
        pair = model, _for_dagostini(model)
        both = _posterior(
            cl, seed, jax.tree.map(lambda *x: jnp.stack(jnp.broadcast_arrays(*x)), *pair)
        )
        methods = {"bayesian": _row(both, 0), "dagostini": _row(both, 1)}
    else:
        methods = {"bayesian": _posterior(cl, seed, model)}
        methods |= {"dagostini": _posterior(cl, seed, total)} if total else {}
    return methods, fit_with(fewer, PROFILE).mu


def _conventional(
    cl: Array, seed: Array, model: Model, total: Model | None, sides: Sequence[Array]
) -> dict[str, Result]:
    """The methods that run for milliseconds, however little the compiler optimises them."""
    if isinstance(model, Independent) and model.stat is not None:
        total = _for_dagostini(model)  # in the stored trace, solving for his law is free
    methods = _averages(cl, model, sides)
    return methods | ({"dagostini": _posterior(cl, seed, total)} if total else {})


def _posterior(cl: Array, seed: Array, model: Model) -> Result:
    moments, (lower, median, upper) = summarise(model, (1 - cl) / 2, 0.5, (1 + cl) / 2, key=seed)
    moments.pop("inflation_error", None)
    return {"value": median, "lower": lower, "upper": upper} | moments


def _averages(cl: Array, model: Model, sides: Sequence[Array]) -> dict[str, Result]:
    if isinstance(model, Independent):
        plain = weighted_mean(model.values, model.total_errors, mask=model.mask)
        pdg = pdg_average(model.values, *sides, mask=model.mask)
        scaled = _gaussian(pdg, pdg.upper_error, pdg.lower_error, cl)
        scaled |= {"scale_factor": pdg.scale_factor, "within_cut": pdg.within_cut.astype(int)}
    else:  # the cut has no meaning among correlated values
        plain = least_squares(model)
        error = plain.error * plain.scale_factor
        scaled = _gaussian(plain, error, error, cl)
        scaled |= {"scale_factor": plain.scale_factor}
    unscaled = _gaussian(plain, plain.error, plain.error, cl) | {"chi_squared": plain.chi_squared}
    return {
        "pdg": scaled,
        "weighted_mean": unscaled,
    }


def _tensions(_: Array, seed: Array, apart: Correlated, limit: _Limit) -> Result:
    return _tested(
        tension, apart, seed, limit, prediction=0.0, parameter=apart.parameter_shape[0] - 1
    )


def _tested(
    test: Callable[..., Significance], model: Model, seed: Array, limit: _Limit, **options: Any
) -> Result:
    toys = limit.toys or int(budget_of(model).most * _TEST_SHARE)
    found = test(model, key=seed, toys=toys, **options)
    return vars(found) | {"by_toys": jnp.full(found.status.shape, True)}


def _row(result: Result, index: int) -> Result:
    return jax.tree.map(lambda x: x[index], result)


def _frequentist(found: Interval) -> Result:
    return {
        "value": found.mu,
        "lower": found.lower,
        "upper": found.upper,
        "pieces": found.pieces,
        "status": found.status,
    }


def _gaussian(average: Any, upper: Array, lower: Array, cl: Array) -> Result:
    sigmas = jnp.sqrt(wilks_threshold(cl))
    return {
        "value": average.mean,
        "lower": average.mean - sigmas * lower,
        "upper": average.mean + sigmas * upper,
        "error": (upper + lower) / 2,
        "status": average.status,
    }


def finished(name: str, result: Result, model: Model) -> Result:
    """Refuse a failure, and put the main numbers first."""
    for status in map(Status, np.ravel(result["status"])):
        if status not in (Status.CONVERGED, Status.IMPRECISE):
            raise InputError(f"the method {name} failed: {status.explanation}")
    return _plain({key: result[key] for key in ("value", "lower", "upper", *result)}, model)


def _plain(result: Result, model: Model) -> Result:
    """Undo `_generic`, and name the status."""
    size = model.size
    names = (
        [x.name for x in model.sources]
        if isinstance(model, Correlated)
        else ["stat", "syst", "error"]
    )
    keys = {"known": "known" if "stat" in names else "stat"} | {
        str(i) if isinstance(model, Correlated) else x: x for i, x in enumerate(names)
    }

    def plain(key: str, entry: Any) -> Any:
        if isinstance(entry, dict):
            return {name: plain(key, entry[own]) for own, name in keys.items() if own in entry}
        if key == "status":
            return Status(int(np.max(entry))).name.lower()
        if key == "pieces":
            return (
                [plain(key, x) for x in entry]
                if entry.ndim > 2
                else entry[~np.isnan(entry[:, 0])].tolist()
            )
        is_padded = isinstance(model, Independent) and np.ndim(entry)
        return np.asarray(entry[:size] if is_padded else entry).tolist()

    return {key: plain(key, entry) for key, entry in result.items()}

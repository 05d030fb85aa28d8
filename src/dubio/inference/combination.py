"""Every method on one dataset, side by side, and the checks that a combination reports.

The work is cut into a few jobs, each one compiled program that takes models and plain numbers.
"""

import dataclasses
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dubio.bayes.posterior import summarise
from dubio.errors import InputError, Status
from dubio.fitting.averages import least_squares, pdg_average, weighted_mean
from dubio.fitting.fit import fit
from dubio.inference.breakdown import breakdown
from dubio.inference.interval import Interval, analytic_interval, interval, require_calibratable
from dubio.inference.significance import Significance, goodness_of_fit, tension
from dubio.inference.thresholds import wilks_threshold
from dubio.model.checks import require_probability
from dubio.model.correlated import Correlated
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Independent, Model
from dubio.model.variations import leave_one_out, with_total_doubted
from dubio.numerics.batching import core_count
from dubio.numerics.precision import Array, float64_scope
from dubio.toys.budgets import budget_of

Result = dict[str, Any]  # "value", "lower", "upper", "status", and what is particular to a method
Jit = Callable[[Callable[..., Any]], Callable[..., Any]]
_METHODS = ("cowan", "bayesian", "bartlett", "wilks", "dagostini", "pdg", "weighted_mean")
_TEST_SHARE = 1 / 16  # of the toys that one point of an interval may have


class Combination(NamedTuple):
    """Plain Python. With a design matrix, a result's numbers are lists over the parameters."""

    methods: dict[str, Result]  # the headline first
    goodness_of_fit: Result
    breakdown: Result
    tensions: list[Result]
    variations: list[Result]  # the headline for each


def combine(
    model: Model,
    sides: tuple[Array, Array],
    apart: list[Correlated],
    variations: list[Model],
    cl: float,
    seed: int,
    jit: Jit,
) -> Combination:
    """`sides` are the total errors up and down. Each batch in `apart` is from `separated`."""
    require_probability("cl", np.asarray(cl))
    for each in (model, *variations):
        require_calibratable(each, np.asarray(cl))
    settings, generic = (np.float64(cl), np.int64(seed)), _generic(model)
    total = _generic(with_total_doubted(model, ErrorOnError.dagostini()))
    sides = tuple(np.pad(x, (0, generic.size - model.size), "edge") for x in sides)

    def main_job(model: Model) -> tuple[Any, ...]:
        padded = _generic(model)
        return _frequentist_job, padded, leave_one_out(padded), sides

    def run(job: tuple[Any, ...]) -> Any:
        with float64_scope():
            return jax.device_get(jit(job[0])(*settings, *job[1:]))

    jobs = [
        main_job(model),
        (_posteriors, generic, total),
        *((_tensions, _generic(x)) for x in apart),
    ]
    with ThreadPoolExecutor(min(max(core_count(), 2), 4)) as pool:
        (found, fitness, parts), posteriors, *tensions = pool.map(run, jobs)
        varied = [x[0]["cowan"] for x in pool.map(run, map(main_job, variations))]
    found |= posteriors
    return Combination(
        {name: _finished(name, found[name], model) for name in _METHODS},
        _plain(fitness, model),
        _plain(parts, model),
        [_plain(_row(x, i), model) for x in tensions for i in range(len(x["status"]))],
        [_finished("cowan", x, model) for x in varied],
    )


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


def _frequentist_job(
    cl: Array, seed: Array, model: Model, others: Model, sides: tuple[Array, Array]
) -> tuple[dict[str, Result], Result, Result]:
    """These share most of their kernels, which one program compiles only once."""
    found = interval(model, cl, key=seed)
    headline = _frequentist(found) | {"monte_carlo_error": found.monte_carlo_error}
    parts = vars(breakdown(model)) | {"leave_one_out": fit(others).mu}
    methods = {"cowan": headline} | _analytic(cl, model, sides)
    return methods, _tested(goodness_of_fit, model, seed), parts


def _posteriors(cl: Array, seed: Array, model: Model, total: Model) -> dict[str, Result]:
    def summary(model: Model) -> Result:
        levels = (1 - cl) / 2, 0.5, (1 + cl) / 2
        moments, (lower, median, upper) = summarise(model, *levels, key=seed)
        return {"value": median, "lower": lower, "upper": upper} | moments

    if isinstance(model, Correlated) or model.stat is not None:
        return {"bayesian": summary(model), "dagostini": summary(total)}
    # As a batch of two, they share one compilation.
    both = summary(jax.tree.map(lambda *x: jnp.stack(jnp.broadcast_arrays(*x)), model, total))
    return {"bayesian": _row(both, 0), "dagostini": _row(both, 1)}


def _analytic(cl: Array, model: Model, sides: tuple[Array, Array]) -> dict[str, Result]:
    both = _frequentist(analytic_interval(model, cl, np.array([True, False])))
    if isinstance(model, Independent):
        plain = weighted_mean(model.values, model.total_errors, mask=model.mask)
        pdg = pdg_average(model.values, *sides, mask=model.mask)
        scaled = _gaussian(pdg, pdg.upper_error, pdg.lower_error, cl)
        scaled |= {"scale_factor": pdg.scale_factor, "within_cut": pdg.within_cut.astype(int)}
    else:  # the cut has no meaning among correlated values
        plain = least_squares(model)
        scaled = _gaussian(plain, *[plain.error * plain.scale_factor] * 2, cl)
        scaled |= {"scale_factor": plain.scale_factor, "within_cut": model.mask.sum()}
    unscaled = _gaussian(plain, plain.error, plain.error, cl) | {"chi_squared": plain.chi_squared}
    return {
        "bartlett": _row(both, 0),
        "wilks": _row(both, 1),
        "pdg": scaled,
        "weighted_mean": unscaled,
    }


def _tensions(_: Array, seed: Array, apart: Correlated) -> Result:
    return _tested(tension, apart, seed, prediction=0.0, parameter=apart.parameter_shape[0] - 1)


def _tested(test: Callable[..., Significance], model: Model, seed: Array, **options: Any) -> Result:
    toys = max(int(budget_of(model).most * _TEST_SHARE), 2 * budget_of(model).block)
    return dict(vars(test(model, key=seed, toys=toys, **options)))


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


def _finished(name: str, result: Result, model: Model) -> Result:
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
    keys = {"known": "stat"} | {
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

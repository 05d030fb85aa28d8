"""Every method on one dataset, side by side."""

import dataclasses
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dubio.bayes.posterior import summarise
from dubio.errors import InputError, Status
from dubio.fitting.averages import pdg_average, weighted_mean
from dubio.inference.interval import Interval, analytic_interval, interval, require_calibratable
from dubio.inference.thresholds import wilks_threshold
from dubio.model.checks import require_probability
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Independent
from dubio.numerics.precision import Array, float64_scope

Result = dict[str, Any]  # "value", "lower", "upper", "status", and what is particular to a method
_METHODS = ("cowan", "bayesian", "bartlett", "wilks", "dagostini", "pdg", "weighted_mean")


def combine(model: Independent, cl: float, seed: int, jit: Callable[..., Any]) -> dict[str, Result]:
    """Return each method's result by name, as plain Python, with the headline first."""
    require_probability("cl", np.asarray(cl))
    require_calibratable(model, np.asarray(cl))
    arrays = (np.float64(cl), np.int64(seed), *jax.tree.leaves(_padded(model)))

    def run(job: Callable[..., Any]) -> dict[str, Result]:
        with float64_scope():
            return jax.device_get(jit(job)(*arrays))

    with ThreadPoolExecutor(2) as pool:
        headline, others = pool.map(run, (_headline, _others))
    return {name: _finished(name, (headline | others)[name], model.size) for name in _METHODS}


def _padded(model: Independent) -> Independent:
    """Mask-pad N to one of a few sizes, so that most files find their code already compiled."""
    step = 20 if model.size > 40 else 8
    size = next((n for n in (6, 10) if n >= model.size), step * math.ceil(model.size / step))
    extra = (0, size - model.size)
    law = jax.tree.map(lambda x: np.pad(x, extra, "edge") if len(x) > 1 else x, model.eoe)
    values, errors = np.pad(model.values, extra, "edge"), np.pad(model.errors, extra, "edge")
    return Independent(values, errors, law, np.pad(model.mask, extra))


def _model(values: Array, errors: Array, square: Array, scale: Array, mask: Array) -> Independent:
    return Independent(values, errors, ErrorOnError.tree_unflatten(None, (square, scale)), mask)


def _headline(cl: Array, seed: Array, *leaves: Array) -> dict[str, Result]:
    found = interval(_model(*leaves), cl, key=seed)
    return {"cowan": _frequentist(found) | {"monte_carlo_error": found.monte_carlo_error}}


def _others(cl: Array, _: Array, *leaves: Array) -> dict[str, Result]:
    """Methods that share a kernel run as a batch of two, which compiles it once."""
    model = _model(*leaves)
    analytic = _frequentist(analytic_interval(model, cl, np.array([True, False])))
    laws = jax.tree.map(
        lambda own, his: jnp.stack([own, jnp.full_like(own, his)]),
        model.eoe,
        ErrorOnError.dagostini(),
    )
    both = dataclasses.replace(model.broadcast_to((2,)), eoe=laws)
    summary, (lower, median, upper) = summarise(both, (1 - cl) / 2, 0.5, (1 + cl) / 2)
    bayesian = {"value": median, "lower": lower, "upper": upper} | summary
    pdg = pdg_average(model.values, model.errors, mask=model.mask)
    plain = weighted_mean(model.values, model.errors, mask=model.mask)
    return {
        "bartlett": _row(analytic, 0),
        "wilks": _row(analytic, 1),
        "bayesian": _row(bayesian, 0),
        "dagostini": _row(bayesian, 1),
        "pdg": _gaussian(pdg, pdg.upper_error, cl)
        | {"scale_factor": pdg.scale_factor, "within_cut": pdg.within_cut.astype(int)},
        "weighted_mean": _gaussian(plain, plain.error, cl) | {"chi_squared": plain.chi_squared},
    }


def _row(result: Result, index: int) -> Result:
    return {key: x[index] for key, x in result.items()}


def _frequentist(found: Interval) -> Result:
    return {
        "value": found.mu,
        "lower": found.lower,
        "upper": found.upper,
        "pieces": found.pieces,
        "status": found.status,
    }


def _gaussian(average: Any, error: Array, cl: Array) -> Result:
    half_width = jnp.sqrt(wilks_threshold(cl)) * error
    return {
        "value": average.mean,
        "lower": average.mean - half_width,
        "upper": average.mean + half_width,
        "error": error,
        "status": average.status,
    }


def _finished(name: str, result: Result, size: int) -> Result:
    """Drop the padding, name the status, and refuse a failure."""
    status = Status(int(result["status"]))
    if status not in (Status.CONVERGED, Status.IMPRECISE):
        raise InputError(f"the method {name} failed: {status.explanation}")
    plain = {key: result[key].tolist() for key in ("value", "lower", "upper", *result)}
    if "pieces" in plain:
        plain["pieces"] = [piece for piece in plain["pieces"] if not math.isnan(piece[0])]
    if "error_inflation" in plain:
        plain["error_inflation"] = plain["error_inflation"][:size]
    return plain | {"status": status.name.lower()}

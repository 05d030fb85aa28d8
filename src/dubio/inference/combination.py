"""Every method on one dataset, side by side."""

import dataclasses
import functools
import math
import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from dubio.bayes.posterior import summarise
from dubio.errors import InputError, Status
from dubio.fitting.averages import pdg_average, weighted_mean
from dubio.inference.interval import interval, require_calibratable
from dubio.model.checks import require_probability
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Independent
from dubio.numerics.batching import core_count

Result = dict[str, Any]  # "value", "lower", "upper", "status", and what is particular to a method


def combine(model: Independent, cl: float, seed: int) -> dict[str, Result]:
    """Return each method's result by name, with the headline first."""
    require_probability("cl", np.asarray(cl))
    require_calibratable(model, np.asarray(cl))
    padded = _padded(model)
    sceptical = dataclasses.replace(
        padded, eoe=jax.tree.map(np.atleast_1d, ErrorOnError.dagostini())
    )
    jobs = {
        "cowan": functools.partial(_frequentist, padded, cl, "toys", seed),
        "bayesian": functools.partial(_bayesian, padded, cl),
        "bartlett": functools.partial(_frequentist, padded, cl, "bartlett", seed),
        "wilks": functools.partial(_frequentist, padded, cl, "wilks", seed),
        "dagostini": functools.partial(_bayesian, sceptical, cl),
        "pdg": functools.partial(_pdg, padded, cl),
        "weighted_mean": functools.partial(_weighted_mean, padded, cl),
    }
    with ThreadPoolExecutor(core_count()) as pool:
        results = dict(zip(jobs, pool.map(lambda job: job(), jobs.values()), strict=True))
    for name, result in results.items():
        status = Status(int(result["status"]))
        if status not in (Status.CONVERGED, Status.IMPRECISE):
            raise InputError(f"the method {name} failed: {status.explanation}")
        result["status"] = status.name.lower()
    return jax.tree.map(lambda x: np.asarray(x).tolist(), results)


def standard_deviations(cl: float) -> float:
    """Return the half-width of a Gaussian's central interval at this level."""
    return statistics.NormalDist().inv_cdf((1 + cl) / 2)


def _padded(model: Independent) -> Independent:
    """Mask-pad N to one of a few sizes, so that most files find their code already compiled."""
    step = 16 if model.size > 32 else 8
    size = next((n for n in (6, 10) if n >= model.size), step * math.ceil(model.size / step))
    extra = (0, size - model.size)
    law = jax.tree.map(lambda x: np.pad(x, extra, "edge") if len(x) > 1 else x, model.eoe)
    values, errors = np.pad(model.values, extra, "edge"), np.pad(model.errors, extra, "edge")
    return Independent(values, errors, law, np.pad(model.mask, extra))


def _frequentist(model: Independent, cl: float, method: str, seed: int) -> Result:
    found = interval(model, cl, method, key=seed)
    result = {"value": found.mu, "lower": found.lower, "upper": found.upper}
    result["pieces"] = found.pieces[~np.isnan(found.pieces[:, 0])]
    if method == "toys":
        result["monte_carlo_error"] = found.monte_carlo_error
    return result | {"status": found.status}


def _bayesian(model: Independent, cl: float) -> Result:
    summary, (lower, median, upper) = summarise(model, (1 - cl) / 2, 0.5, (1 + cl) / 2)
    summary["error_inflation"] = summary["error_inflation"][model.mask]
    return {"value": median, "lower": lower, "upper": upper} | summary


def _pdg(model: Independent, cl: float) -> Result:
    average = pdg_average(model.values, model.errors, mask=model.mask)
    return _gaussian(average, average.upper_error, cl)


def _weighted_mean(model: Independent, cl: float) -> Result:
    average = weighted_mean(model.values, model.errors, mask=model.mask)
    return _gaussian(average, average.error, cl) | {"chi_squared": average.chi_squared}


def _gaussian(average: Any, error: float, cl: float) -> Result:
    half_width = standard_deviations(cl) * error
    return {
        "value": average.mean,
        "lower": average.mean - half_width,
        "upper": average.mean + half_width,
        "error": error,
        "scale_factor": average.scale_factor,
        "status": average.status,
    }

"""The methods that a study can put to its experiments.

To add one that gives an interval, enter `from_intervals(function, cost)` in `METHODS`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dubio.errors import Status
from dubio.fitting.averages import least_squares, pdg_average, weighted_mean
from dubio.inference.interval import Interval, calibrated_interval, interval
from dubio.inference.thresholds import wilks_threshold
from dubio.model.correlated import Correlated
from dubio.model.independent import Model
from dubio.numerics.precision import Array, evaluate
from dubio.study import hierarchical
from dubio.study.experiments import Experiments
from dubio.study.posteriors import posterior_intervals
from dubio.toys.variates import RowKeys

# Each width has toys of its own, so their Monte Carlo errors average out in the median.
_WIDTH_PRECISION = 0.1


class Outcome(NamedTuple):
    estimates: Array  # (experiments,), NaN where the method failed
    covered: Array  # (levels, experiments): the probability that the tested value is accepted
    status: Array  # (experiments,)


class Method(NamedTuple):
    outcome: Callable[[Experiments, float], Outcome]  # of testing this value
    widths: Callable[[Experiments], np.ndarray]  # (levels, experiments), summed over the pieces
    cost: float  # of one experiment, roughly, in toy fits; it sets the size of a shard


def from_intervals(function: Callable[..., Any], cost: float, is_seeded: bool = False) -> Method:
    """Return the method for `function(models, levels) -> (estimate, lower, upper[, status])`.

    `models` is a batch of shape (experiments,), and `levels` has shape (levels,). The ends have
    shape (levels, experiments). With a design matrix, all three have a last axis of parameters.
    A number that is NaN marks a failure. If it `is_seeded`, the function also gets a `key=`
    for each experiment, so that its Monte Carlo error averages out.
    """

    def compute(part: Experiments) -> tuple[Any, ...]:
        keys = {"key": RowKeys(part.inner_words())} if is_seeded else {}
        found = function(part.models(), part.levels, **keys)
        index = (..., part.parameter) if part.truth.parameter_shape else ...
        estimates, lower, upper = (np.asarray(x)[index] for x in found[:3])
        status = np.asarray(found[3]) if found[3:] else np.zeros(part.count, int)
        return _marked(~np.isnan(upper - lower).any(0), estimates, status), lower, upper

    def outcome(part: Experiments, tested: float) -> Outcome:
        (estimates, status), lower, upper = part.once(function, lambda: compute(part))
        return Outcome(estimates, (lower <= tested) & (tested <= upper), status)

    def widths(part: Experiments) -> np.ndarray:
        _, lower, upper = part.once(function, lambda: compute(part))
        return upper - lower

    return Method(outcome, widths, cost)


def _marked(is_good: np.ndarray, estimates: Array, status: Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the estimates and the status, which then agree on what failed."""
    is_usable = np.isin(status, [Status.CONVERGED, Status.IMPRECISE])
    is_good = is_good & np.isfinite(estimates) & is_usable
    status = np.where(is_usable & ~is_good, Status.NOT_FINITE, status)
    return np.where(is_good, estimates, np.nan), status.astype(np.int8)


def average(model: Model, is_scaled: bool = False) -> tuple[np.ndarray, ...]:
    """Return the weighted mean, its error and the status. The PDG's error `is_scaled`."""
    if isinstance(model, Correlated):
        found = least_squares(model)
        scale = np.asarray(found.scale_factor)[(..., *[None] * len(model.parameter_shape))]
        numbers = found.mean, np.asarray(found.error) * (scale if is_scaled else 1), found.status
    elif is_scaled:
        pdg = pdg_average(model.values, model.total_errors)
        numbers = pdg.mean, pdg.upper_error, pdg.status
    else:
        plain = weighted_mean(model.values, model.total_errors)
        numbers = plain.mean, plain.error, plain.status
    return tuple(map(np.asarray, numbers))


@functools.cache
def _thresholds(*levels: float) -> np.ndarray:
    return np.asarray(evaluate(wilks_threshold, np.array(levels)))


def _average_intervals(models: Model, levels: np.ndarray, is_scaled: bool) -> tuple[Array, ...]:
    mean, error, status = average(models, is_scaled)
    reach = np.multiply.outer(np.sqrt(_thresholds(*levels)), error)
    return mean, mean - reach, mean + reach, status


def _by_threshold(name: str) -> Method:
    def outcome(part: Experiments, tested: float) -> Outcome:
        fits = part.fits(tested)
        ratios = fits.ratios / fits.factors if name == "bartlett" else fits.ratios
        return Outcome(fits.best, ratios[None] <= _thresholds(*part.levels)[:, None], fits.status)

    def widths(part: Experiments) -> np.ndarray:
        levels = part.levels[:, None]
        return _lengths(interval(part.models(), levels, name, parameters=part.parameter))

    return Method(outcome, widths, 1)


def _calibrated_outcome(part: Experiments, tested: float) -> Outcome:
    fits, covered = part.fits(tested), part.accepted_by_toys(tested)
    has_inner_failed = np.isnan(covered[0]) & (np.asarray(fits.status) == Status.CONVERGED)
    status = np.where(has_inner_failed, np.int8(Status.STEP_LIMIT), fits.status)
    return Outcome(np.where(has_inner_failed, np.nan, fits.best), covered, status)


def _calibrated_widths(part: Experiments) -> np.ndarray:
    settings = part.levels[:, None], part.inner_words(), _WIDTH_PRECISION, 2, part.parameter
    return _lengths(calibrated_interval(part.models(), *settings))


def _lengths(found: Interval) -> np.ndarray:
    return np.where(np.isnan(found.lower), np.nan, np.nansum(np.diff(found.pieces)[..., 0], -1))


def _hierarchical(name: str, cost: float) -> Method:
    if hierarchical.METHODS[name].is_bayesian:
        return from_intervals(functools.partial(hierarchical.posteriors, name), cost, True)

    def outcome(part: Experiments, tested: float) -> Outcome:
        found = hierarchical.calibrated(name, part)
        is_good = ~np.isnan(found.lower).any(0)
        estimates, status = _marked(is_good, found.mu[0], found.status.max(0))
        lower, upper = np.moveaxis(found.pieces, -1, 0)
        return Outcome(estimates, ((lower <= tested) & (tested <= upper)).any(-1), status)

    def widths(part: Experiments) -> np.ndarray:
        return _lengths(hierarchical.calibrated(name, part))

    return Method(outcome, widths, cost)


METHODS: dict[str, Method] = {
    "weighted_mean": from_intervals(functools.partial(_average_intervals, is_scaled=False), 2),
    "pdg": from_intervals(functools.partial(_average_intervals, is_scaled=True), 4),
    "wilks": _by_threshold("wilks"),
    "bartlett": _by_threshold("bartlett"),
    "posterior": from_intervals(posterior_intervals, 400, is_seeded=True),
    "toys": Method(_calibrated_outcome, _calibrated_widths, 400),
    "hyperprior": _hierarchical("hyperprior", 8_000),
    "added_variance": _hierarchical("added_variance", 4_000),
    "profiled_epsilon": _hierarchical("profiled_epsilon", 400_000),
    "profiled_variance": _hierarchical("profiled_variance", 100_000),
}

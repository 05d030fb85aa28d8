"""How each method is put to a part of a study's pseudo-experiments, whose true value is zero."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dubio.bayes.posterior import summarise
from dubio.fitting.averages import least_squares, pdg_average, weighted_mean
from dubio.fitting.scales import PROFILE, ROUGH, search
from dubio.inference.interval import calibrated_interval, interval
from dubio.inference.thresholds import correlated_bartlett, independent_bartlett, wilks_threshold
from dubio.model.correlated import Correlated
from dubio.model.datasets import Data, data_of, over_datasets
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Model
from dubio.model.solution import solve_at
from dubio.model.system import System, centre, held_at
from dubio.model.terms import standardise
from dubio.model.variations import with_law
from dubio.numerics.batching import on_cpu, rows_within
from dubio.numerics.precision import Array, evaluate
from dubio.toys.bootstrap import bootstrap
from dubio.toys.ensembles import draw_block, over_toys, simulate
from dubio.toys.experiments import CorrelatedExperiments, IndependentExperiments, true_variances
from dubio.toys.variates import key_words

# Each width has toys of its own, so their Monte Carlo errors average out in the median.
_WIDTH_PRECISION = 0.1
_POSTERIOR_DRAWS = 2048


class Outcome(NamedTuple):
    estimates: np.ndarray  # (experiments,), NaN where the method failed
    covered: np.ndarray  # (levels, experiments): the probability that the true value is accepted


@dataclasses.dataclass(frozen=True)
class Experiments:
    """The `count` experiments from index `first` on. What two methods share is computed once."""

    truth: Model
    parameter: int
    assumed: ErrorOnError | None  # None assumes the truth
    ensemble: str
    seed: int
    levels: np.ndarray
    first: int
    count: int

    def outcome(self, method: str) -> Outcome:
        sigmas = self._standard_deviations
        if method in ("weighted_mean", "pdg"):
            mean, error = average(self._models, self.parameter, method)
            return Outcome(mean, np.abs(mean) <= sigmas * error)
        if method == "posterior":
            median, lower, upper = self._posterior
            return Outcome(median, (lower <= 0) & (upper >= 0))
        best, ratios, factors = self._fits
        if method == "toys":
            covered = self._accepted_by_toys(ratios)
            return Outcome(np.where(np.isnan(covered[0]), np.nan, best), covered)
        return Outcome(best, ratios <= sigmas**2 * (factors if method == "bartlett" else 1))

    def widths(self, method: str) -> np.ndarray:
        """Return the summed length of each interval's pieces, of shape (levels, experiments)."""
        if method in ("weighted_mean", "pdg"):
            return 2 * self._standard_deviations * average(self._models, self.parameter, method)[1]
        if method == "posterior":
            return self._posterior[2] - self._posterior[1]
        levels = self.levels[:, None]
        if method == "toys":
            found = calibrated_interval(
                self._models, levels, self._inner_words, _WIDTH_PRECISION, 2, self.parameter
            )
        else:
            found = interval(self._models, levels, method, parameters=self.parameter)
        lengths = np.diff(found.pieces)[..., 0]
        return np.where(np.isnan(found.lower), np.nan, np.nansum(lengths, -1))

    @functools.cached_property
    def _standard_deviations(self) -> np.ndarray:
        return np.sqrt(np.asarray(evaluate(wilks_threshold, self.levels)))[:, None]

    @functools.cached_property
    def _models(self) -> Model:
        zero = np.zeros(self.truth.parameter_shape)
        toys = simulate(self.seed, self.truth, zero, self.count, self.ensemble, first=self.first)
        return toys if self.assumed is None else with_law(toys, self.assumed)

    @functools.cached_property
    def _fits(self) -> tuple[np.ndarray, ...]:
        zero, law = np.zeros(self.truth.parameter_shape), jax.tree.map(np.atleast_1d, self.assumed)
        place = self.count, self.ensemble, self.first
        fits = over_toys(
            _fit_block, self.seed, self.truth, zero, *place, law, parameters=self.parameter
        )
        return tuple(map(np.asarray, fits))

    @functools.cached_property
    def _posterior(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        levels = 0.5, *(1 - self.levels) / 2, *(1 + self.levels) / 2
        quantiles = np.array(
            summarise(self._models, *levels, key=self.seed, draws=_POSTERIOR_DRAWS)[1]
        )
        quantiles = quantiles[..., self.parameter] if self.truth.parameter_shape else quantiles
        lower, upper = np.split(quantiles[1:], 2)
        return quantiles[0], lower, upper

    @functools.cached_property
    def _inner_words(self) -> np.ndarray:
        """Seed words for each experiment's own toys, none of which are the study's."""
        indices = np.arange(self.first, self.first + self.count, dtype=np.uint32)
        return key_words(self.seed) + np.stack([np.ones_like(indices), indices], 1)

    def _accepted_by_toys(self, observed: np.ndarray) -> np.ndarray:
        """Rank each q among its own toys, and correct the rank by the fast double bootstrap."""
        inner = inner_toy_count(self.levels)
        block = rows_within(2**16 if on_cpu() else 2**23, inner * self.truth.size)
        data, words = data_of(self._models, self.parameter)[0], (self._inner_words,)
        ratios = np.asarray(
            over_datasets(_inner_ratios, data, (self.count,), words, block=block, inner=inner)
        )
        first, second = ratios[:, 0], np.sort(ratios[:, 1])
        second = np.pad(second, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        rank = (first < observed[:, None]).sum(1, keepdims=True)
        # That rank falls between two second-level toys; each stands for it with probability ½.
        below, above = (np.take_along_axis(second, rank + step, 1) for step in (0, 1))
        corrected = np.stack([(first <= below).sum(1), (first < above).sum(1)])
        # The rank's level is randomised within its step, and the acceptance is averaged over that.
        accepted = np.clip(self.levels[:, None, None] * (inner + 1) - corrected, 0, 1).mean(1)
        return np.where(np.isnan(ratios).any((1, 2)), np.nan, accepted)


def inner_toy_count(levels: Any) -> int:
    """Return 199, or more where that would leave fewer than nine toys in a tail."""
    return max(199, math.ceil(9 / min(min(cl, 1 - cl) for cl in levels)))


def average(model: Model, parameter: int, method: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the error by the method "weighted_mean" or "pdg"."""
    if isinstance(model, Correlated):
        found = least_squares(model)
        mean, error = (
            np.reshape(x, (*model.batch_shape, -1))[..., parameter]
            for x in (found.mean, found.error)
        )
        return np.asarray(mean), np.asarray(error * (found.scale_factor if method == "pdg" else 1))
    if method == "pdg":
        pdg = pdg_average(model.values, model.total_errors)
        return np.asarray(pdg.mean), np.asarray(pdg.upper_error)
    plain = weighted_mean(model.values, model.total_errors)
    return np.asarray(plain.mean), np.asarray(plain.error)


def _fit_block(
    data: Data, mu: Array, words: Array, start: Array, assumed: ErrorOnError | None, **options: Any
) -> tuple[Array, Array, Array]:
    experiments, toys, unit, _ = draw_block(data, mu, words, start, **options)
    toys = experiments.prepared(toys if assumed is None else _assuming(toys, assumed))
    fits = experiments.fit(toys)
    if isinstance(toys, System):
        factors, _ = correlated_bartlett(solve_at(toys, fits.log_scales[1]), 1)
    else:
        factors, _ = independent_bartlett(toys, fits.best)
    return fits.best * unit, fits.ratios, factors


def _assuming(toys: Data, law: ErrorOnError) -> Data:
    law = jax.tree.map(lambda x: x[:, None], law)
    if not isinstance(toys, System):
        return dataclasses.replace(toys, eoe=law)
    rows = toys.rows
    quoted = rows.quoted / rows.variance_scale * law.variance_scale
    return toys.with_rows(
        quoted=quoted, doubt=jnp.where(rows.rank > 0, 2 * law.epsilon_squared, 0.0)
    )


def _inner_ratios(data: Data, words: Array, inner: int) -> Array:
    experiments: Any
    if isinstance(data, System):
        centred = centre(data)
        held = held_at(centred.system, centred.to_beta(jnp.zeros((1, 1))))
        experiments = CorrelatedExperiments(centred.system, 1, ROUGH)
        truth = true_variances(held, search(held, PROFILE).best().log_scales)
    else:
        standard = standardise(data)
        experiments = IndependentExperiments(standard.model)
        terms = jax.tree.map(lambda x: x[:, None], standard.terms)
        truth = experiments.true_errors(terms, jnp.zeros(1), is_free=False)
    return bootstrap(experiments, truth, words, jnp.arange(inner, dtype=jnp.uint32), 2).statistics

"""How each method is put to a part of a study's pseudo-experiments, whose true value is zero."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dubio.bayes.posterior import summarise
from dubio.fitting.averages import pdg_average, weighted_mean
from dubio.inference.interval import calibrated_interval, interval
from dubio.inference.thresholds import bartlett_factor, wilks_threshold
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Independent, independent
from dubio.model.terms import standardise
from dubio.numerics.batching import each_row, on_cpu, over_batch, rows_within
from dubio.numerics.precision import Array, evaluate
from dubio.toys.bootstrap import bootstrap_ratios, true_errors
from dubio.toys.ensembles import draw_block, fit_toys, over_toys, simulate, toy_terms
from dubio.toys.variates import key_words

# Each width has toys of its own, so their Monte Carlo errors average out in the median.
_WIDTH_PRECISION = 0.1


class Outcome(NamedTuple):
    estimates: np.ndarray  # (experiments,), NaN where the method failed
    covered: np.ndarray  # (levels, experiments): the probability that the true value is accepted


@dataclasses.dataclass(frozen=True)
class Experiments:
    """The `count` experiments from index `first` on. What two methods share is computed once."""

    truth: Independent
    assumed: ErrorOnError
    ensemble: str
    seed: int
    levels: np.ndarray
    first: int
    count: int

    def outcome(self, method: str) -> Outcome:
        sigmas = self._standard_deviations
        if method in ("weighted_mean", "pdg"):
            mean, error = self._average(method)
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
            return 2 * self._standard_deviations * self._average(method)[1]
        if method == "posterior":
            return self._posterior[2] - self._posterior[1]
        levels = self.levels[:, None]
        if method == "toys":
            found = calibrated_interval(
                self._models, levels, self._inner_words, _WIDTH_PRECISION, 2
            )
        else:
            found = interval(self._models, levels, method)
        lengths = np.diff(found.pieces)[..., 0]
        return np.where(np.isnan(found.lower), np.nan, np.nansum(lengths, -1))

    @functools.cached_property
    def _standard_deviations(self) -> np.ndarray:
        return np.sqrt(np.asarray(evaluate(wilks_threshold, self.levels)))[:, None]

    @functools.cached_property
    def _models(self) -> Independent:
        toys = simulate(self.seed, self.truth, 0.0, self.count, self.ensemble, first=self.first)
        return independent(toys.values, toys.errors, self.assumed)

    @functools.cached_property
    def _fits(self) -> tuple[np.ndarray, ...]:
        law = jax.tree.map(np.atleast_1d, self.assumed)
        fits = over_toys(
            _fit_block, self.seed, self.truth, 0.0, self.count, self.ensemble, self.first, law
        )
        return tuple(map(np.asarray, fits))

    @functools.cached_property
    def _posterior(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        _, (median, *ends) = summarise(
            self._models, 0.5, *(1 - self.levels) / 2, *(1 + self.levels) / 2
        )
        lower, upper = np.split(np.array(ends), 2)
        return np.asarray(median), lower, upper

    @functools.cached_property
    def _inner_words(self) -> np.ndarray:
        """Seed words for each experiment's own toys, none of which are the study's."""
        indices = np.arange(self.first, self.first + self.count, dtype=np.uint32)
        return key_words(self.seed) + np.stack([np.ones_like(indices), indices], 1)

    def _average(self, method: str) -> tuple[np.ndarray, np.ndarray]:
        if method == "pdg":
            average = pdg_average(self._models.values, self._models.errors)
            return np.asarray(average.mean), np.asarray(average.upper_error)
        plain = weighted_mean(self._models.values, self._models.errors)
        return np.asarray(plain.mean), np.asarray(plain.error)

    def _accepted_by_toys(self, observed: np.ndarray) -> np.ndarray:
        """Rank each q among its own toys, and correct the rank by the fast double bootstrap."""
        inner = inner_toy_count(self.levels)
        block = rows_within(2**16 if on_cpu() else 2**23, inner * self.truth.size)
        rows = (self._models, self._inner_words)
        ratios = np.asarray(
            over_batch(_inner_ratios, (self.count,), rows, block=block, inner=inner)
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


@each_row
def _fit_block(
    model: Independent, mu: Array, words: Array, start: Array, assumed: ErrorOnError, **options: Any
) -> tuple[Array, Array, Array]:
    standard, deviations, errors = draw_block(model, mu, words, start, **options)
    terms = toy_terms(dataclasses.replace(standard.model, eoe=assumed), deviations, errors)
    best, ratios = fit_toys(terms)
    return best * standard.unit, ratios, bartlett_factor(terms, best)


@each_row
def _inner_ratios(model: Independent, words: Array, inner: int) -> Array:
    standard = standardise(model)
    errors = true_errors(standard.terms, jnp.zeros(()))
    return bootstrap_ratios(standard.model, errors, words, jnp.arange(inner, dtype=jnp.uint32), 2)

"""A part of a study's pseudo-experiments, whose true value is zero, and their fits."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dubio.errors import Status
from dubio.fitting.scales import PROFILE, ROUGH, search
from dubio.inference.thresholds import correlated_bartlett, independent_bartlett
from dubio.model.datasets import Data, data_of, over_datasets
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Model, predicted
from dubio.model.solution import solve_at
from dubio.model.system import System, centre, diagonal_of, held_at
from dubio.model.terms import standardise
from dubio.model.variations import with_law
from dubio.numerics.batching import Kernel, on_cpu, rows_within
from dubio.numerics.precision import Array
from dubio.toys.bootstrap import bootstrap
from dubio.toys.ensembles import as_models, draw_block, in_user_units, over_toys, simulate
from dubio.toys.experiments import CorrelatedExperiments, IndependentExperiments
from dubio.toys.importance import tilted_block
from dubio.toys.truths import true_errors, true_variances
from dubio.toys.variates import key_words

_OVERFLOWING = 1e30  # ten such squared pulls are beyond float64


class Fits(NamedTuple):
    """Each array has shape (experiments,). The numbers are NaN where the fit failed."""

    best: Array
    ratios: Array  # q at the tested value
    status: Array
    factors: Array | None  # Bartlett's
    weights: Array | None  # of importance sampling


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
    with_bartlett: bool = True
    _known: dict[Hashable, Any] = dataclasses.field(default_factory=dict, init=False)

    def once(self, name: Hashable, compute: Callable[[], Any]) -> Any:
        if name not in self._known:
            self._known[name] = compute()
        return self._known[name]

    def models(self, is_tilted: bool = False) -> Model:
        """Return the experiments as the methods see them, or those of importance sampling."""

        def draw() -> Model:
            if is_tilted:
                toys = as_models(self.truth, *self._over_toys(_tilted_arrays))
            else:
                place = self.count, self.ensemble
                toys = simulate(self.seed, self.truth, self._zero, *place, first=self.first)
            return toys if self.assumed is None else with_law(toys, self.assumed)

        return self.once(("models", is_tilted), draw)

    def fits(self, tested: float = 0.0, is_tilted: bool = False) -> Fits:
        """Draw and fit the experiments without storing them."""
        kernel = _fit_kernel(self.with_bartlett and not is_tilted, is_tilted)
        extras = jax.tree.map(np.atleast_1d, self.assumed), np.array(tested)
        return self.once(
            ("fits", tested, is_tilted),
            lambda: self._over_toys(kernel, *extras),
        )

    def inner_words(self) -> np.ndarray:
        """Return seed words for each experiment's own toys, none of which are the study's."""
        indices = np.arange(self.first, self.first + self.count, dtype=np.uint32)
        return key_words(self.seed) + np.stack([np.ones_like(indices), indices], 1)

    def accepted_by_toys(self, tested: float) -> np.ndarray:
        """Rank each q among its own toys, and correct the rank by the fast double bootstrap."""
        inner, observed = inner_toy_count(self.levels), np.asarray(self.fits(tested).ratios)
        block = rows_within(2**16 if on_cpu() else 2**23, inner * self.truth.size)
        point = np.where(np.arange(self._zero.size) == self.parameter, tested, 0.0)
        shift = predicted(self.truth, point.reshape(self._zero.shape))
        moved = dataclasses.replace(self.models(), values=self.models().values - shift[None])
        data, words = data_of(moved, self.parameter)[0], (self.inner_words(),)
        ratios = np.asarray(
            over_datasets(_inner_ratios, data, (self.count,), words, block=block, inner=inner)
        )
        first, second = ratios[:, 0], np.sort(ratios[:, -1])
        second = np.pad(second, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        rank = (first < observed[:, None]).sum(1, keepdims=True)
        # That rank falls between two second-level toys; each stands for it with probability ½.
        below, above = (np.take_along_axis(second, rank + step, 1) for step in (0, 1))
        corrected = np.stack([(first <= below).sum(1), (first < above).sum(1)])
        # The rank's level is randomised within its step, and the acceptance is averaged over that.
        accepted = np.clip(self.levels[:, None, None] * (inner + 1) - corrected, 0, 1).mean(1)
        return np.where(np.isnan(ratios).any((1, 2)), np.nan, accepted)

    @property
    def _zero(self) -> np.ndarray:
        return np.zeros(self.truth.parameter_shape)

    def _over_toys(self, kernel: Kernel, *extras: Any) -> Any:
        arguments = self.seed, self.truth, self._zero, self.count, self.ensemble, self.first
        return over_toys(kernel, *arguments, *extras, parameters=self.parameter)


def inner_toy_count(levels: Any) -> int:
    """Return 199, or more where that would leave fewer than nine toys in a tail."""
    return max(199, math.ceil(9 / min(min(cl, 1 - cl) for cl in levels)))


def _tilted_arrays(data: Data, mu: Array, *place: Array, **options: Any) -> Any:
    return in_user_units(data, mu, *tilted_block(data, mu, *place, **options)[0])


@functools.cache
def _fit_kernel(with_bartlett: bool, is_tilted: bool) -> Kernel:
    def fit_block(
        data: Data, mu: Array, words: Array, start: Array, *extras: Any, **options: Any
    ) -> Fits:
        (assumed, tested), place = extras, (data, mu, words, start)
        drawn = (
            tilted_block(*place, **options) if is_tilted else (draw_block(*place, **options), None)
        )
        (experiments, toys, unit, _), weights = drawn
        toys = toys if assumed is None else _assuming(toys, assumed)
        toys = experiments.prepared(_moved(toys, tested / unit))
        fits, factors = experiments.fit(toys), None
        if isinstance(toys, System):
            squares = toys.rows.values**2 / diagonal_of(toys, toys.rows.quoted)
            if with_bartlett:
                factors, _ = correlated_bartlett(solve_at(toys, fits.log_scales[1]), 1)
        else:
            squares = toys.values**2 * toys.precision
            if with_bartlett:
                factors, _ = independent_bartlett(toys, fits.best)
        cause = jnp.where((squares < _OVERFLOWING).all(0), Status.STEP_LIMIT, Status.NOT_FINITE)
        status = jnp.where(jnp.isnan(fits.ratios), cause, Status.CONVERGED).astype(jnp.int8)
        return Fits(fits.best * unit + tested, fits.ratios, status, factors, weights)

    return fit_block


def _moved(toys: Data, tested: Array) -> Data:
    """Return the toys with the tested value at zero."""
    if isinstance(toys, System):
        return toys.with_rows(values=held_at(toys, tested.reshape(1, 1)).rows.values)
    return dataclasses.replace(toys, values=toys.values - tested)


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
        truth = experiments.where_doubted(true_errors(terms, jnp.zeros(1)))
    return bootstrap(experiments, truth, words, jnp.arange(inner, dtype=jnp.uint32), 2).statistics

"""What intervals and tests need to know of one dataset, whichever kind its model is."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.errors import Status
from dubio.fitting.landmarks import Landmarks, survey
from dubio.fitting.profile import CorrelatedProfile, Modes, distinct_modes
from dubio.fitting.scales import ROUGH, THOROUGH, best_solution, search
from dubio.inference.thresholds import correlated_bartlett, independent_bartlett
from dubio.model.datasets import Data
from dubio.model.independent import Independent
from dubio.model.likelihood import Profile
from dubio.model.status import downgrade
from dubio.model.system import System, centre, held_at
from dubio.model.terms import standardise
from dubio.numerics.precision import Array
from dubio.toys.experiments import (
    CorrelatedExperiments,
    Experiments,
    IndependentExperiments,
)
from dubio.toys.truths import true_errors, true_variances

CORRELATED_MODES = 8


class Dataset(NamedTuple):
    """It is in standard units, which give the m tested parameters as offset + basis × x."""

    profile: Profile | CorrelatedProfile
    landmarks: Landmarks  # along the last parameter
    modes: Modes | None
    spare_mode: Modes | None  # the lowest of those left out
    experiments: Experiments
    best: Array  # (m,)
    least: Array  # the deviance there
    bartlett_factor: Array
    freedom: Array  # N − P
    expected_least: Array
    offset: Array  # (m,)
    basis: Array  # (m, m)
    epsilon_squared: Array
    ranks: Array  # of the same scales
    status: Array

    def in_user_units(self, last: Array) -> Array:
        return self.offset[-1] + self.basis[-1, -1] * last

    def with_every_mode(self, status: Array, threshold: Callable[[Array], Array]) -> Array:
        """Record a failure if a mode that is no landmark lies below `threshold(its place)`."""
        if self.spare_mode is None:
            return status
        spare = self.spare_mode
        is_inside = spare.exists & (spare.deviances - self.least < threshold(spare.places[-1]))
        return downgrade(status, ~is_inside, Status.TOO_MANY_MAXIMA)

    def ceiling(self, cl: Array) -> Array:
        """Return a bound on the threshold.

        q(μ_true) is below the deviance there, whose law is free of whole errors. The bound grows
        with N though q does not, so it is cut short where far points are costly. A source of high
        rank does raise q: its fitted scale shrinks until the errors ignore it.
        """
        count = self.freedom + 1
        count = count if isinstance(self.profile, Profile) else jnp.minimum(count, 8)
        doubts = 2 * self.epsilon_squared
        spread = jnp.maximum(4 * (1 + doubts), 1.5 * (1 + doubts * self.ranks)).max(initial=4.0)
        return spread * (count * jnp.log(2.0) + 2 * (len(self.best) - 1) - jnp.log1p(-cl))

    @property
    def steepest(self) -> Array | float:
        """A bound on the slope of the threshold's logarithm, in the landmarks' coordinate.

        Beside a known error, the estimate of a true one leaps once it explains the residuals.
        """
        if self.experiments.is_exact:
            return 1.0
        return 1 + 4 * jnp.sqrt(self.epsilon_squared.max(initial=0.0))

    def truth_at(self, point: Array | None) -> Array:
        """Return the true errors as estimated with the tested parameters at `point`, or free."""
        profile, experiments = self.profile, self.experiments
        if isinstance(profile, Profile):
            assert isinstance(experiments, IndependentExperiments)
            terms = jax.tree.map(lambda x: x[:, None], profile.terms)
            mu = self.best if point is None else point
            return experiments.where_doubted(true_errors(terms, mu, point is None))
        if point is None:
            return true_variances(profile.system, profile.hint)
        found = profile.held(point[:, None])
        return true_variances(held_at(profile.system, point[:, None]), found.log_scales)


def analyse(data: Data, tested: int = 1) -> Dataset:
    return _correlated(data, tested) if isinstance(data, System) else _independent(data)


def _independent(model: Independent) -> Dataset:
    standard = standardise(model)
    best, landmarks = survey(standard)
    factor, excess = independent_bartlett(standard.terms, best.mu)
    freedom = standard.model.mask.sum() - 1
    return Dataset(
        Profile(standard.terms, best.mu),
        landmarks,
        None,
        None,
        IndependentExperiments(standard.model),
        best.mu[None],
        best.deviance,
        factor,
        freedom,
        freedom + excess,
        jnp.zeros(1),
        standard.unit[None, None],
        standard.model.eoe.epsilon_squared,
        jnp.ones(1),
        best.status,
    )


def _correlated(system: System, tested: int) -> Dataset:
    centred = centre(system)
    system, rows = centred.system, centred.system.rows
    minima = search(system, THOROUGH)
    best, status = best_solution(system, minima, centred.status)
    found = distinct_modes(system, minima, tested, CORRELATED_MODES + 1)
    modes, spare = (jax.tree.map(operator.itemgetter((..., x)), found) for x in (slice(-1), -1))
    order = jnp.argsort(modes.places[-1])
    factor, excess = correlated_bartlett(best, tested)
    freedom = rows.mask.sum() - rows.design.shape[1]
    # The tested μ depend on the tested β alone.
    return Dataset(
        CorrelatedProfile(system, best.deviance, lax.stop_gradient(jnp.log(best.scales))),
        Landmarks(modes.places[-1, order], jnp.sqrt(modes.covariances[-1, -1, order])),
        modes,
        spare,
        CorrelatedExperiments(system, tested, ROUGH),
        best.beta[-tested:, 0],
        best.deviance[0],
        factor[0],
        freedom,
        freedom + excess[0],
        centred.offset[-tested:, 0],
        centred.basis[-tested:, -tested:, 0],
        rows.doubt / 2,
        rows.rank,
        status[0],
    )

"""How one model's pseudo-experiments are drawn and fitted, a block at a time.

There is a class for each kind of model, with the same methods. Toys are drawn about μ = 0, where no
digit is lost. `truth` holds the true sizes of the doubted errors, with the toy on its last axis.
"""

import dataclasses
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from dubio.fitting.scales import Effort, search, stationary
from dubio.fitting.search import polish, race
from dubio.model.independent import Independent
from dubio.model.likelihood import derivatives, product_deviance
from dubio.model.solution import solve_at
from dubio.model.system import System, covariance_of, held_at
from dubio.model.terms import Terms, error_unit, make_terms
from dubio.numerics.derivatives import custom_jvp, floored, root
from dubio.numerics.elementary import computed_once
from dubio.numerics.matrices import correlate
from dubio.numerics.precision import Array
from dubio.toys.controls import flipped_scores, shifted_parabolas
from dubio.toys.extremes import (
    lost_deviance,
    restored,
    terms_with_errors_raised,
    with_values_pulled_in,
)
from dubio.toys.truths import conditioning, is_conditioned, true_errors, true_variances
from dubio.toys.variates import draw

Variates: TypeAlias = tuple[Array, Array]  # z and ln ω


class ToyFits(NamedTuple):
    """Each array has the toy on its last axis, and is NaN where a fit failed."""

    best: Array  # of the last parameter
    ratios: Array  # q(0)
    deviances: Array  # the least Q
    curvatures: Array  # of q/2, at the best fit
    log_scales: Array | None = None  # (2, K, toys): at μ = 0, and at the best fit


class IndependentExperiments(NamedTuple):
    """`truth` holds errors."""

    model: Independent

    @property
    def quoted(self) -> Array:
        return self.model.errors[:, None]

    @property
    def is_exact(self) -> bool:
        """Whether conditioned toys have exactly the data's conditional law."""
        return self.model.stat is None

    def conditioned(self, truth: Array, variates: Variates) -> Array:
        """Return for each toy the truth with which it estimates about this `truth`."""
        (normal, log_omega), stat = variates, self.model.stat
        share = jnp.ones((1, 1)) if stat is None else (truth / jnp.hypot(truth, stat[:, None])) ** 2
        doubt = 2 * self.model.eoe.epsilon_squared[:, None]
        return truth * jnp.sqrt(conditioning(doubt, share, share * normal**2, log_omega))

    def variates(self, words: Array, indices: Array) -> Variates:
        return draw(words, indices, self.model.size, self.model.eoe.epsilon)

    def drawn(self, truth: Array, variates: Variates, ensemble: str = "cowan") -> Independent:
        """Return toys with the measurement first. For D'Agostini, `truth` is what is quoted."""
        (normal, log_omega), model = variates, jax.tree.map(lambda x: x[:, None], self.model)
        if ensemble == "cowan":
            quoted = truth / jnp.sqrt(model.eoe.variance_scale) * jnp.exp(log_omega / 2)
        else:
            quoted = truth * jnp.ones_like(normal)
        values = self.spread(truth, log_omega, ensemble) * normal
        return dataclasses.replace(model, values=values, errors=quoted)

    def spread(self, truth: Array, log_omega: Array, ensemble: str) -> Array:
        """Return the standard deviations of the values, given ω."""
        if ensemble != "cowan":
            root_scale = jnp.sqrt(self.model.eoe.variance_scale[:, None])
            truth = truth * root_scale * jnp.exp(-log_omega / 2)
        if self.model.stat is None:
            return truth
        stat = self.model.stat[:, None]
        return (
            jnp.sqrt(truth**2 + stat**2) if truth.dtype == jnp.float64 else jnp.hypot(truth, stat)
        )

    def prepared(self, toys: Independent) -> Terms:
        is_narrow = toys.values.dtype != jnp.float64
        return computed_once(terms_with_errors_raised(toys) if is_narrow else make_terms(toys))

    def fit(self, terms: Terms) -> ToyFits:
        is_narrow = terms.values.dtype != jnp.float64
        terms = computed_once(with_values_pulled_in(terms)) if is_narrow else terms
        best, is_settled = polish(terms, race(terms))
        places = jnp.stack([jnp.zeros_like(best), best])
        at_zero, at_best = product_deviance(terms, places)
        curvature = derivatives(terms, best).curvature
        if is_narrow:
            lost = [lost_deviance(terms, mu) for mu in places]
            best, at_zero, at_best = restored(best), at_zero + lost[0], at_best + lost[1]
        fits = ToyFits(best, floored(at_zero - at_best), at_best, curvature)
        return _blanked(is_settled & jnp.isfinite(at_zero), fits)

    def estimate(self, terms: Terms, fits: ToyFits, is_free: bool) -> Array:
        """Return the true errors as estimated at μ = 0, or with μ free."""
        mu = fits.best if is_free else jnp.zeros_like(fits.best)
        return self.where_doubted(true_errors(terms, mu, is_free, of_toy=True))

    def where_doubted(self, errors: Array) -> Array:
        return jnp.where(self.quoted > 0, errors, 0.0)

    def rescaled(self, truth: Array) -> tuple["IndependentExperiments", Array]:
        """Return both in units of the smallest true error, as the race needs."""
        model = dataclasses.replace(self.model, errors=truth[:, 0])
        unit = error_unit(model.total_errors, model.mask)
        stat = None if model.stat is None else model.stat / unit
        truth = jnp.where(model.mask[:, None], truth / unit, 1.0)
        return IndependentExperiments(dataclasses.replace(self.model, stat=stat)), truth

    def controls(self, terms: Terms, fits: ToyFits, truth: Array) -> Array:
        return flipped_scores(terms)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class CorrelatedExperiments:
    """`truth` holds variances, in the manner of `Rows.quoted`."""

    system: System  # centred, with one row
    tested: int = dataclasses.field(metadata={"static": True})  # how many of the last parameters
    effort: Effort = dataclasses.field(metadata={"static": True})
    is_exact = False

    @property
    def quoted(self) -> Array:
        return self.system.rows.quoted / self.system.rows.variance_scale

    def conditioned(self, truth: Array, variates: Variates) -> Array:
        if self.system.shared_count == len(truth):
            return truth

        def factors() -> Array:
            toys = self.held(self.drawn(truth, variates)).with_rows(quoted=truth)
            found = solve_at(toys, jnp.zeros_like(truth))
            square = jnp.maximum(found.squared_biases, 0.0)
            own = conditioning(toys.rows.doubt, found.leverages, square, variates[1])
            return jnp.where(is_conditioned(self.system), own, 1.0)

        return truth * lax.cond(
            is_conditioned(self.system).any(), factors, lambda: jnp.ones_like(truth)
        )

    def variates(self, words: Array, indices: Array) -> Variates:
        size, doubt = len(self.system.rows.mask), self.system.rows.doubt[:, 0]
        squares = jnp.pad(doubt / 2, (0, max(size - len(doubt), 0)))
        normal, log_omega = draw(words, indices, len(squares), root(squares))
        return normal[:size], log_omega[: len(doubt)]

    def drawn(self, truth: Array, variates: Variates, ensemble: str = "cowan") -> System:
        """Return toys. The control measurements are folded into the values."""
        (normal, log_omega), rows = variates, self.system.rows
        quoted = truth * jnp.exp(log_omega)
        if ensemble != "cowan":
            quoted = truth * rows.variance_scale * jnp.ones_like(log_omega)
        values = correlate(self.covariance(truth, log_omega, ensemble), normal)
        return self.system.with_rows(values=jnp.where(rows.mask, values, 0.0), quoted=quoted)

    def covariance(self, truth: Array, log_omega: Array, ensemble: str) -> Array:
        """Return that of the values, given ω."""
        if ensemble != "cowan":
            truth = truth * self.system.rows.variance_scale * jnp.exp(-log_omega)
        return covariance_of(self.system, truth)

    def prepared(self, toys: System) -> System:
        return toys

    def held(self, toys: System) -> System:
        return held_at(toys, jnp.zeros((self.tested, 1)))

    def fit(self, toys: System) -> ToyFits:
        """Fit at μ = 0, and then freely from there, so that q is never negative."""

        def one(hint: Array, design: Array) -> Any:
            best = search(toys.with_rows(design=design), self.effort, hint).best()
            return best.log_scales, best

        designs = jnp.stack([self.held(toys).rows.design, toys.rows.design])
        no_hint = jnp.full((len(toys.rows.quoted), toys.rows.values.shape[-1]), jnp.nan)
        _, found = lax.scan(one, no_hint, designs)
        free = solve_at(toys, found.log_scales[1])
        held = _differentiable(self.held(toys), found.log_scales[0], found.deviances[0])
        least = _differentiable(toys, found.log_scales[1], found.deviances[1])
        fits = ToyFits(
            free.beta[-1], floored(held - least), least, free.curvature, found.log_scales
        )
        return _blanked(found.is_settled.all(0), fits)

    def estimate(self, toys: System, fits: ToyFits, is_free: bool) -> Array:
        assert fits.log_scales is not None
        system = toys if is_free else self.held(toys)
        return true_variances(system, fits.log_scales[int(is_free)], of_toy=True)

    def rescaled(self, truth: Array) -> tuple["CorrelatedExperiments", Array]:
        return self, truth

    def parabolas(self, toys: System, fits: ToyFits, truth: Array) -> Array:
        ideal = solve_at(toys.with_rows(quoted=truth), jnp.zeros_like(truth))
        error = jnp.sqrt(ideal.beta_covariance[-1, -1])
        return shifted_parabolas(fits.best, fits.curvatures, ideal.beta[-1], error)

    def controls(self, toys: System, fits: ToyFits, truth: Array) -> Array:
        return jnp.where(is_conditioned(self.system).any(), 0.0, self.parabolas(toys, fits, truth))


Experiments: TypeAlias = IndependentExperiments | CorrelatedExperiments


@custom_jvp
def _differentiable(system: System, log_scales: Array, deviance: Array) -> Array:
    """Give derivatives to the `deviance` that a search found at these scales."""
    return deviance


@_differentiable.defjvp
def _differentiable_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    def deviance(system: System) -> Array:
        return solve_at(system, stationary(system, primals[1])).deviance

    return jax.jvp(deviance, primals[:1], tangents[:1])


def _blanked(is_good: Array, fits: ToyFits) -> ToyFits:
    return jax.tree.map(
        lambda x: jnp.where(lax.broadcast_to_rank(is_good, x.ndim), x, jnp.nan), fits
    )

"""The posterior density of one independent dataset, relative to its height at one point."""

from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import lax

from dubio.bayes.convolution import Factor, convolve, factors_of
from dubio.model.gamma import log_gamma_ratio
from dubio.model.likelihood import Profile, deviance, log_normalisation
from dubio.model.terms import Standardised
from dubio.numerics.precision import Array

# On a generous error bound: the integrals come out near 1e-11, or as good as each convolution.
_STUDENT_TOLERANCE = 1e-7
_CONVOLVED_TOLERANCE = 2e-5
_LOOSEST_TOLERANCE = 1e-3


class _Student(NamedTuple):
    """For whole errors, where integrating over τ gives the same as profiling."""

    profile: Profile

    @property
    def mode(self) -> Array:
        return self.profile.best

    def log_at(self, anchor: Array, offset: Array) -> tuple[Array, Array]:
        """Return the log density at μ = anchor + offset, and each E[r | μ] up to a factor."""
        values, precision, doubt = (jnp.expand_dims(x, (1, 2)) for x in self.profile.terms[:3])
        inflation = jnp.sqrt(1 + doubt * precision * (values - anchor[None] - offset[None]) ** 2)
        return -self.profile.at(anchor, offset) / 2, inflation


class _Convolved(NamedTuple):
    """For errors with a known part."""

    values: Array
    mask: Array
    factors: Factor
    mode: Array
    log_factors: Array  # at the mode

    def log_at(self, anchor: Array, offset: Array) -> tuple[Array, Array]:
        residuals = self.values[:, None, None] - anchor[None] - offset[None]
        log_factors, inflation = convolve(self.factors, residuals)
        changes = log_factors - self.log_factors[:, None, None]
        return changes.sum(0, where=self.mask[:, None, None]), inflation


Density: TypeAlias = _Student | _Convolved


class Scaling(NamedTuple):
    """What a density leaves out, and how well it can be integrated."""

    log_height: Array  # ln L at the mode, in the user's units
    inflation: Array  # (N,): the constant factor of E[r | μ]
    tolerance: Array
    is_resolved: Array


def density_of(standard: Standardised, best: Array, anchors: Array) -> tuple[Density, Scaling]:
    """Return the density of a dataset with this best fit, and with peaks only near `anchors`."""
    model, terms = standard.model, standard.terms
    rounding, root_scale = float(jnp.finfo(best.dtype).eps), jnp.sqrt(model.eoe.variance_scale)
    if model.stat is None:
        least = deviance(terms, best)
        noise = 64 * rounding * (model.size + jnp.sqrt(lax.stop_gradient(least)))
        return _Student(Profile(terms, best)), Scaling(
            log_normalisation(standard) - least / 2,
            # E[r | μ] = √(λ + z²/2) Γ(k) / Γ(k + ½)
            root_scale * jnp.exp(-log_gamma_ratio(4 * model.eoe.epsilon_squared)),
            jnp.clip(noise, _STUDENT_TOLERANCE, _LOOSEST_TOLERANCE),
            jnp.array(True),
        )
    factors, mask = factors_of(terms), model.mask
    candidates = convolve(factors, terms.values[:, None] - anchors[None])[0]
    highest = jnp.argmax(candidates.sum(0, where=mask[:, None]))
    log_factors = candidates[:, highest]
    noise = rounding * jnp.sum(1 + jnp.abs(lax.stop_gradient(log_factors)), where=mask)
    return _Convolved(terms.values, mask, factors, anchors[highest], log_factors), Scaling(
        jnp.sum(log_factors - jnp.log(standard.unit), where=mask),
        jnp.where(model.errors > 0, root_scale, 1.0),
        jnp.clip(64 * noise, _CONVOLVED_TOLERANCE, _LOOSEST_TOLERANCE),
        noise < _LOOSEST_TOLERANCE,
    )

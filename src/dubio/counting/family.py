"""Prosper's family of Poisson posteriors. Equation numbers are those of "Bayesian Analysis".

Each physicist takes the parameter μ_p = μ^p and the prior μ_p^−q dμ_p, Eqs. (4) and (7). The
posterior of μ is then a gamma law of shape n + p(1 − q), Eq. (9).
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dubio.counting.distribution import gamma_cdf, gamma_quantile, half_deviance
from dubio.counting.inputs import (
    COUNT_REMEDY,
    LEVEL_REMEDY,
    is_count,
    is_level,
    some_floats,
    together,
)
from dubio.errors import InputError, Status
from dubio.inference.neyman import Bounds
from dubio.model.checks import require
from dubio.model.gamma import log_peak_density
from dubio.numerics.batching import over_batch
from dubio.numerics.precision import Array, as_floats, namespace
from dubio.numerics.roots import implicit_root

_LEAST_UPPER_TAIL = 1e-10  # the distribution function has 13 decimals


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class PoissonPosterior:
    """A batch of posteriors of the mean μ. The methods' arguments broadcast against it."""

    shape: Array  # of the gamma law; NaN unless the status is CONVERGED
    p: Array
    status: Array

    @property
    def mean(self) -> Array:
        return self.shape

    @property
    def std(self) -> Array:
        return self.shape**0.5

    @property
    def median(self) -> Array:
        return self.quantile(0.5)

    def moment(self, order: Any) -> Array:
        """Return E[μ^r], Eq. (10), which is infinite where the integral diverges."""
        return self._each(_moment, order=order)

    def density(self, mu: Any) -> Array:
        """Return the density of μ, Eq. (9)."""
        return self._each(_density, mu=mu, p=1.0)

    def power_density(self, mu_p: Any) -> Array:
        """Return the density of the physicist's own parameter μ_p = μ^p, Eq. (8)."""
        return self._each(_density, mu_p=mu_p, p=self.p)

    def cdf(self, mu: Any) -> Array:
        return self._each(_cdf, mu=mu)

    def quantile(self, probability: Any) -> Array:
        """Return the μ with this probability below it, which is also the upper limit."""
        probability = as_floats("probability", probability)
        remedy = f"give a fraction above 0, and at least {_LEAST_UPPER_TAIL:g} below 1"
        require("probability", probability, _has_quantile(probability), remedy)
        return self._each(_quantile, probability=probability)

    def interval(self, cl: Any = 0.9) -> Bounds:
        """Return the central credible interval."""
        cl = as_floats("cl", cl)
        require("cl", cl, is_level(cl), LEVEL_REMEDY)
        cl = namespace(cl).where(is_level(cl), cl, np.nan)
        return Bounds(self.quantile((1 - cl) / 2), self.quantile((1 + cl) / 2))

    def _each(self, kernel: Callable[..., Array], **named: Any) -> Array:
        rows = together(posterior=self.shape, **{x: some_floats(x, y) for x, y in named.items()})
        return over_batch(kernel, rows[0].shape, rows, block=120, blocks_per_call=8)


def poisson_posterior(
    count: Any, *, p: Any = 1.0, q: Any = None, a: Any = None
) -> PoissonPosterior:
    """Return the posterior of a Poisson mean, for the prior μ_p^−q dμ_p on μ_p = μ^p.

    In place of q, give a for the invariant prior μ_p^(a/p − 1) of Eq. (12), whose results do not
    depend on p. With neither it is Jeffreys' prior, a = ½. The numbers broadcast.

    >>> round(float(poisson_posterior(0, q=0).quantile(0.9)), 4)
    2.3026
    """
    if q is not None and a is not None:
        raise InputError("q and a are both given; each fixes the prior, so give one")
    name, exponent = ("q", q) if q is not None else ("a", 0.5 if a is None else a)
    given = {x: some_floats(x, y) for x, y in {"count": count, "p": p, name: exponent}.items()}
    count, p, exponent = given.values()
    xp = namespace(count, p, exponent)
    checks = (
        ("count", count, is_count(count), COUNT_REMEDY),
        ("p", p, xp.isfinite(p) & (p != 0), "give a finite power other than zero"),
        (name, exponent, xp.isfinite(exponent), "give a finite exponent"),
    )
    for check in checks:
        require(*check)
    count, p, exponent, *valid = together(**given, **{f"valid {x[0]}": x[2] for x in checks})
    with np.errstate(invalid="ignore", over="ignore"):
        shape = count + (exponent if q is None else p * (1 - exponent))
    is_proper = (shape > 0) & (shape < np.inf)
    remedy = "the posterior is improper unless it is positive; change the prior"
    require("count + a" if q is None else "count + p(1 − q)", shape, is_proper, remedy)
    status = xp.where(is_proper, Status.CONVERGED, Status.IMPROPER)
    status = xp.where(valid[0] & valid[1] & valid[2], status, Status.INVALID_INPUT)
    return PoissonPosterior(xp.where(status == 0, shape, np.nan)[()], p[()], status[()])


def _moment(shape: Array, order: Array) -> Array:
    """Return Γ(k + r)/Γ(k), written so that nothing cancels at large k."""
    diverges = shape + order <= 0
    order = jnp.where(diverges, 0.0, order)
    peaks = log_peak_density(shape) - log_peak_density(shape + order)
    logarithm = peaks + order * jnp.log(shape) + half_deviance(shape + order, shape)
    return jnp.where(diverges, jnp.inf, jnp.exp(logarithm))


def _density(shape: Array, mu_p: Array, p: Array) -> Array:
    is_outside = (mu_p <= 0) | (mu_p == jnp.inf)
    safe = jnp.where(is_outside, 1.0, mu_p)
    mu = jnp.minimum(safe ** (1 / p), jnp.finfo(safe.dtype).max ** 0.5)
    far = mu - shape - shape * (jnp.log(safe) / p - jnp.log(shape))  # even if μ underflows
    excess = jnp.where(mu < shape / 2, far, half_deviance(shape, mu))
    density = jnp.exp(log_peak_density(shape) - excess) / (jnp.abs(p) * safe)
    at_one = jnp.exp(log_peak_density(shape) - shape * jnp.log(shape) + shape) / p
    at_zero = jnp.where((p < 0) | (shape > p), 0.0, jnp.where(shape == p, at_one, jnp.inf))
    edge = jnp.where(mu_p == 0, at_zero, 0.0)
    return jnp.where(is_outside & ~jnp.isnan(shape), edge, density)


def _cdf(shape: Array, mu: Array) -> Array:
    below = jnp.clip(gamma_cdf(shape, mu)[0], 0.0, 1.0)
    return jnp.where((mu <= 0) & ~jnp.isnan(shape), 0.0, below)


def _quantile_equation(x: Array, given: tuple[Array, Array]) -> Array:
    return gamma_cdf(given[0], x)[0] - given[1]


def _has_quantile(probability: Array) -> Array:
    return (probability > 0) & (probability < 1) & (probability <= 1 - _LEAST_UPPER_TAIL)


def _quantile(shape: Array, probability: Array) -> Array:
    is_valid = (shape > 0) & _has_quantile(probability)
    given = jnp.where(is_valid, shape, 1.0), jnp.where(is_valid, probability, 0.5)
    found = implicit_root(_quantile_equation, gamma_quantile(*given), given)
    return jnp.where(is_valid, found, jnp.nan)

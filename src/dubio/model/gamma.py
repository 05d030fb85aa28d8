"""The gamma law of an uncertain error. Equation numbers are those of Mishima and Oda.

For a quoted error s and a true error σ, the ratio is r = σ/s and ω = 1/r² ~ Gamma(shape k, rate λ).
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from dubio.model.checks import common_shape, require
from dubio.numerics.derivatives import root, square
from dubio.numerics.elementary import polynomial
from dubio.numerics.precision import (
    Array,
    as_floats,
    evaluate,
    float64_scope,
    is_traced,
    namespace,
)
from dubio.numerics.roots import bisect

_SERIES_FROM_SHAPE = 12
_STIRLING_SERIES = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188]
_GAMMA_RATIO_SERIES = [-1 / 8, 1 / 192, -1 / 640, 17 / 14336, -31 / 18432, 691 / 180224]


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, init=False, eq=False)
class ErrorOnError:
    """How uncertain a quoted error is: k = λ = (n − 1)/2 = 1/(4ε²), Eq. (47).

    The leaves are ε² = 1/(4k) and λ/k, which stay finite in the Gaussian limit ε = 0. By Eq. (16),
    k ≠ λ is the same ε with every quoted variance multiplied by `variance_scale` = λ/k.

    >>> float(ErrorOnError.from_epsilon(0.5).repetitions)
    3.0
    """

    epsilon_squared: Array
    variance_scale: Array

    def __init__(self, shape: Any, rate: Any) -> None:
        shape = _checked("shape", shape, lambda k: k > 0, "positive")
        rate = _checked("rate", rate, lambda rate: rate > 0, "positive")
        common_shape(shape=shape.shape, rate=rate.shape)
        xp = namespace(shape, rate)
        shape, rate = xp.broadcast_arrays(shape, rate)
        self._set(0.25 / shape, rate / shape)

    @classmethod
    def from_epsilon(cls, epsilon: Any) -> Self:
        """Return the law for Cowan's relative error on the error, Eq. (39)."""
        epsilon = _checked("epsilon", epsilon, lambda x: x >= 0, "zero or positive")
        with np.errstate(over="ignore"):
            return cls.from_epsilon_squared(square(epsilon) if is_traced(epsilon) else epsilon**2)

    @classmethod
    def from_epsilon_squared(cls, epsilon_squared: Any) -> Self:
        """Return the law for ε², in which results are smooth at zero."""
        checked = _checked("epsilon_squared", epsilon_squared, lambda x: x >= 0, "zero or positive")
        return cls._cowan(checked)

    @classmethod
    def from_repetitions(cls, repetitions: Any) -> Self:
        """Return the law of a variance estimated from n repetitions, Eq. (41)."""
        repetitions = _checked("repetitions", repetitions, lambda n: n > 1, "above 1")
        return cls._cowan(0.5 / (repetitions - 1))

    @classmethod
    def dagostini(cls) -> Self:
        """Return D'Agostini's choice E[r] = V[r] = 1, Eq. (22): k = 1.2945, λ = 0.5891."""
        shape = _dagostini_shape()
        return cls(shape, 2 * (shape - 1))

    @property
    def epsilon(self) -> Array:
        squared = self.epsilon_squared
        return root(squared) if is_traced(squared) else np.sqrt(np.asarray(squared))

    @property
    def shape(self) -> Array:
        with np.errstate(divide="ignore"):
            return 0.25 / namespace(self).asarray(self.epsilon_squared)

    @property
    def rate(self) -> Array:
        return self.shape * namespace(self).asarray(self.variance_scale)

    @property
    def repetitions(self) -> Array:
        """Cowan's n, which is NaN where k ≠ λ."""
        return namespace(self).where(self.variance_scale == 1, 1 + 2 * self.shape, np.nan)[()]

    def omega_density(self, omega: Any) -> Array:
        """Return g(ω | k, λ), Eq. (15)."""
        return evaluate(_omega_density, self, as_floats("omega", omega))

    def omega_moments(self) -> tuple[Array, Array]:
        """Return the mean and variance of ω, Eqs. (17) and (18)."""
        return self.variance_moments(1.0)

    def ratio_density(self, ratio: Any) -> Array:
        """Return f(r | k, λ), Eq. (19)."""
        return evaluate(_ratio_density, self, as_floats("ratio", ratio))

    def ratio_moments(self) -> tuple[Array, Array]:
        """Return the mean and variance of r, Eqs. (20) and (21): infinite for k ≤ ½ and k ≤ 1."""
        return evaluate(_ratio_moments, self)

    def variance_density(self, quoted_variance: Any, true_variance: Any) -> Array:
        """Return the density of Cowan's quoted variance w = ω v, Eqs. (37) and (42)."""
        return evaluate(
            lambda law, w, v: _omega_density(law, w / v) / v,
            self,
            as_floats("quoted_variance", quoted_variance),
            as_floats("true_variance", true_variance),
        )

    def variance_moments(self, true_variance: Any) -> tuple[Array, Array]:
        """Return the mean and variance of w, Eqs. (38) and (43)."""

        def moments(law: ErrorOnError, variance: Array) -> tuple[Array, Array]:
            mean = variance / law.variance_scale
            return mean, 4 * law.epsilon_squared * mean**2

        return evaluate(moments, self, as_floats("true_variance", true_variance))

    def tree_flatten(self) -> tuple[tuple[Array, Array], None]:
        return (self.epsilon_squared, self.variance_scale), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[Array, Array]) -> Self:
        law = object.__new__(cls)
        law._set(*leaves)
        return law

    @classmethod
    def _cowan(cls, epsilon_squared: Array) -> Self:
        ones = namespace(epsilon_squared).ones_like(epsilon_squared)
        return cls.tree_unflatten(None, (epsilon_squared, ones))

    def _set(self, epsilon_squared: Array, variance_scale: Array) -> None:
        object.__setattr__(self, "epsilon_squared", epsilon_squared)
        object.__setattr__(self, "variance_scale", variance_scale)


def log_gamma_ratio(inverse_shape: Array) -> Array:
    """Return ln[Γ(k + ½) / (Γ(k) √k)] from 1/k. It tends to 0 as k grows."""
    is_large = inverse_shape < 1 / _SERIES_FROM_SHAPE
    shape = 1 / jnp.where(is_large, 1.0, inverse_shape)
    small = jnp.where(is_large, inverse_shape, 0.0)
    return jnp.where(
        is_large,
        small * polynomial(_GAMMA_RATIO_SERIES, small**2),
        gammaln(shape + 0.5) - gammaln(shape) - jnp.log(shape) / 2,
    )


def _checked(name: str, numbers: Any, in_range: Callable[[Array], Array], wanted: str) -> Array:
    """Return floats, with NaN for the invalid entries of a batch or a trace."""
    numbers = as_floats(name, numbers)
    xp = namespace(numbers)
    is_valid = xp.isfinite(numbers) & in_range(numbers)
    require(name, numbers, is_valid, f"it must be finite and {wanted}")
    return xp.where(is_valid, numbers, np.nan)


def log_peak_density(shape: Array) -> Array:
    """Return ln[k^k e^−k / Γ(k)], which is the log density of ln ω at its mode."""
    return jnp.where(
        shape > _SERIES_FROM_SHAPE,
        jnp.log(shape / (2 * jnp.pi)) / 2 - polynomial(_STIRLING_SERIES, shape**-2) / shape,
        shape * (jnp.log(shape) - 1) - gammaln(shape),
    )


def log_density_of_logarithm(shape: Array, log_omega: Array) -> Array:
    """Return ln[ω g(ω)] for a mean of 1, written so that nothing cancels at large k."""
    return log_peak_density(shape) + shape * (log_omega - jnp.expm1(log_omega))


def _density_of_logarithm(law: ErrorOnError, omega: Array) -> Array:
    """Return ω g(ω)."""
    omega, scale, shape = jnp.broadcast_arrays(omega, law.variance_scale, law.shape)
    x = omega * scale
    density = jnp.exp(log_density_of_logarithm(shape, jnp.log(x)))
    density = jnp.where(shape == jnp.inf, jnp.where(x == 1, jnp.inf, 0.0), density)
    return jnp.where((x <= 0) | (x == jnp.inf), 0.0, density)


@jax.jit
def _omega_density(law: ErrorOnError, omega: Array) -> Array:
    omega, shape, rate = jnp.broadcast_arrays(omega, law.shape, law.rate)
    at_zero = jnp.where(shape == 1, rate, jnp.where(shape < 1, jnp.inf, 0.0))
    density = _density_of_logarithm(law, omega) / jnp.where(omega == 0, 1.0, jnp.abs(omega))
    return jnp.where(omega == 0, at_zero, density)


@jax.jit
def _ratio_density(law: ErrorOnError, ratio: Array) -> Array:
    ratio, _ = jnp.broadcast_arrays(ratio, law.shape)
    return jnp.where(ratio <= 0, 0.0, 2 * _density_of_logarithm(law, ratio**-2) / ratio)


@jax.jit
def _ratio_moments(law: ErrorOnError) -> tuple[Array, Array]:
    inverse_shape = 4 * law.epsilon_squared
    no_mean, no_variance = inverse_shape >= 2, inverse_shape >= 1
    log_mean = log_gamma_ratio(inverse_shape) - jnp.log1p(-jnp.where(no_mean, 0, inverse_shape) / 2)
    log_square = -jnp.log1p(-jnp.where(no_variance, 0, inverse_shape))
    mean = jnp.sqrt(law.variance_scale) * jnp.exp(log_mean)
    variance = mean**2 * jnp.expm1(log_square - 2 * log_mean)
    return jnp.where(no_mean, jnp.inf, mean), jnp.where(no_variance, jnp.inf, variance)


@functools.cache
def _dagostini_shape() -> float:
    """Solve V[r] = E[r]² for k. With E[r²] = λ/(k − 1) = 2, that also fixes λ."""

    def is_too_wide(shape: Array) -> Array:
        mean, variance = _ratio_moments(ErrorOnError(shape, shape))
        return variance > mean**2

    with float64_scope():
        return float(jax.jit(bisect, static_argnums=0)(is_too_wide, np.array(1.0), np.array(2.0)))

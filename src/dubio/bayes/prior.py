"""A prior on μ: bounds, and any density between them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from dubio.errors import InputError
from dubio.model.checks import require
from dubio.numerics.precision import Array, as_floats, is_traced, namespace


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Prior:
    """Build it with `prior` or `normal_prior`. One prior serves all rows of a batch."""

    log_density: Partial | None
    lower: Array  # a number, or one for each parameter
    upper: Array

    def log_inside(self, mu: Array) -> Array:
        """Return the log density at one μ, which must lie within the bounds."""
        if self.log_density is None:
            return jnp.zeros((), mu.dtype)
        found = jnp.asarray(self.log_density(mu), mu.dtype)
        if found.shape not in ((), mu.shape):
            raise InputError(
                f"the prior's log density has shape {found.shape}; return one number, or one for "
                "each parameter"
            )
        return found.sum()


def prior(
    log_density: Callable[[Array], Array] | None = None,
    *,
    lower: Any = -np.inf,
    upper: Any = np.inf,
) -> Prior:
    """Return a prior that is zero outside the bounds, and by default 1 inside.

    `log_density` is a smooth JAX function of one μ. The evidence takes it as it is.
    A `jax.tree_util.Partial` is compiled once for all its arguments, and differentiable in them.
    """
    if not (log_density is None or callable(log_density)):
        raise InputError(f"log_density is {log_density!r}; give a function of mu, or lower=")
    lower, upper = as_floats("lower", lower), as_floats("upper", upper)
    if lower.ndim > 1 or upper.ndim > 1 or (1 != lower.size != upper.size != 1):
        raise InputError("give lower and upper as one number each, or one for each parameter")
    lower, upper = namespace(lower, upper).broadcast_arrays(lower, upper)
    require("lower", lower, lower < upper, "give a bound below the upper one")
    if log_density is not None and not isinstance(log_density, Partial):
        # A new function is compiled anew, so it sees what the user's closure holds by now.
        log_density = Partial(lambda mu, own=log_density: own(mu))
    return Prior(log_density, lower, upper)


def normal_prior(mean: Any, std: Any, *, lower: Any = -np.inf, upper: Any = np.inf) -> Prior:
    """Return a Gaussian prior, normalised within the bounds."""
    mean, std, bounds = (
        as_floats("mean", mean),
        as_floats("std", std),
        prior(lower=lower, upper=upper),
    )
    require("mean", mean, namespace(mean).isfinite(mean), "give a finite value")
    require("std", std, (std > 0) & (std < np.inf), "give a positive, finite width")
    density = Partial(_log_normal, mean, std, bounds.lower, bounds.upper)
    return dataclasses.replace(bounds, log_density=density)


def with_closure_exposed(prior: Any, parameter_shape: tuple[int, ...]) -> Any:
    """Return the prior of one μ, with the traced arrays that its function uses as its leaves."""
    if parameter_shape or not isinstance(prior, Prior) or prior.log_density is None:
        return prior
    if jax.tree.leaves(prior.log_density):  # the user's own Partial
        return prior
    traced = jax.make_jaxpr(lambda mu: prior.log_inside(mu))(jnp.zeros(()))
    return (
        dataclasses.replace(prior, log_density=replayed(traced))
        if is_traced(traced.consts)
        else prior
    )


def replayed(traced: Any) -> Partial:
    """Return a traced function of a pytree's leaves, whose constants are now its own leaves."""
    return Partial(functools.partial(_replay, traced.jaxpr), traced.consts)


def _replay(jaxpr: Any, constants: list[Array], mu: Any) -> Array:
    return jax.core.eval_jaxpr(jaxpr, constants, *jax.tree.leaves(mu))[0]


def require_prior(prior: Any, parameter_shape: tuple[int, ...]) -> None:
    if not isinstance(prior, Prior):
        raise InputError(f"prior is {prior!r}; build one with dubio.prior or dubio.normal_prior")
    if np.shape(prior.lower) not in ((), parameter_shape):
        raise InputError(
            f"the prior's bounds have shape {np.shape(prior.lower)}, and μ has {parameter_shape}"
        )


def _log_normal(mean: Array, std: Array, lower: Array, upper: Array, mu: Array) -> Array:
    def pull(bound: Array) -> Array:  # an infinite one would spoil the derivatives
        is_far = jnp.isinf(bound)
        return jnp.where(is_far, jnp.sign(bound) * 1e4, (jnp.where(is_far, 0, bound) - mean) / std)

    low, high = pull(lower), pull(upper)
    near, far = jnp.where(low > 0, -low, high), jnp.where(low > 0, -high, low)
    log_near, log_far = jax.scipy.special.log_ndtr(near), jax.scipy.special.log_ndtr(far)
    log_mass = log_near + jnp.log(-jnp.expm1(log_far - log_near))
    return jax.scipy.stats.norm.logpdf(mu, mean, std) - log_mass

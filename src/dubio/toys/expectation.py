"""Expectations over toys, with gradients that are right where the best fit jumps between modes.

For toys x with the density p, and parameters θ,

    d/dθ E[f(x, θ)] = E[(f − baseline) ∂ ln p/∂θ] + ∂/∂θ E[f] at a fixed law of x.

The first term is the score function's, and needs no derivative of f. The second is for what the
toys carry with them, such as their ε, and for what f closes over; `differences` supplies it.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.errors import InputError
from dubio.model.checks import require_choice
from dubio.model.datasets import Data
from dubio.model.gamma import log_density_of_logarithm
from dubio.model.independent import Independent, Model
from dubio.model.sources import product
from dubio.model.system import System
from dubio.numerics.derivatives import change, custom_jvp, define_slope
from dubio.numerics.matrices import invert, times
from dubio.numerics.precision import Array, is_traced, namespace
from dubio.toys.differences import differenced
from dubio.toys.ensembles import checked_count, draw_block, over_toys, simulate

GRADIENTS = ("score", "pathwise")
# The score of a quoted error grows as 1/ε, so below this ε it is differenced instead.
_LEAST_SCORED_EPSILON = 0.2


class Expectation(NamedTuple):
    """Each has the structure of the function's result, without the toy axis."""

    mean: Any
    monte_carlo_error: Any  # the standard error of the mean; a constant to derivatives


def expectation(
    key: Any,
    function: Callable[[Any], Any],
    model: Model,
    mu: Any,
    n: int,
    ensemble: str = "cowan",
    *,
    gradient: str = "score",
) -> Expectation:
    """Return the mean of `function` over the `n` toys of `simulate`.

    `function` takes the batch of toys, and returns an array or a pytree of them, with one row for
    each toy that depends on that toy alone. It may close over parameters.

    The "score" gradient allows for jumps, such as those of a best fit or an indicator. "pathwise"
    differentiates each toy, which is cheaper and less noisy, and biased if there are jumps.

    >>> import dubio
    >>> model = dubio.independent([0, 0, 0], 1, dubio.ErrorOnError.from_epsilon(0.5))
    >>> found = expectation(1, lambda toys: toys.values[:, 0] ** 2, model, 0.0, 100_000)
    >>> print(f"{found.mean:.1f} ± {found.monte_carlo_error:.3f}")
    1.0 ± 0.004
    """
    require_choice("gradient", gradient, GRADIENTS)
    if not callable(function):
        raise InputError(f"function is {function!r:.60}; give a function of a batch of toys")
    n = checked_count("n", n, 2)
    is_scored = gradient == "score"
    source, centre = _fixed((model, mu)) if is_scored else (model, mu)
    toys = simulate(key, source, centre, n, ensemble)
    if toys.batch_shape != (n,):
        raise InputError(
            f"the model and mu have the batch shape {toys.batch_shape[1:]}; give one of each, and "
            "use jax.vmap for more"
        )
    if not is_scored or not is_traced(model, mu):
        results = _checked_results(function(toys), n)
        if not is_scored or not is_traced(results):
            return _summarised(results, lambda x: x.mean(0))
    if not isinstance(model, Model):
        raise InputError(f'a {type(model).__name__} has no score; use gradient="pathwise"')
    log_density, drift, is_drifting = over_toys(_score_block, key, model, mu, n, ensemble, 0)

    def direct(drift: Array) -> Any:
        return _checked_results(function(_carried(model, toys, drift, ensemble)), n)

    def scored_mean(results: Array) -> Array:
        # Each toy's baseline is the mean of the others, which biases nothing.
        fixed = lax.stop_gradient(results)
        scored = jnp.tensordot(change(log_density), fixed - fixed.mean(0, keepdims=True), 1)
        return fixed.mean(0) + _first_order(scored / (n - 1) + results.mean(0))

    return _summarised(differenced(direct, change(drift), jnp.asarray(is_drifting[0])), scored_mean)


def _summarised(results: Any, mean_of: Callable[[Array], Array]) -> Expectation:
    errors = jax.tree.map(lambda x: _fixed(x).std(0, ddof=1) / math.sqrt(len(x)), results)
    return Expectation(jax.tree.map(mean_of, results), errors)


def _fixed(tree: Any) -> Any:
    return jax.tree.map(lambda x: lax.stop_gradient(x) if is_traced(x) else x, tree)


def _checked_results(results: Any, n: int) -> Any:
    def checked(x: Array) -> Array:
        if np.shape(x)[:1] != (n,) or np.iscomplexobj(x):
            raise InputError(
                f"function returned the shape {np.shape(x)}; it takes the whole batch, and must "
                f"return one real row for each of the {n} toys"
            )
        return namespace(x).asarray(x, float)

    if not jax.tree.leaves(results):
        raise InputError(f"function returned {results!r}; return one row for each toy")
    return jax.tree.map(checked, results)


def _carried(model: Model, toys: Any, drift: Array, ensemble: str) -> Model:
    """Return the toys as a function of what they take from the model without a random draw."""
    carried = dataclasses.replace(model.broadcast_to(toys.batch_shape), values=toys.values)
    if ensemble != "cowan":
        return carried
    if isinstance(carried, Independent):
        return dataclasses.replace(carried, errors=toys.errors * jnp.exp(drift / 2))
    factors = carried.split_by_source(jnp.exp(drift))

    def source(own: Any, drawn: Any) -> Any:
        size = own.quoted_scale / _fixed(own.quoted_scale)
        scale = product(drawn.quoted_scale, size, factors.get(own.name, 1.0))
        return dataclasses.replace(own, quoted_scale=scale)

    return dataclasses.replace(carried, sources=tuple(map(source, carried.sources, toys.sources)))


def _score_block(
    data: Data, mu: Array, words: Array, start: Array, toys: int, ensemble: str, tested: int
) -> tuple[Array, Array, Array]:
    """Return ln p of each toy, as a function of the model, and how its quoted variances drift.

    The drift is the logarithm of those that are left out of p, and the last array marks them.
    D'Agostini's p is given ω, which the function never sees.
    """
    experiments, drawn, unit, _ = draw_block(data, mu, words, start, toys, ensemble, tested)
    _, log_omega = experiments.variates(words, start + jnp.arange(toys, dtype=jnp.uint32))
    if isinstance(data, System):
        rows = experiments.system.rows
        mask, values = rows.mask, drawn.rows.values
        mean = (data.rows.design * mu[None, :, None]).sum(1)
        covariance = experiments.covariance(experiments.quoted, log_omega, ensemble)
        log_mean, squared = -jnp.log(rows.variance_scale), rows.doubt / 2
        is_drawn = rows.quoted > 0
    else:
        model = jax.tree.map(lambda x: x[:, None], experiments.model)
        mask, values, mean = model.mask, drawn.values, mu[0] / unit
        spread = experiments.spread(experiments.quoted, log_omega, ensemble)
        covariance = jnp.where(mask, spread**2, 1.0)
        is_drawn, squared = mask & (model.errors > 0), model.eoe.epsilon_squared
        log_mean = jnp.log(jnp.where(is_drawn, model.errors**2 / model.eoe.variance_scale, 1.0))
    residuals = jnp.where(mask, lax.stop_gradient(values) - change(mean), 0.0)
    inverse, log_determinant = invert(covariance)
    log_density = -((residuals * times(inverse, residuals)).sum(0) + log_determinant) / 2
    if ensemble != "cowan":
        return log_density, jnp.zeros((toys, 0)), jnp.zeros((toys, 0), bool)
    is_scored = is_drawn & (squared >= _LEAST_SCORED_EPSILON**2)
    shape = 0.25 / jnp.where(is_scored, squared, 1.0)
    quoted = log_density_of_logarithm(shape, lax.stop_gradient(log_omega) - change(log_mean))
    is_drifting = jnp.broadcast_to(is_drawn & ~is_scored, log_omega.shape)
    drift = jnp.where(is_drifting, log_mean + log_omega, 0.0)
    return log_density + jnp.where(is_scored, quoted, 0.0).sum(0), drift.T, is_drifting.T


@custom_jvp
def _first_order(x: Array) -> Array:
    """Do as `change`, and refuse a second derivative, which would lack terms."""
    return jnp.zeros_like(x)


@custom_jvp
def _ones(x: Array) -> Array:
    return jnp.ones_like(x)


define_slope(_first_order, lambda tangent, x: tangent * _ones(x))


@_ones.defjvp
def _refuse_derivative(primals: Any, tangents: Any) -> Any:
    raise InputError('a score gradient has no second derivative; use gradient="pathwise"')

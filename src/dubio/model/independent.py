"""The model of independent measurements, each with a doubted error and perhaps a known one."""

import dataclasses
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from dubio.errors import InputError
from dubio.model.checks import (
    checked_mask,
    checked_mu,
    common_shape,
    is_positive,
    measurement_shape,
    require,
    require_errors,
    require_law,
    require_values,
)
from dubio.model.correlated import Correlated, correlated
from dubio.model.gamma import ErrorOnError
from dubio.model.sources import Source, product
from dubio.model.status import measurement_status
from dubio.numerics.precision import Array, as_floats, is_traced, namespace

MAX_MEASUREMENTS = 2000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Independent:
    """An immutable pytree; build it with `independent`.

    The arrays have shape (..., N). The leaves of `eoe` have shape (..., N), or (..., 1) where the
    measurements share one law. So a batch can be indexed and vmapped as a whole.
    """

    values: Array
    errors: Array  # the doubted ones
    eoe: ErrorOnError
    mask: Array
    stat: Array | None = None

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    @property
    def size(self) -> int:
        """N, counting masked measurements."""
        return self.values.shape[-1]

    @property
    def parameter_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def total_errors(self) -> Array:
        return self.errors if self.stat is None else namespace(self).hypot(self.stat, self.errors)

    def broadcast_to(self, batch: tuple[int, ...]) -> Self:
        xp = namespace(self)
        return jax.tree.map(lambda x: xp.broadcast_to(x, (*batch, x.shape[-1])), self)


Model: TypeAlias = Independent | Correlated


def independent(
    values: Any,
    errors: Any,
    eoe: ErrorOnError,
    *,
    stat: Any = None,
    mask: Any = None,
    design: Any = None,
) -> Any:
    """Return the model y_i ~ Normal(μ, stat_i² + (r_i s_i)²), with each ratio r_i following `eoe`.

    `values` has shape (..., N), and the other arguments broadcast against it. `mask` is True for
    the measurements that count; the others' values and errors may be anything. With a `design`
    matrix of shape (..., N, P) the mean is X μ, and the model is a `Correlated`.

    >>> independent([1.0, 3.0, 2.5], 1.0, ErrorOnError.from_epsilon(0.3)).size
    3
    """
    require_law("eoe", eoe)
    values, mask = as_floats("values", values), checked_mask(mask)
    parts = {"errors": errors} | ({} if stat is None else {"stat": stat})
    parts = {name: as_floats(name, numbers) for name, numbers in parts.items()}
    law_shape = np.shape(eoe.epsilon_squared)
    shapes = {name: x.shape for name, x in parts.items()}
    shape = measurement_shape(values, MAX_MEASUREMENTS, **shapes, eoe=law_shape, mask=mask.shape)
    require_values(values, mask)
    _require_parts(parts, mask)
    xp = namespace(values, parts, eoe, mask)
    law_shape = (*shape[:-1], law_shape[-1] if law_shape else 1)
    model = Independent(
        xp.broadcast_to(values, shape),
        xp.broadcast_to(parts["errors"], shape),
        jax.tree.map(lambda leaf: xp.broadcast_to(leaf, law_shape), eoe),
        xp.broadcast_to(mask, shape),
        None if stat is None else xp.broadcast_to(parts["stat"], shape),
    )
    return model if design is None else as_correlated(model, design)


def _require_parts(parts: dict[str, Array], mask: Array) -> None:
    if "stat" not in parts:
        require_errors("errors", parts["errors"], mask)
    elif not is_traced(parts, mask):
        for name, x in parts.items():
            require(name, x, (x == 0) | is_positive(x) | ~mask, "give a finite error, or zero")
        is_given = (parts["errors"] != 0) | (parts["stat"] != 0) | ~mask
        require("errors", parts["errors"], is_given, "so is stat; give a positive error")


def as_correlated(model: Model, design: Any = None) -> Correlated:
    """Return an independent model in the general form, with the sources "stat" and "syst"."""
    if isinstance(model, Correlated):
        return model

    def source(name: str, errors: Array, eoe: ErrorOnError | None) -> Source:
        shifts = namespace(errors).where(errors >= 0, errors, np.nan)  # an error has no sign
        return Source(name, shifts, "none", eoe, per_measurement=True)

    sources = [source("error" if model.stat is None else "syst", model.errors, model.eoe)]
    sources = sources if model.stat is None else [source("stat", model.stat, None), *sources]
    return correlated(model.values, None, sources, mask=model.mask, design=design)


def require_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise InputError(
            f"model is a {type(model).__name__}; build one with dubio.independent or correlated"
        )


def with_arguments(model: Model, **arguments: Any) -> tuple[Any, ...]:
    """Return the model and the arguments, as floats, broadcast to one batch shape."""
    require_model(model)
    if not arguments and 0 not in model.batch_shape:
        return (model,)
    arrays = {name: as_floats(name, numbers) for name, numbers in arguments.items()}
    batch = common_shape(batch=model.batch_shape, **{name: x.shape for name, x in arrays.items()})
    if 0 in batch:
        raise InputError(f"the batch has shape {batch}; give at least one row")
    if batch != model.batch_shape:
        model = model.broadcast_to(batch)
    return model, *(namespace(x).broadcast_to(x, batch) for x in arrays.values())


def predicted(model: Model, mu: Array) -> Array:
    """Return X μ, which broadcasts against the values."""
    if isinstance(model, Correlated) and model.design is not None:
        return product(model.design, mu[..., None, :]).sum(-1)
    return mu[..., None]


def with_mu(model: Model, mu: Any, parameters: Any = None) -> tuple[Any, Array, tuple[int, ...]]:
    """Return the model and mu (..., tested) at one batch shape, and the tested indices."""
    require_model(model)
    tested, mu = checked_parameters(model, parameters), checked_mu(mu)
    if not model.parameter_shape or (parameters is not None and np.ndim(parameters) == 0):
        mu = mu[..., None]
    if mu.shape[-1:] != (len(tested),):
        raise InputError(
            f"mu has shape {mu.shape}; give it a last axis of {len(tested)} parameters"
        )
    model, first = with_arguments(model, mu=mu[..., 0])
    return model, namespace(mu).broadcast_to(mu, (*first.shape, len(tested))), tested


def checked_parameters(model: Model, parameters: Any) -> tuple[int, ...]:
    """Return the indices of one parameter, of several, or for None of all."""
    (count,) = model.parameter_shape or (1,)
    indices = np.arange(count) if parameters is None else np.atleast_1d(parameters)
    is_index = (
        indices.dtype.kind in "iu" and indices.ndim == 1 and np.isin(indices, range(count)).all()
    )
    if not is_index or not 0 < len(set(indices)) == len(indices):
        raise InputError(
            f"parameters is {parameters!r}; give distinct indices from 0 to {count - 1}"
        )
    return tuple(indices.tolist())


def input_status(model: Independent) -> Array:
    """Return CONVERGED for each row that can be computed, else the reason why not."""
    law = model.eoe
    is_valid = jnp.isfinite(model.values) & is_positive(model.total_errors) & (model.errors >= 0)
    is_valid &= (law.epsilon_squared >= 0) & (law.epsilon_squared < jnp.inf)
    is_valid &= is_positive(law.variance_scale) & (model.stat is None or model.stat >= 0)
    return measurement_status(model.values, model.total_errors, model.mask, is_valid)

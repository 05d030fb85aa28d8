"""The model of independent measurements whose whole errors are doubted."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from dubio.errors import InputError, Status
from dubio.model.checks import common_shape, require
from dubio.model.gamma import ErrorOnError
from dubio.numerics.precision import Array, as_floats, is_traced, namespace

MAX_MEASUREMENTS = 2000
# In float32, a value's rounding may be this fraction of its error at most.
_FLOAT32_RESOLUTION = 0.02


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Independent:
    """An immutable pytree; build it with `independent`.

    `values`, `errors` and `mask` have shape (..., N). The leaves of `eoe` have shape (..., N), or
    (..., 1) where the measurements share one law. So a batch can be indexed and vmapped as a whole.
    """

    values: Array
    errors: Array
    eoe: ErrorOnError
    mask: Array

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    @property
    def size(self) -> int:
        """N, counting masked measurements."""
        return self.values.shape[-1]

    def broadcast_to(self, batch: tuple[int, ...]) -> Self:
        xp = namespace(self)
        return jax.tree.map(lambda x: xp.broadcast_to(x, (*batch, x.shape[-1])), self)


def independent(values: Any, errors: Any, eoe: ErrorOnError, *, mask: Any = None) -> Independent:
    """Return the model y_i ~ Normal(μ, (r_i s_i)²), with each ratio r_i following `eoe`.

    `values` has shape (..., N), and the other arguments broadcast against it. `mask` is True for
    the measurements that count; the others' values and errors may be anything.

    >>> independent([1.0, 3.0, 2.5], 1.0, ErrorOnError.from_epsilon(0.3)).size
    3
    """
    if not isinstance(eoe, ErrorOnError):
        raise InputError(f"eoe is {eoe!r}; give a law such as ErrorOnError.from_epsilon(0.5)")
    values, errors = as_floats("values", values), as_floats("errors", errors)
    mask = checked_mask(mask)
    law_shape = np.shape(eoe.epsilon_squared)
    shape = measurement_shape(values, errors=errors.shape, eoe=law_shape, mask=mask.shape)
    require_values(values, mask)
    require_errors("errors", errors, mask)
    xp = namespace(values, errors, eoe, mask)
    law_shape = (*shape[:-1], law_shape[-1] if law_shape else 1)
    return Independent(
        xp.broadcast_to(values, shape),
        xp.broadcast_to(errors, shape),
        jax.tree.map(lambda leaf: xp.broadcast_to(leaf, law_shape), eoe),
        xp.broadcast_to(mask, shape),
    )


def require_model(model: Any) -> None:
    if not isinstance(model, Independent):
        raise InputError(f"model is a {type(model).__name__}; build one with dubio.independent")


def with_arguments(model: Independent, **arguments: Any) -> tuple[Any, ...]:
    """Return the model and the arguments, as floats, broadcast to one batch shape."""
    require_model(model)
    arrays = {name: as_floats(name, numbers) for name, numbers in arguments.items()}
    batch = common_shape(batch=model.batch_shape, **{name: x.shape for name, x in arrays.items()})
    if 0 in batch:
        raise InputError(f"the batch has shape {batch}; give at least one row")
    if batch != model.batch_shape:
        model = model.broadcast_to(batch)
    return model, *(namespace(x).broadcast_to(x, batch) for x in arrays.values())


def measurement_shape(values: Array, **others: tuple[int, ...]) -> tuple[int, ...]:
    """Return the (..., N) that `values` and the other shapes broadcast to."""
    if values.ndim == 0 or values.size == 0:
        raise InputError(
            f"values has shape {values.shape}; give at least one measurement, in a list"
        )
    if values.shape[-1] > MAX_MEASUREMENTS:
        raise InputError(
            f"there are {values.shape[-1]} measurements; the limit is {MAX_MEASUREMENTS}"
        )
    shape = common_shape(values=values.shape, **others)
    if shape[-1] != values.shape[-1]:
        raise InputError(f"values has {values.shape[-1]} entry a row, and the others {shape[-1]}")
    return shape


def checked_mask(mask: Any) -> Array:
    mask = np.array(True) if mask is None else namespace(mask).array(mask)
    if not is_traced(mask):
        if not np.isin(mask, (0, 1)).all():
            raise InputError("mask must hold True or False for each measurement")
        if mask.ndim <= 1 and not mask.any():
            raise InputError("mask is False everywhere; keep at least one measurement")
    return mask.astype(bool)


def require_values(values: Array, mask: Array) -> None:
    if not is_traced(values, mask):
        require("values", values, np.isfinite(values) | ~mask, "give a finite value")


def require_errors(name: str, errors: Array, mask: Array) -> None:
    if not is_traced(errors, mask):
        require(name, errors, is_positive(errors) | ~mask, "give a positive, finite error")


def is_positive(numbers: Array) -> Array:
    return (numbers > 0) & (numbers < np.inf)


def input_status(model: Independent) -> Array:
    """Return CONVERGED for each row that can be computed, else the reason why not."""
    law = model.eoe
    is_valid = jnp.isfinite(model.values) & is_positive(model.errors)
    is_valid &= (law.epsilon_squared >= 0) & (law.epsilon_squared < jnp.inf)
    is_valid &= is_positive(law.variance_scale)
    return measurement_status(model.values, model.errors, model.mask, is_valid)


def measurement_status(values: Array, errors: Array, mask: Array, is_valid: Array) -> Array:
    status = jnp.full(values.shape[:-1], Status.CONVERGED, jnp.int32)
    if values.dtype != jnp.float64:
        rounding = jnp.finfo(values.dtype).eps * jnp.abs(values)
        is_resolved = (rounding <= _FLOAT32_RESOLUTION * errors) | ~mask
        status = jnp.where(is_resolved.all(-1), status, Status.UNRESOLVED)
    return jnp.where((is_valid | ~mask).all(-1) & mask.any(-1), status, Status.INVALID_INPUT)


def downgrade(status: Array, is_fine: Array, otherwise: Status) -> Array:
    """Record a failure, unless an earlier one is already recorded."""
    return jnp.where((status == Status.CONVERGED) & ~is_fine, jnp.int32(otherwise), status)


def nan_unless_converged(status: Array, numbers: Array) -> Array:
    return jnp.where(status == Status.CONVERGED, numbers, jnp.nan)

"""The status of each row inside a kernel."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from dubio.errors import Status
from dubio.numerics.precision import Array

# In float32, a value's rounding may be this fraction of its error at most.
_FLOAT32_RESOLUTION = 0.02


class HasStatus:
    status: Array

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED

    def _repr_html_(self) -> str | None:
        from dubio.report.notebook import result_html

        return result_html(self)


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


def result_of(kind: Callable[..., Any], status: Array, *numbers: Any) -> Any:
    """Return a result whose fields are these numbers, blanked where they failed, and the status."""
    return kind(*nan_unless_converged(status, numbers), status)


def nan_unless_converged(status: Array, numbers: Any) -> Any:
    """Blank the failed rows of every array in a pytree. The status has their leading axes."""

    def blanked(x: Array) -> Array:
        is_converged = jnp.expand_dims(status == Status.CONVERGED, range(status.ndim, jnp.ndim(x)))
        return jnp.where(is_converged, x, jnp.nan)

    return jax.tree.map(blanked, numbers)

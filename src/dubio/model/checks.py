"""Checks on concrete input, made once at the edge."""

from collections.abc import Collection
from typing import Any

import numpy as np

from dubio.errors import InputError
from dubio.numerics.precision import Array, as_floats, is_traced, namespace


def require(name: str, numbers: Array, is_valid: Array, remedy: str) -> None:
    """Raise for the first invalid entry, unless it is traced or one row of a batch."""
    if is_traced(numbers, is_valid) or np.ndim(is_valid) > 1 or np.all(is_valid):
        return
    index = int(np.argmin(is_valid))
    place = f"{name}[{index}]" if np.ndim(numbers) else name
    number = np.broadcast_to(numbers, np.shape(is_valid)).flat[index]
    raise InputError(f"{place} is {number:.12g}; {remedy}")


def require_choice(name: str, choice: object, choices: Collection[str]) -> None:
    if not isinstance(choice, str) or choice not in choices:
        raise InputError(f"{name} is {choice!r}; choose from {', '.join(choices)}")


def checked_mu(mu: Any) -> Array:
    """Return mu as floats. One bad entry among several is left to give NaN."""
    mu = as_floats("mu", mu)
    if mu.ndim == 0:
        require("mu", mu, namespace(mu).isfinite(mu), "give a finite value")
    return mu


def common_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape that the named shapes broadcast to."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise InputError(f"these shapes do not broadcast: {listed}") from None


def measurement_shape(values: Array, limit: int, **others: tuple[int, ...]) -> tuple[int, ...]:
    """Return the (..., N) that `values` and the other shapes broadcast to."""
    if values.ndim == 0 or values.size == 0:
        raise InputError(
            f"values has shape {values.shape}; give at least one measurement, in a list"
        )
    if values.shape[-1] > limit:
        raise InputError(f"there are {values.shape[-1]} measurements; the limit is {limit}")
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


def require_law(name: str, eoe: Any) -> None:
    if not hasattr(eoe, "epsilon_squared"):
        raise InputError(f"{name} is {eoe!r}; give a law such as ErrorOnError.from_epsilon(0.5)")


def require_probability(name: str, numbers: Array) -> None:
    remedy = "give a fraction between 0 and 1, such as 0.95"
    require(name, numbers, (numbers > 0) & (numbers < 1), remedy)

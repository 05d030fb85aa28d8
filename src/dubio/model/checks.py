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


def require_probability(name: str, numbers: Array) -> None:
    remedy = "give a fraction between 0 and 1, such as 0.95"
    require(name, numbers, (numbers > 0) & (numbers < 1), remedy)
